"""``gymvec-compat evaluate``."""

import errno
import os
import shlex
import sys
from unittest import mock

import gymnasium as gym
import pytest
import torch

from gymvec_compat import Report
from gymvec_compat.cli import main
from gymvec_compat.tasks import CARTPOLE_ID
from tests.evaluation.helpers import outcomes, play_alone, push
from tests.two_ranks import pretend_to_be_rank

POLICIES = """
import itertools

from tests.evaluation.helpers import push

calls = itertools.count()
gain = 3

def lean(obs):
    return obs["policy"][:, 2:3].sign()

def broken(obs):
    return lean(obs) * (1 / (next(calls) < 80))

def flat(obs):
    return obs["policy"]
"""


@pytest.fixture(autouse=True)
def _users_folder(tmp_path, monkeypatch):
    (tmp_path / "my_policies.py").write_text(POLICIES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    sys.modules.pop("my_policies", None)


def run(line, task=CARTPOLE_ID):
    return main(["evaluate", task, "--device", "cpu", *line.split()])


def test_a_policy_against_random(capsys):
    assert run("--policy my_policies:lean --policy Random --episodes 20 --seed 0 --out r.json") == 0
    report = Report.load("r.json")
    assert (report.policies, len(report.episodes)) == (("my_policies:lean", "Random"), 40)
    assert capsys.readouterr().out == f"{report}\n"


def test_the_command_in_a_report_repeats_it():
    assert run("--policy random --episodes 5 --out r.json") == 0
    first = Report.load("r.json")
    assert main(shlex.split(first.provenance["command"])[1:]) == 0
    assert Report.load("r.json") == first
    assert run("--policy random --episodes 5 --out r.json") == 0
    assert Report.load("r.json") != first


def test_episode_seeds_hold_at_any_batch_size():
    line = "--policy my_policies.py:lean --episodes 4 --episode-seed 3"
    for size in (1, 5):
        run(f"{line} --num-envs {size} --out {size}")
    assert Report.load("1") == Report.load("5")


def test_an_ordinary_gymnasium_env(task_id):
    gym.register(task_id, gym.spec("CartPole-v1").entry_point, max_episode_steps=45)
    line = "--policy my_policies:push --array-type numpy --episodes 3 --episode-seed 0 --out r.json"
    assert run(line, task_id) == 0
    expected = [play_alone(gym.make(task_id), push, seed=seed) for seed in range(3)]
    assert outcomes(Report.load("r.json")) == expected


def test_a_policys_exception_is_shown_and_the_rest_is_saved(capsys):
    assert run("--policy my_policies:broken --episodes 50 --num-envs 2 --seed 0 --out r.json") == 1
    out, error = capsys.readouterr()
    assert "ZeroDivisionError" in error
    assert "Incomplete" in out
    assert 0 < len(Report.load("r.json").episodes) < 50


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--policy my_policies", "neither module:callable nor random"),
        ("--policy nowhere:lean", "Cannot import 'nowhere'"),
        ("--policy my_policies:Lean", "Did you mean 'lean'"),
        ("--policy my_policies:gain", "is 3"),
        ("--policy my_policies:flat", "(100, 4)"),
        ("--policy random --policy random", "twice"),
        ("--policy random --success won", "no such info"),
        ("--policy random --episodes 99999999999", "limit"),
        ("--policy random --task-from stock", "Pass its --checkpoint"),
        ("--group ppo", "has no checkpoint"),
        ("--policy random --record a/b-v0", "gymvec-compat[record]"),
        ("--policy random --success-when any", "needs success="),
    ],
)
def test_bad_input(capsys, line, message):
    assert run(line) == 2
    assert message in capsys.readouterr().err


def test_more_single_envs_than_can_be_used_are_refused(task_id, capsys):
    gym.register(task_id, gym.spec("CartPole-v1").entry_point)
    assert run("--policy random --num-envs 20000000", task_id) == 2
    assert "to run 100 episodes" in capsys.readouterr().err


def test_on_a_full_disk_the_table_is_shown_and_the_file_is_named(monkeypatch, capsys):
    monkeypatch.setattr(os, "fsync", mock.Mock(side_effect=OSError(errno.ENOSPC, "No space")))
    assert run("--policy random --episodes 2 --out r.json") == 2
    out, error = capsys.readouterr()
    assert "confidence intervals" in out
    assert error.endswith("r.json: No space. Choose another path.\n")
    assert "Traceback" not in error


def test_an_unwritable_path_is_refused_before_the_task_is_looked_for(capsys):
    assert run("--policy random --out missing/r.json", task="No-Such-Task-v0") == 2
    assert "there is no folder" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("default", "more", "expected"),
    [
        ("cuda:0", [], "cuda:1"),
        ("cpu", [], "cpu"),
        ("cpu", ["--device", "cuda"], "cuda:1"),
        ("cuda:0", ["--device", "cuda:0"], "cuda:0"),
    ],
)
def test_a_rank_takes_its_own_gpu(default, more, expected, task_id, monkeypatch):
    seen = []

    def build(num_envs, device=default):
        seen.append((device, torch.cuda.current_device()))
        raise KeyboardInterrupt

    gym.register(task_id, build)
    pretend_to_be_rank(1, monkeypatch)
    main(["evaluate", task_id, "--policy", "random", *more])
    assert seen == [(expected, 1)]
