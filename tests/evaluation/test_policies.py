"""Kinds of policy, and what happens when one fails."""

import errno
import os

import numpy as np
import pytest
import torch
from gymnasium import spaces

from gymvec_compat import Report, Scenario, UnsupportedError, evaluate, wrap
from gymvec_compat.evaluation import from_sb3, per_row
from gymvec_compat.testing.mocks import CounterTask, SameStepCounterEnv, counter_vector_env
from tests.evaluation.helpers import COUNTER_ENVS, idle, outcomes, push, sync_cartpoles
from tests.helpers import MODES, NEXT_STEP

every_env = pytest.mark.parametrize("make", COUNTER_ENVS.values(), ids=COUNTER_ENVS)
PAID_FOR_ACTIONS = CounterTask(uses_actions=True)


@every_env
def test_a_recurrent_policy_is_told_which_rows_start(make):
    class FirstStepOnly:
        def __init__(self):
            self.is_first = np.zeros(3, bool)

        def reset(self, mask):
            self.is_first |= np.asarray(mask)

        def __call__(self, obs):
            actions, self.is_first = self.is_first[:, None] * 1.0, np.zeros(3, bool)
            return actions

    report = evaluate(make(PAID_FOR_ACTIONS), FirstStepOnly(), 9, max_steps=4)
    assert [each.total_reward for each in report.episodes] == [3, 4, 5] * 3


@every_env
def test_each_row_gets_its_own_copy_of_a_policy_with_state(make):
    class FirstStepOnly:
        def reset(self):
            self.steps = 0

        def __call__(self, obs):
            assert obs.shape == (1,)
            self.steps += 1
            return [float(self.steps == 1)]

    report = evaluate(make(PAID_FOR_ACTIONS), per_row(FirstStepOnly()), 6)
    assert [each.total_reward for each in report.episodes] == [3, 4, 6] * 2


def test_a_memory_that_a_trainer_made_in_inference_mode_is_cleared():
    class Counting:
        def reset(self, mask):
            self.steps[mask] = 0

        def __call__(self, obs):
            self.steps = self.steps + 1
            return 2 - self.steps

    policy = Counting()
    with torch.inference_mode():
        policy.steps = torch.full((3, 1), 50.0)
    report = evaluate(SameStepCounterEnv(PAID_FOR_ACTIONS), policy, 3)
    assert [each.total_reward for each in report.episodes] == [3, 4, 6]


class LastLegal:
    """Has the ``predict`` of sb3-contrib's MaskablePPO."""

    def predict(self, obs, state, episode_start, deterministic, action_masks=None):
        legal = np.ones((len(obs), 9)) if action_masks is None else action_masks
        return (legal * np.arange(9)).argmax(axis=1), state


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("adapt", [from_sb3, lambda model: model])
def test_a_maskable_model_gets_each_rows_present_mask(mode, adapt):
    class MayActFirst(SameStepCounterEnv):
        def action_masks(self):
            return torch.arange(9) <= (self.episode_length_buf == 0)[:, None]

    task = CounterTask(action_space=spaces.Discrete(9), uses_actions=True)
    report = evaluate(wrap(MayActFirst(task), autoreset_mode=mode), adapt(LastLegal()), 6)
    assert [each.total_reward for each in report.episodes] == [3, 4, 6] * 2
    with pytest.raises(UnsupportedError, match=r"no method action_masks\(\)"):
        evaluate(SameStepCounterEnv(task), adapt(LastLegal()), 3)


def test_per_row_with_nested_spaces():
    nested = spaces.Dict(a=spaces.Discrete(9), b=spaces.Tuple([spaces.Box(0, 99, (2,))]))
    task = CounterTask(observation_space=nested, action_space=nested, uses_actions=True)
    policy = per_row(lambda obs: {"a": 1, "b": (obs["b"][0] + 1,)})
    for envs in (SameStepCounterEnv(task), counter_vector_env(task, NEXT_STEP)):
        assert [each.total_reward for each in evaluate(envs, policy, 3).episodes] == [8, 12, 20]


def test_a_network_can_drive_a_numpy_env_and_builds_no_graph():
    def policy(obs):
        assert not torch.is_grad_enabled()
        return torch.ones(3, requires_grad=True)

    report = evaluate(counter_vector_env(PAID_FOR_ACTIONS, NEXT_STEP), policy, 3)
    assert [each.total_reward for each in report.episodes] == [4, 6, 10]


