"""Both commands learn Cartpole, whose best return is 5. ``-s`` shows the manual's table."""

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
