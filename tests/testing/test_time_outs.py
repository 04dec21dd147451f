"""A ``step`` that returns ``dones`` and ``terminated`` where the two flags belong."""

import pytest
import torch

from gymvec_compat import Profile
from tests.helpers import MODES, SAME_STEP
from tests.testing.tally import ROWS, Tally, assert_passes, failure


class Falls(Tally):
    def has_fallen(self, actions):
        return actions[:, 0] > 0.6


class Joined(Tally):
    """Nothing ever falls, so no value tells this from a task that terminates on a clock."""

    def step(self, actions):
        obs, reward, fell, timed_out, extras = super().step(actions)
        return obs, reward, timed_out | fell, fell, extras


class Selected(Falls):
    def step(self, actions):
        obs, reward, fell, timed_out, extras = super().step(actions)
        return obs, reward, torch.where(timed_out, True, fell), fell, extras


class WithLimit(Selected):
    """The first row always falls, and the others never."""

    max_episode_length = 5

    def __init__(self):
        super().__init__()
        self.limits[:] = self.max_episode_length

    def has_fallen(self, actions):
        return self.count * (torch.arange(ROWS) == 0) == 2


class WithRecord(Tally):
    def step(self, actions):
        obs, reward, fell, self.time_out_buf, extras = super().step(actions)
        return obs, reward, self.time_out_buf.clone(), fell, extras


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("task", "evidence"),
    [
        (Joined, "terminated as truncated |"),
        (Selected, "shorter ones have both flags"),
        (WithLimit, "shorter ones have both flags"),
        (WithRecord, "time_out_buf is set"),
    ],
)
def test_time_outs_that_come_out_as_terminations(task, evidence, mode):
    said = failure(task, mode, steps=24)
    assert evidence in said
    assert "gymvec_compat.Profile(step=...)" in said
    assert "(env, actions) -> (obs, reward, terminated, truncated, info)" in said


class EndsOnAClock(Tally):
    def step(self, actions):
        obs, reward, fell, timed_out, extras = super().step(actions)
        return obs, reward, timed_out, fell, extras


class FallsAtItsLimit(Falls):
    def has_fallen(self, actions):
        return super().has_fallen(actions) | (self.count >= self.limits)


class FallsFirst(FallsAtItsLimit):
    """The first row's fall on its last step is no time-out."""

    def step(self, actions):
        obs, reward, fell, self.time_out_buf, extras = super().step(actions)
        fell = fell & (~self.time_out_buf | (torch.arange(ROWS) == 0))
        return obs, reward, fell, self.time_out_buf & ~fell, extras


class FiniteHorizon(WithRecord):
    finite_horizon = True


@pytest.mark.parametrize("task", [Falls, EndsOnAClock, FallsAtItsLimit, FallsFirst, FiniteHorizon])
def test_flags_that_contradict_nothing(task):
    assert_passes(task, SAME_STEP, steps=24)


@pytest.mark.parametrize("mode", MODES)
def test_the_profile_that_the_message_asks_for_passes(mode):
    def step(env, actions):
        obs, reward, dones, terminated, extras = env.step(actions)
        return obs, reward, terminated, dones & ~terminated, extras

    assert_passes(Joined, mode, steps=24, profile=Profile(step=step))
