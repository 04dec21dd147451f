"""What ``gymvec-compat check`` prints, and its exit status."""

import json
import os

import gymnasium as gym
import pytest

from gymvec_compat.cli import main
from gymvec_compat.tasks import CARTPOLE_ID
from gymvec_compat.tasks.cartpole import CartpoleEnv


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


def test_a_refused_mode_is_named_and_is_no_failure(task_id, capsys):
    gym.register(task_id, vector_entry_point=gym.spec("CartPole-v1").vector_entry_point)
    assert main(["check", task_id, "--json", "--steps", "30", "--rule", "reset_step"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert [report["autoreset_mode"] for report in document["reports"]] == ["NextStep"]
    assert "native_reset" in document["refused"]["SameStep"]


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
