"""Each example, briefly. In this process, because importing Isaac Lab again is slow."""

import csv
import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from gymvec_compat.tasks import CARTPOLE_ID

EXAMPLES = Path(__file__).parents[2] / "examples"
SAVED = {
    "sb3": "sb3.zip",
    "skrl": "skrl/*/checkpoints/*.pt",
    "torchrl": "torchrl.pt",
    "rsl_rl": "rsl_rl.pt",
    "rl_games": "rl_games/*/nn/*.pth",
    "torch": "torch.pt",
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
