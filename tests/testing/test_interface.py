"""What the caller of ``check_vector_env`` and of ``gymvec-compat check`` gives and gets."""

import importlib
import json
import os
import pickle
import random
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch

import gymvec_compat
from gymvec_compat.cli import main
from gymvec_compat.tasks import CARTPOLE_ID
from gymvec_compat.tasks.cartpole import CartpoleEnv
from gymvec_compat.testing import check_vector_env
from tests.helpers import NEXT_STEP, SAME_STEP
from tests.testing.toy import Toy


def test_the_error_lists_the_broken_rules_and_holds_the_report():
    with pytest.raises(AssertionError) as raised:
        check_vector_env(lambda: Toy(NEXT_STEP, fault="rewards the reset step"), steps=8)
    assert "reset_step: " in str(raised.value)
    assert "step 5, row 0, expected 0.0, got 1." in str(raised.value)
    assert "seeding" not in str(raised.value)
    assert pickle.loads(pickle.dumps(raised.value)).report == raised.value.report


def test_one_env_lives_at_a_time_and_the_generators_are_given_back():
    live = []

    class Counted(Toy):
        def close_extras(self):
            live.remove(self)

    def make_env():
        assert not live
        live.append(Counted(SAME_STEP, "noisy"))
        return live[0]

    def draws(between):
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(1)
        between()
        return torch.rand(()).item(), np.random.rand(), random.random()

    assert draws(lambda: check_vector_env(make_env, steps=8)) == draws(lambda: None)
    assert not live


ONE_ENV = Toy(SAME_STEP)


@pytest.mark.parametrize(
    ("make_env", "settings", "message"),
    [
        (ONE_ENV, {}, "not callable"),
        (lambda: ONE_ENV, {"steps": 3}, "same env twice"),
        (lambda: gym.make("CartPole-v1"), {}, "make_vec"),
        (Toy, {"rules": ["Final-Ob"]}, "Did you mean 'final_obs'"),
        (Toy, {"steps": 0}, "steps=0"),
        (Toy, {"seed": None}, "seed=None"),
        (Toy, {"tolerance": float("nan")}, "tolerance=nan"),
    ],
)
def test_bad_arguments(make_env, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check_vector_env(make_env, **settings)


def test_the_strategies_name_the_extra_that_they_need(monkeypatch):
    monkeypatch.setitem(sys.modules, "hypothesis", None)
    for name in ("gymvec_compat.testing", "gymvec_compat.testing.strategies"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.delattr(gymvec_compat, "testing")
    testing = importlib.import_module("gymvec_compat.testing")
    assert all(getattr(testing, name) for name in testing.__all__)
    with pytest.raises(ModuleNotFoundError, match=r"\[test\]"):
        _ = testing.strategies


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
