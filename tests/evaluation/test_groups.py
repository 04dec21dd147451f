"""Results across seeds. Expected values are worked out by hand, with a printed table of t."""

import dataclasses
import itertools
import json
import math
from pathlib import Path

import pytest
from rich.console import Console

from gymvec_compat import Report, evaluate
from gymvec_compat.evaluation import Episode
from gymvec_compat.testing import SameStepCounterEnv
from gymvec_compat.workflows.checkpoints.files import Checkpoint, Run
from gymvec_compat.workflows.checkpoints.groups import group_by_seed
from tests.evaluation.helpers import idle

T = {1: 12.706, 2: 4.303, 4: 2.776}
RUN_NUMBERS = itertools.count()


def report_of(**groups):
    """Each group is ``{seed: mean return}``. A run's two episodes lie 100 from its mean."""
    means = {f"{name}-{seed}": v for name, runs in groups.items() for seed, v in runs.items()}
    same = {
        "scenario": "default",
        "seed": None,
        "length": 1,
        "terminated": True,
        "truncated": False,
    }
    episodes = [
        Episode(
            policy=policy,
            replica=replica,
            total_reward=mean + offset,
            success=mean + offset > -98,
            info={"cost": 2 * mean},
            **same,
        )
        for policy, mean in means.items()
        for replica, offset in enumerate((-100.0, 100.0))
    ]
    return Report(
        episodes=episodes,
        policies=tuple(means),
        scenarios=("default",),
        replicas=2,
        groups={name: {f"{name}-{seed}": seed for seed in runs} for name, runs in groups.items()},
    )


def around(mean, margin, count):
    return pytest.approx((mean, mean - margin, mean + margin, count), abs=2e-3)


def test_a_groups_interval_is_over_its_runs():
    summary = report_of(a={1: 1, 2: 2, 3: 3}).summary(policy="a")
    assert summary.episodes == 6
    assert dataclasses.astuple(summary.total_reward) == around(2, T[2] / math.sqrt(3), 3)
    assert dataclasses.astuple(summary.info["cost"]) == around(4, 2 * T[2] / math.sqrt(3), 3)
    assert dataclasses.astuple(summary.success) == pytest.approx((2 / 3, 0, 1, 3))


def test_the_interquartile_mean_ignores_a_failed_run():
    report = report_of(a={1: -1000, 2: 2, 3: 3, 4: 7, 5: 9})
    # Winsorised: 2, 2, 3, 7, 7, whose squared deviations sum to 26.8. Three values are left.
    margin = T[2] * math.sqrt(26.8 / (3 * 2))
    assert dataclasses.astuple(report.interquartile_mean("a")) == around(4, margin, 5)


@pytest.mark.parametrize("runs", [{1: 5}, {1: 1, 2: 2, 3: 9}, dict.fromkeys(range(5), 3)])
def test_with_nothing_to_cut_it_is_the_mean(runs):
    report = report_of(a=runs)
    assert repr(report.interquartile_mean("a")) == repr(report.summary(policy="a").total_reward)


def test_a_run_that_diverged_is_not_cut_away():
    report = report_of(a={1: math.nan, 2: 2, 3: 3, 4: 7})
    assert math.isnan(report.interquartile_mean("a").mean)


def test_groups_are_paired_by_seed_in_any_order():
    report = report_of(a={1: 10, 2: 20, 3: 30}, b={3: 33, 1: 11, 2: 22})
    assert dataclasses.astuple(report.difference("b", "a")) == around(2, T[2] / math.sqrt(3), 3)
    assert "2.0 ± 2.5 │" in str(report)


def test_groups_with_other_seeds_are_not_paired():
    report = report_of(a={1: 10, 2: 20, 3: 30}, b={1: 12, 2: 22, 4: 32})
    # Equal variances and sizes give Welch's test 4 degrees of freedom.
    difference = dataclasses.astuple(report.difference("b", "a"))
    assert difference == pytest.approx((2, 2 - T[4] * 8.165, 2 + T[4] * 8.165, 6), abs=0.01)
    assert "2 ± 23*" in str(report)


def test_one_run_has_no_interval_over_runs():
    difference = report_of(a={1: 10, 2: 20}, b={1: 12}).difference("b-1", "a")
    assert difference.mean == -3
    assert math.isnan(difference.low)


