"""Each example, briefly. In this process, because importing Isaac Lab again is slow."""

import csv
import importlib
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from gymvec_compat import wrap
from gymvec_compat.tasks import CARTPOLE_ID
from tests.trainers.counters import STEPS, TASK, bare, counter_truth

EXAMPLES = Path(__file__).parents[2] / "examples"
SAVED = {
    "sb3": "sb3.zip",
    "skrl": "skrl/*/checkpoints/*.pt",
    "torchrl": "torchrl.pt",
    "rsl_rl": "rsl_rl.pt",
    "rl_games": "rl_games/*/nn/*.pth",
    "torch": "torch.pt",
    "sac": "sac.pt",
}
REPORT_FROM_EACH_RANK = """
import os, torch, train_torch
agent, obs = train_torch.main()
torch.save((agent.state_dict(), obs), f"rank{os.environ['RANK']}.pt")
"""


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return lambda name: importlib.import_module(f"train_{name}")


def test_every_example_is_listed():
    assert {path.stem for path in EXAMPLES.glob("train_*.py")} == {f"train_{n}" for n in SAVED}


@pytest.mark.parametrize("name", SAVED)
def test_on_isaac_lab(name, example, capsys):
    example(name).main(["--steps", "32", "--num-envs", "8", "--device", "cpu"])
    assert any(
        line.startswith(name) and "100%" in line for line in capsys.readouterr().out.splitlines()
    )
    assert list(Path("outputs").glob(SAVED[name]))


def test_plain_ppo_learns(example):
    example("torch").main(
        ["--task", CARTPOLE_ID, "--steps", "640", "--num-envs", "64", "--device", "cpu"]
    )
    with open("outputs/torch.csv") as file:
        returns = [float(row["mean_return"]) for row in csv.DictReader(file)]
    assert returns[-1] > 3 * returns[0]
    importlib.import_module("plot_curves").main(["outputs", "curves.png"])
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("n_steps", [1, 3])
def test_sacs_buffer_gives_the_returns_of_the_counters(n_steps, example):
    """The ring has wrapped. An action says in which step and row it was taken."""
    sac, truth, envs, kept = example("sac"), counter_truth(), wrap(bare()), 11
    buffer, (obs, _), rows = sac.ReplayBuffer(kept), envs.reset(), len(TASK.lengths)
    for step in range(STEPS):
        action = step * rows + torch.arange(float(rows))[:, None]
        obs = sac.collect(envs, Mock(act=lambda _, action=action: (action, None)), buffer, obs)
    torch.manual_seed(0)
    batch, ended = buffer.sample(600, n_steps), truth.terminal | truth.timed_out
    assert len(batch["action"].unique()) == kept * rows
    for index, action in enumerate(batch["action"]):
        start, row = divmod(int(action), rows)
        steps = range(start, min(start + n_steps, STEPS))
        last = next((step for step in steps if ended[step, row]), steps[-1])
        length = last - start + 1
        expected = {
            "obs": truth.previous[start, row].tolist(),
            "next_obs": truth.final[last, row].tolist(),
            "next_state": [truth.final[last, row, 0].item()] * 3,
            "reward": sac.REWARD_SCALE * sum(sac.DISCOUNT**age for age in range(length)),
            "discount": 0 if truth.terminal[last, row] else sac.DISCOUNT**length,
        }
        for name, value in expected.items():
            assert batch[name][index].tolist() == pytest.approx(value), name


def test_two_processes_share_one_policy_and_have_their_own_simulators(example):
    arguments = ["--task", CARTPOLE_ID, "--steps", "64", "--num-envs", "8", "--device", "cpu"]
    Path("report.py").write_text(REPORT_FROM_EACH_RANK)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    subprocess.run(
        [*torchrun, "--local-addr=127.0.0.1", "report.py", *arguments],
        env=os.environ | {"PYTHONPATH": str(EXAMPLES)},
        check=True,
        timeout=300,
    )
    (weights, obs), (other_weights, other_obs) = (torch.load(f"rank{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(weights, other_weights, rtol=0, atol=0)
    assert not obs.isclose(other_obs).any()
    alone = example("torch").main(arguments)[0].state_dict()
    assert not torch.allclose(weights["mean.0.weight"], alone["mean.0.weight"], atol=1e-4)
