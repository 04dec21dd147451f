"""The tests that every stock robot task must pass, on either simulator."""

import functools
from dataclasses import dataclass

import numpy as np
import pytest

from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP, assert_same, rows_of
from tests_real.robots.runs import is_mjlab, run


def in_modes(*modes):
    return pytest.mark.parametrize("mode", modes or MODES, ids=lambda mode: mode.value)


@dataclass(frozen=True)
class Robot:
    task: str
    rows: int = 4
    overrides: tuple = ()
    in_ci: bool = False
    #: How many of the critic's last columns the bare env reads anew when any row is reset.
    contact_columns: int = 0
    #: Whether its reset leaves the joints alone, which Next-Step's filler step has then moved.
    keeps_joints: bool = False
    #: Columns of ``s_0`` that hold a sensor's reading from before the reset, so after the filler.
    stale_columns: slice | None = None

    def as_param(self):
        name = "-".join([self.task, *(each.split("=")[1] for each in self.overrides)])
        return pytest.param(self, id=name, marks=() if self.in_ci else pytest.mark.full)


class Runs:
    """The runs of one built env, each made when a test first needs it."""

    def __init__(self, env):
        self.env = env
        self.stock = functools.cache(lambda mode: run(env, mode, replays=mode is not SAME_STEP))
        self.pinned = functools.cache(lambda mode: run(env, mode, pinned=True, replays=not mode))


class RobotTests:
    """A subclass's module provides the fixtures ``robot`` and ``runs``."""

    def test_the_default_run_is_the_bare_run_with_its_logs(self, runs):
        assert_is_the_bare_run(runs.stock(SAME_STEP), runs.stock(None))

    @in_modes()
    def test_final_observations_are_the_replays_with_stock_noise(self, runs, mode):
        # The other modes leave the bare run's draws at their first reset, so each replays its own.
        assert_finals(runs.stock(mode), runs.stock(None if mode is SAME_STEP else mode))

    @in_modes(NEXT_STEP, DISABLED)
    def test_episodes_are_those_of_the_bare_env(self, robot, runs, mode):
        ours, bare = runs.pinned(mode), runs.pinned(None)
        episodes = 1 if robot.keeps_joints and mode is NEXT_STEP else 2
        keys = [key for key in bare.moments if key[1] < episodes]
        assert {(row, 2, 0) for row in range(robot.rows)} <= ours.moments.keys()
        stale = robot.stale_columns if mode is NEXT_STEP else None
        assert_moments(robot, ours, bare, keys, stale)

    @in_modes(NEXT_STEP, DISABLED)
    def test_episode_logs_are_those_of_the_bare_env(self, robot, runs, mode):
        ours, bare = runs.pinned(mode), runs.pinned(None)
        episodes = 1 if robot.keeps_joints and mode is NEXT_STEP else 2
        # What mjlab logs before any row has ended is a mean over all rows, not an episode's entry.
        of_steps = bare.steps[0].info["log"] if is_mjlab(runs.env) else {}
        compared = set()
        for ended, log in bare.logs.items():
            if all(episode < episodes for _, episode in ended):
                expected = {name: log[name] for name in log if name not in of_steps}
                actual = {name: ours.logs[ended].get(name) for name in expected}
                if mode is NEXT_STEP and not is_mjlab(runs.env):
                    expected |= shares_of_endings(runs.env, bare, ended)
                assert expected
                assert_same(actual, expected, f"log of the rows and episodes {ended}")
                compared.update(ended)
        assert len(compared) == episodes * robot.rows

    @in_modes(SAME_STEP, NEXT_STEP)
    def test_giving_up_masked_resets_changes_no_value(self, runs, mode):
        steps = run(runs.env, mode, masked_resets=False).steps
        for index, pair in enumerate(zip(steps, runs.stock(mode).steps, strict=True)):
            assert_same(*((step.outcome, step.info) for step in pair), f"step {index}")

    @in_modes()
    def test_a_masked_reset_leaves_the_other_rows_alone(self, robot, runs, mode):
        # Row 2 is running both times. The second time, other rows have just ended.
        interrupted = run(runs.env, mode, pinned=True, steps=8, interrupt={0: [2], 1: [2]})
        assert (2, 2, 0) in interrupted.moments
        others = [key for key in interrupted.moments if key[0] != 2]
        assert_moments(robot, interrupted, runs.pinned(mode), others)

        noisy = run(runs.env, mode, steps=2, interrupt={0: [2], 1: [2]})
        for step in (*noisy.steps, *interrupted.steps[:2]):
            before, after = step.outcome[0], step.after_mask[0]
            assert_same(rows_of(after, ~step.masked), rows_of(before, ~step.masked))
            assert not is_same(rows_of(after, 2), rows_of(before, 2))


def assert_is_the_bare_run(ours, bare):
    assert_same(ours.first[0], bare.first[0], "first observation")
    logged = dict(ours.first[1].get("log", {}))
    for index, (step, expected) in enumerate(zip(ours.steps, bare.steps, strict=True)):
        assert_same(step.outcome, expected.outcome, f"step {index}")
        assert np.isfinite(step.outcome[1]).all()
        log, bare_log = step.info.get("log", {}), expected.info.get("log", {})
        assert log.keys() <= bare_log.keys()
        # Isaac Lab repeats old entries until the next reset, and the converted env gives each once.
        logged = log if step.ended.any() else logged | log
        assert_same({name: logged.get(name) for name in bare_log}, bare_log, f"log of step {index}")
    for kind in bare.steps[0].due:
        assert any(step.due[kind] for step in bare.steps), f"no {kind} timer ran out"


def assert_finals(ours, replayed):
    time_outs = terminations = 0
    for index, (step, oracle) in enumerate(zip(ours.steps, replayed.steps, strict=True)):
        if step.ended.any():
            final, exact = rows_of(step.final, step.ended), rows_of(oracle.replay, step.ended)
            assert_same(final, exact, f"final observation of step {index}")
            terminations += step.outcome[2].sum()
            time_outs += (step.outcome[3] & ~step.outcome[2]).sum()
    assert time_outs
    assert terminations


def shares_of_endings(env, bare, ended):
    """Isaac Lab logs how all rows last ended. Next-Step does so a step later, when more have."""
    if not hasattr(env, "termination_manager"):
        return {}
    step = next(i for i, each in enumerate(bare.steps) if each.info["log"] is bare.logs[ended])
    log = bare.steps[step + 1].info["log"]
    return {name: log[name] for name in log if name.startswith("Episode_Termination/")}


def assert_moments(robot, ours, expected, keys, stale_columns=None):
    for key in keys:
        (actual, has_reset), (wanted, had_reset) = ours.moments[key], expected.moments[key]
        if robot.contact_columns and has_reset != had_reset:
            actual, wanted = (
                ({**obs, "critic": obs["critic"][: -robot.contact_columns]}, *rest)
                for obs, *rest in (actual, wanted)
            )
        if stale_columns and key[2] == 0:
            actual, wanted = (
                np.delete(obs["policy"], stale_columns) for (obs,) in (actual, wanted)
            )
        assert_same(actual, wanted, f"row, episode and age {key}")


def is_same(actual, expected):
    try:
        assert_same(actual, expected)
    except AssertionError:
        return False
    return True
