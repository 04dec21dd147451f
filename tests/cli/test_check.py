"""What ``gymvec-compat check`` prints, and its exit status."""

import itertools
import json
import os

import gymnasium as gym
import pytest
import torch

from gymvec_compat import UnsupportedError
from gymvec_compat.cli import main
from gymvec_compat.tasks import CARTPOLE_ID
from gymvec_compat.tasks.cartpole import CartpoleEnv
from gymvec_compat.testing import check_vector_env
from gymvec_compat.workflows.final_obs_env import FinalObsEnv


def test_json_is_alone_on_stdout(task_id, capfd):
    def make_chatty(num_envs):
        print("from Python")
        os.write(1, b"from a compiled library\n")
        return CartpoleEnv(num_envs, "cpu", 4)

    gym.register(task_id, make_chatty)
    assert main(["check", task_id, "--json", "--steps", "6", "--rule", "oracle"]) == 0
    document = json.loads(capfd.readouterr().out, parse_constant=pytest.fail)
    assert (document["format_version"], document["failed"]) == (1, False)
    assert {r["autoreset_mode"]: r["results"][-1]["status"] for r in document["reports"]} == {
        "SameStep": "passed",
        "NextStep": "passed",
        "Disabled": "passed",
    }


def test_the_bare_env_fails_in_a_table(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert main(["check", CARTPOLE_ID, "--bare", "--device", "cpu", "--rule", "ownership"]) == 1
    line = next(line for line in capsys.readouterr().out.splitlines() if "ownership" in line)
    assert "failed" in line
    assert "obs['policy']" in line


@pytest.mark.parametrize(
    ("modes", "status", "refused"),
    [
        ([], 1, ["SameStep", "Disabled"]),
        (["--mode", "NextStep", "--mode", "Disabled"], 0, ["Disabled"]),
    ],
)
def test_only_a_refusal_of_the_mode_of_training_is_a_failure(
    task_id, capsys, modes, status, refused
):
    gym.register(task_id, vector_entry_point=gym.spec("CartPole-v1").vector_entry_point)
    assert (
        main(["check", task_id, "--json", "--steps", "30", "--rule", "reset_step", *modes])
        == status
    )
    document = json.loads(capsys.readouterr().out)
    assert [report["autoreset_mode"] for report in document["reports"]] == ["NextStep"]
    assert (document["failed"], list(document["refused"])) == (bool(status), refused)


def test_a_task_that_training_refuses_fails(task_id, capsys):
    class Ticking(CartpoleEnv):
        def _get_observations(self):
            return {"policy": super()._get_observations()["policy"] + next(ticks)}

    def make(num_envs):
        nonlocal ticks
        ticks = itertools.count()
        return Ticking(num_envs, "cpu", 4)

    def train():
        env = FinalObsEnv(make(2))
        env.reset()
        for _ in range(4):
            env.step(torch.zeros(2, 1))

    ticks = None
    gym.register(task_id, make)
    with pytest.raises(UnsupportedError):
        train()
    assert main(["check", task_id, "--steps", "6", "--rule", "oracle"]) == 1
    assert "need SameStep" in " ".join(capsys.readouterr().out.split())


def test_same_step_is_checked_as_train_makes_it_and_with_masks(task_id, capsys, monkeypatch):
    def check(make_env, rules, **settings):
        with make_env() as envs:
            made.append((envs.masked_resets, rules))
        return check_vector_env(make_env, rules=rules, **settings)

    made = []
    monkeypatch.setattr("gymvec_compat.cli.check.check_vector_env", check)
    gym.register(task_id, lambda num_envs: CartpoleEnv(num_envs, "cpu", 4))
    assert main(["check", task_id, "--json", "--mode", "SameStep", "--steps", "12"]) == 0
    (report,) = json.loads(capsys.readouterr().out)["reports"]
    assert made == [(False, None), (True, ["masked_reset", "isolation"])]
    assert {result["status"] for result in report["results"]} == {"passed"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--compute-final-obs"], "Add --bare"),
        (["--bare", "--compute-final-obs"], "Isaac Lab 3"),
        (["--bare", "--mode", "next-step"], "only its own mode"),
        (["--mode", "later"], "not an autoreset mode"),
        (["--rule", "oracel"], "Did you mean 'oracle'"),
    ],
)
def test_bad_options(options, message, capsys):
    assert main(["check", CARTPOLE_ID, *options]) == 2
    output = capsys.readouterr()
    assert message in output.err
    assert not output.out
