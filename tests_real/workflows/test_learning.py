"""The commands learn Cartpole, whose best return is 5. ``-s`` shows the manual's tables."""

import os
from pathlib import Path

import pytest

from gymvec_compat import Report
from tests_real.workflows.commands import CARTPOLE, ours, stock, train

#: Isaac Lab's config for SB3 is for 4096 envs, and would make one small step on each rollout.
OVERRIDES = {
    "rsl_rl": [],
    "sb3": ["agent.batch_size=512", "agent.n_epochs=10", "agent.learning_rate=0.001"],
    "skrl": [],
}


@pytest.mark.full
@pytest.mark.parametrize("library", OVERRIDES)
def test_the_return_is_as_good_as_the_stock_commands(library):
    argv = ["evaluate", CARTPOLE, "--device", "cpu", "--episodes", "128", "--out", "report.json"]
    for name, command in {"ours": ours, "stock": stock}.items():
        more = ("--num_envs", "128", *OVERRIDES[library])
        argv += [
            "--checkpoint",
            str(train(command, name, library, CARTPOLE, *more, iterations=150)),
        ]
    assert ours(argv) == 0
    report = Report.load("report.json")
    mine, theirs = (report.summary(policy=name).total_reward.mean for name in report.policies)
    assert mine > max(4.5, theirs - 0.1)


@pytest.mark.full
@pytest.mark.parametrize("algorithm", ["SAC", "TD3"])
@pytest.mark.parametrize("library", ["skrl", "sb3"])
def test_an_off_policy_default_learns(library, algorithm):
    """The best checkpoint is judged on other episodes than those that chose it."""

    def returns(seed, episodes, *checkpoints):
        options = (
            f"--device cpu --num-envs 256 --episodes {episodes} --seed {seed} --out {seed}.json"
        )
        assert ours(["evaluate", CARTPOLE, *options.split(), "--checkpoint", *checkpoints]) == 0
        report = Report.load(f"{seed}.json")
        return [report.summary(policy=name).total_reward.mean for name in report.policies]

    more = ("--algorithm", algorithm, "--num_envs", "256", "--seed", "1")
    train(ours, "run", library, CARTPOLE, *more, iterations=200)
    found = Path("run").rglob({"sb3": "model*.zip", "skrl": "agent_*.pt"}[library])
    checkpoints = sorted(map(str, found), key=os.path.getmtime)
    _, best = max(zip(returns(1, 256, *checkpoints), checkpoints, strict=True))
    assert returns(2, 1024, best)[0] >= 4.5
