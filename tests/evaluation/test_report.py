"""Means, tables and files."""

import json
import math
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from gymvec_compat import Report, Scenario, evaluate, make_vec
from gymvec_compat.evaluation import Episode
from gymvec_compat.tasks import CARTPOLE_ID
from gymvec_compat.testing.mocks import SameStepCounterEnv
from gymvec_compat.wrappers import ClipAction
from tests.evaluation.helpers import idle

VERSION_1 = Path(__file__).parent / "report_v1.json"


def report_of(rewards, scenario="a", successes=None, info=None):
    episodes = [
        Episode(
            policy="policy",
            scenario=scenario,
            replica=replica,
            seed=None,
            total_reward=float(reward),
            length=1,
            terminated=True,
            truncated=False,
            success=successes and successes[replica],
            info=info or {},
        )
        for replica, reward in enumerate(rewards)
    ]
    return Report(
        episodes=episodes, policies=("policy",), scenarios=(scenario,), replicas=len(rewards)
    )


@pytest.mark.parametrize(
    ("count", "confidence", "tabulated_t"),
    [(2, 0.95, 12.706), (3, 0.95, 4.303), (6, 0.99, 4.032), (31, 0.9, 1.697), (5001, 0.95, 1.960)],
)
def test_means_have_students_interval(count, confidence, tabulated_t):
    estimate = report_of(range(count)).summary(confidence=confidence).total_reward
    standard_error = math.sqrt((count + 1) / 12)
    assert estimate.mean == (count - 1) / 2
    assert (estimate.high - estimate.mean) / standard_error == pytest.approx(tabulated_t, abs=6e-4)
    assert estimate.low == pytest.approx(2 * estimate.mean - estimate.high)


def test_success_keeps_an_interval_when_all_succeed():
    success = report_of([0] * 10, successes=[True] * 10).summary().success
    assert (success.mean, success.low, success.high) == (1, pytest.approx(10 / 13.8415, 1e-4), 1)


def test_one_episode_has_no_interval():
    estimate = report_of([3]).summary().total_reward
    assert estimate.mean == 3
    assert math.isnan(estimate.low)
    assert "±" not in str(report_of([3]))


def test_bad_questions_are_answered_with_the_choices():
    report = report_of([1, 2], scenario="windy")
    with pytest.raises(ValueError, match="Did you mean 'windy'"):
        report.summary("Windy")
    with pytest.raises(ValueError, match=r"0\.95"):
        report.summary(confidence=95)
    with pytest.raises(ValueError, match="measure='success'"):
        report.difference("policy", "policy", measure="success")


def test_names_stay_text_in_the_table():
    name = "[bold]x[/red] :smile: \x1b[2J"
    table = str(report_of([1, 2, 3], scenario=name, info={"[/key]": 1.5}))
    assert r"[bold]x[/red] :smile: \x1b[2J" in table
    assert "[/key]" in table
    assert "2.0 ± 2.5" in table


def test_whatever_info_holds_is_saved_as_strict_json(tmp_path):
    class Odd(SameStepCounterEnv):
        def step(self, action):
            self.extras |= {
                "tensor": torch.tensor([[math.nan, math.inf]] * 3, dtype=torch.bfloat16),
                "array": np.full(3, -np.inf, np.float32),
                "text": np.array(["nan"] * 3, object),
                "nest": np.array([{"$float": "nan", 1: np.int8(2)}] * 3),
            }
            return super().step(action)

    path = tmp_path / "report.json"
    report = evaluate(Odd(), idle, 1, info_keys=["tensor", "array", "text", "nest"], out=path)
    json.loads(path.read_text(), parse_constant=pytest.fail)
    loaded = Report.load(path)
    info = loaded.episodes[0].info
    assert loaded == report
    assert repr(info.pop("tensor")) == "[nan, inf]"
    assert info == {"array": -math.inf, "text": "nan", "nest": {"$float": "nan", "1": 2}}


@pytest.mark.parametrize("name", ["倒立 🙂", 'a\x00\n\t"b', "$float", "$$", "\udc80"])
def test_any_name_survives_a_file(tmp_path, name):
    report_of([1], scenario=name, info={name: name}).save(tmp_path / "report.json")
    (episode,) = Report.load(tmp_path / "report.json").episodes
    assert (episode.scenario, episode.info) == (name, {name: name})


def test_a_report_says_where_it_came_from(tmp_path):
    envs = make_vec(CARTPOLE_ID, 3, max_episode_length=2, wrappers=[ClipAction])
    scenarios, path = [Scenario("a", seed=5)], tmp_path / "report.json"
    report = evaluate(envs, "random", scenarios=scenarios, seed=7, provenance={"commit": path})
    report.save(path)
    about = Report.load(path).provenance
    assert about == report.provenance
    assert (about["task"], about["num_envs"], about["seed"]) == (CARTPOLE_ID, 3, 7)
    assert (about["keywords"]["max_episode_length"], about["wrappers"]) == (2, ["ClipAction"])
    assert (about["scenarios"][0]["seed"], about["commit"]) == (5, str(path))
    assert about["packages"]["numpy"] == np.__version__


def test_a_version_1_file_opens():
    report = Report.load(VERSION_1)
    assert (report.policies, report.scenarios) == (("ppo",), ("calm", "böig"))
    assert (report.complete, report.stopped_by, report.max_steps) == (False, "KeyboardInterrupt", 9)
    first, _, last = report.episodes
    assert first == Episode(
        policy="ppo",
        scenario="calm",
        replica=0,
        seed=7,
        total_reward=1234.5,
        length=9,
        terminated=False,
        truncated=True,
        success=True,
        info={"cost": 0.25},
    )
    assert math.isnan(last.total_reward)
    assert report.summary("calm").total_reward.mean == 616


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again_opens(tmp_path, encoding):
    document = json.loads(VERSION_1.read_bytes())
    document["episodes"].reverse()
    path = tmp_path / "report.json"
    path.write_text(json.dumps(document, indent=4, ensure_ascii=False), encoding, newline="\r\n")
    assert Report.load(path) == Report.load(VERSION_1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 3', "version 3, which is newer.*Upgrade"),
        ('"format":', '"kind":', "lacks the entry 'format'"),
        ("evaluation report", "check", "its format is 'gymvec-compat check'"),
        ('"length": 9', '"length": "9"', r"episodes\[0\] has length='9'"),
        ('"replica": 1', '"replica": 0', "listed twice"),
        ('"replicas": 2', '"replicas": 2, "replicas": 3', "repeats"),
        ('"terminated": false, ', "", "lacks the entry 'terminated'"),
        ("\n}", "", "not JSON.*line"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, old, new, message):
    path = tmp_path / "report.json"
    path.write_text(VERSION_1.read_text().replace(old, new))
    with pytest.raises(ValueError, match=rf"report\.json.*{message}"):
        Report.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    path = tmp_path / "report.json"
    report_of([1]).save(path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        report_of([2]).save(path)
    assert Report.load(path) == report_of([1])
    assert list(tmp_path.iterdir()) == [path]