def test_a_run_with_no_episodes_is_left_out_of_an_incomplete_report():
    report = report_of(a={1: 1, 2: 3, 3: 9}, b={1: 0})
    report = dataclasses.replace(report, episodes=report.episodes[:4])
    assert dataclasses.astuple(report.summary(policy="a").total_reward) == around(2, T[1], 2)
    assert "Incomplete" in str(report)


def test_groups_are_saved(tmp_path):
    report = report_of(a={1: 10, 2: 20}, b={1: 11, 2: 23})
    report.save(path := tmp_path / "report.json")
    assert Report.load(path) == report != dataclasses.replace(report, groups={})
    _, second = json.loads(path.read_text())["group_summaries"]
    assert (second["group"], second["difference_from_first"]["mean"]) == ("b", 2)


def test_twelve_long_names_and_their_numbers_stay_whole_on_a_narrow_terminal():
    names = [f"algorithm.learning_rate={each / 1e4}" for each in range(1, 13)]
    report = report_of(**{name: {1: 1.5, 2: 2.5} for name in names})
    with (console := Console(width=80)).capture() as shown:
        console.print(report)
    lines = shown.get().splitlines()
    for name in names:
        assert any(f"│ {name} " in line and "2.0 ± 6.4" in line for line in lines)
    assert shown.get().count("%") == str(report).count("%")


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"g": ["one", "tow"]}, "Did you mean 'two'"),
        ({"g": ["one"], "h": ["one"]}, "in 2 groups"),
        ({"one": ["one", "two"]}, "distinct names"),
        ({"g": "one"}, "not {policy: seed}"),
    ],
)
def test_bad_groups_are_refused_before_any_step(groups, message):
    with pytest.raises(ValueError, match=message):
        evaluate(SameStepCounterEnv(), {"one": pytest.fail, "two": idle}, 1, groups=groups)


def checkpoint(seed, name="model_9.pt", library="rsl_rl", gamma=0.99, num_envs=8, **manifest):
    folder = Path(f"/logs/{next(RUN_NUMBERS)}")
    agent = {"seed": seed, "run_name": folder.name, "algorithm": {"gamma": gamma}}
    env = {"seed": seed, "log_dir": str(folder), "scene": {"num_envs": num_envs}}
    manifest |= {"created_at": folder.name, "gymvec_compat": {"changes": [f"on cuda:{seed}"]}}
    run = Run(folder, manifest, library, None, None, agent, env)
    return Checkpoint(folder / name, library, None, run)


@pytest.mark.parametrize(
    ("other", "names"),
    [
        ({"gamma": 0.9}, ["algorithm.gamma=0.99", "algorithm.gamma=0.9"]),
        ({"num_envs": 16}, ["num_envs=8", "num_envs=16"]),
        ({"name": "model_99.pt"}, ["checkpoint=model_9", "checkpoint=model_99"]),
        ({"library": "skrl"}, ["rsl_rl", "skrl"]),
        ({"bootstrap": "final"}, ["run.bootstrap=absent", "run.bootstrap=final"]),
    ],
)
def test_runs_that_differ_only_by_seed_are_a_group(other, names):
    runs = [checkpoint(1), checkpoint(1, **other), checkpoint(2), checkpoint(3, **other)]
    groups, notes = group_by_seed(dict(zip("abcd", runs, strict=True)))
    assert (groups, notes) == ({names[0]: {"a": 1, "c": 2}, names[1]: {"b": 1, "d": 3}}, [])


def test_the_reward_in_a_name_of_rl_games_is_no_difference():
    runs = {str(s): checkpoint(s, f"last_ep_5_rew_{s}.5.pth", "rl_games") for s in (1, 2)}
    assert group_by_seed(runs)[0] == {"rl_games": {"1": 1, "2": 2}}


def test_runs_without_seeds_of_their_own_are_no_group():
    groups, (note,) = group_by_seed({"a": checkpoint(42), "b": checkpoint(42)})
    assert (groups, "--group" in note) == ({}, True)
    assert group_by_seed({"a": checkpoint(None), "b": checkpoint(None)}) == ({}, [])