def test_policies_are_compared_on_the_same_starts():
    policies = {"push": push, "twin": per_row(push), "left": lambda obs: np.zeros(3, int)}
    arguments = {"scenarios": [Scenario("a", 0), Scenario("b", 50)], "replicas": 4}
    report = evaluate(sync_cartpoles(3), policies, **arguments)
    assert [e.policy for e in report.episodes] == ["push"] * 8 + ["twin"] * 8 + ["left"] * 8
    assert outcomes(report)[:8] == outcomes(evaluate(sync_cartpoles(3), push, **arguments))
    twins = report.difference("push", "twin")
    assert (twins.low, twins.high, twins.count) == (0, 0, 8)
    assert report.difference("push", "left", "b").low > 0
    with pytest.raises(ValueError, match="'push', 'twin', 'left'"):
        report.summary()


@every_env
def test_a_wrong_shape_is_laid_at_the_policys_door(make):
    with pytest.raises(ValueError, match=r"The policy returned.*\(1,\).*\(3, 1\).*per_row"):
        evaluate(make(CounterTask()), lambda obs: np.zeros(1), 3)


def test_policies_that_cannot_work():
    class ResetsWhole:
        __call__ = staticmethod(idle)

        def reset(self):
            pass

    for policy, message in [(3, "not callable"), ({}, "names"), (ResetsWhole(), "a mask")]:
        with pytest.raises((TypeError, ValueError), match=message):
            evaluate(SameStepCounterEnv(), policy, 1)


def failing(error, after):
    calls = iter(range(after))

    def policy(obs):
        if next(calls, None) is None:
            raise error
        return idle(obs)

    return policy


def test_ctrl_c_returns_the_finished_episodes(tmp_path):
    out = tmp_path / "report.json"
    with pytest.warns(UserWarning, match="3 of 9 episodes"):
        report = evaluate(SameStepCounterEnv(), failing(KeyboardInterrupt, 4), 9, out=out)
    assert [(each.replica, each.length) for each in report.episodes] == [(0, 2), (1, 3), (3, 2)]
    assert (report.complete, report.stopped_by) == (False, "KeyboardInterrupt")
    assert "Incomplete: 3 of 9" in str(report)
    assert Report.load(out) == report


def test_an_exception_carries_the_finished_episodes(tmp_path):
    out = tmp_path / "report.json"
    with pytest.raises(ZeroDivisionError) as caught:
        evaluate(SameStepCounterEnv(), failing(ZeroDivisionError("oh"), 3), 9, out=out)
    report = caught.value.report
    assert (len(report.episodes), report.stopped_by) == (2, "ZeroDivisionError: oh")
    assert Report.load(out) == report

    with pytest.raises(ZeroDivisionError):
        evaluate(SameStepCounterEnv(), failing(ZeroDivisionError(), 0), 9, out=out)
    assert Report.load(out) == report


@pytest.mark.filterwarnings("ignore:The evaluation was interrupted")
def test_an_incomplete_report_replaces_no_file(tmp_path, capsys):
    out = tmp_path / "report.json"
    whole = evaluate(SameStepCounterEnv(), idle, 9, out=out)
    first = evaluate(SameStepCounterEnv(), failing(KeyboardInterrupt, 4), 9, out=out)
    with pytest.raises(ZeroDivisionError) as caught:
        evaluate(SameStepCounterEnv(), failing(ZeroDivisionError, 3), 9, out=out)
    assert {each.name: Report.load(each) for each in tmp_path.iterdir()} == {
        "report.json": whole,
        "report.incomplete-1.json": first,
        "report.incomplete-2.json": caught.value.report,
    }
    assert "report.incomplete-2.json" in capsys.readouterr().err
    assert evaluate(SameStepCounterEnv(), idle, 3, out=out) == Report.load(out)


def test_a_disk_that_fills_up_is_named_and_costs_no_report(tmp_path, monkeypatch):
    out = tmp_path / "report.json"
    earlier = evaluate(SameStepCounterEnv(), idle, 2, out=out)

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"Cannot write .*report\.json: No space") as caught:
        evaluate(SameStepCounterEnv(), idle, 3, out=out)
    assert len(caught.value.report.episodes) == 3
    assert [Report.load(each) for each in tmp_path.iterdir()] == [earlier]


def test_a_report_that_cannot_be_saved_after_all_is_not_lost(tmp_path):
    folder = tmp_path / "gone"
    folder.mkdir()

    def policy(obs):
        if folder.exists():
            folder.rmdir()
        return idle(obs)

    with pytest.raises(FileNotFoundError) as caught:
        evaluate(SameStepCounterEnv(), policy, 3, out=folder / "report.json")
    assert caught.value.report.complete


def test_the_progress_bar_counts_episodes_on_standard_error(capsys):
    evaluate(SameStepCounterEnv(), idle, 7)
    assert tuple(capsys.readouterr()) == ("", "")
    evaluate(SameStepCounterEnv(), idle, 7, progress=True)
    out, error = capsys.readouterr()
    assert not out
    assert "7/7" in error
