"""A source that restarts every row at a masked reset must not pass for one that does not."""

from contextlib import suppress

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from gymvec_compat import UnsupportedError, wrap
from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP

LENGTHS = (3, 9, 9)
ACTIONS = torch.zeros(3, 1)

in_each_mode = pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)


class Clocks:
    """Each row shows its steps since its reset. It never resets by itself."""

    def __init__(self):
        self.num_envs, self.metadata = len(LENGTHS), {"autoreset_mode": DISABLED}
        self.single_observation_space = self.single_action_space = spaces.Box(-99.0, 99.0, (1,))
        self.observation_space = self.action_space = batch_space(self.single_action_space, 3)
        self.clock = np.zeros(3, dtype=np.float32)

    def step(self, actions):
        self.clock += 1
        outcome = np.ones(3), np.zeros(3, dtype=bool), self.clock >= LENGTHS
        return self.convert(self.clock[:, None]), *map(self.convert, outcome), {}

    def restart(self, rows=slice(None)):
        self.clock[rows] = 0
        return self.convert(self.clock[:, None]), {}


class TorchClocks(Clocks, gym.Env):
    device = "cpu"
    convert = staticmethod(torch.tensor)


class VectorClocks(Clocks, VectorEnv):
    convert = staticmethod(np.array)


class TakesNoOptions:
    def reset(self, *, seed=None):
        return self.restart()


class MentionsMask:
    def reset(self, *, seed=None, options=None):
        self.unsupported_option = "reset_mask"
        return self.restart()


class ReadsMask:
    def reset(self, *, seed=None, options=None):
        mask = (options or {}).get("reset_mask")
        self.rows_asked_for = self.num_envs if mask is None else int(mask.sum())
        return self.restart()


class HonoursMask:
    def reset(self, *, seed=None, options=None):
        mask = (options or {}).get("reset_mask")
        return self.restart() if mask is None else self.restart(np.array(mask.tolist()))


def clocks(style, reset):
    return type("Env", (reset, style), {})()


def shown(result):
    return result[0][:, 0].tolist()


def check_masked_reset(env, mode):
    envs = wrap(env, autoreset_mode=mode)
    envs.reset()
    envs.step(ACTIONS)
    assert shown(envs.reset(options={"reset_mask": [False, True, False]})) == [1, 0, 1]
    assert shown(envs.step(ACTIONS)) == [2, 1, 2]


def check_episode_end(env, mode):
    envs = wrap(env, autoreset_mode=mode)
    envs.reset()
    for expected in ([1, 1, 1], [2, 2, 2], [0 if mode is SAME_STEP else 3, 3, 3]):
        assert shown(envs.step(ACTIONS)) == expected
    if mode is DISABLED:
        assert shown(envs.reset(options={"reset_mask": [True, False, False]})) == [0, 3, 3]
    assert shown(envs.step(ACTIONS)) == [0 if mode is NEXT_STEP else 1, 4, 4]


@in_each_mode
@pytest.mark.parametrize("check", [check_masked_reset, check_episode_end])
@pytest.mark.parametrize("reset", [MentionsMask, ReadsMask])
@pytest.mark.parametrize("style", [TorchClocks, VectorClocks])
def test_an_ignored_mask_is_refused_before_running_rows_restart(style, reset, check, mode):
    with suppress(UnsupportedError):
        check(clocks(style, reset), mode)


@in_each_mode
@pytest.mark.parametrize("check", [check_masked_reset, check_episode_end])
@pytest.mark.parametrize("style", [TorchClocks, VectorClocks])
def test_an_honoured_mask_is_not_refused(style, check, mode):
    check(clocks(style, HonoursMask), mode)


@pytest.mark.filterwarnings("ignore::gymvec_compat.ApproximationWarning")
@in_each_mode
@pytest.mark.parametrize("inner_mode", MODES, ids=lambda mode: mode.value)
def test_a_full_reset_beneath_a_second_wrap_is_flagged_or_refused(inner_mode, mode):
    env = clocks(TorchClocks, TakesNoOptions)
    inner = wrap(env, autoreset_mode=inner_mode, approximate=("full_reset",))
    with suppress(UnsupportedError):
        envs = wrap(inner, autoreset_mode=mode)
        envs.reset()
        envs.step(ACTIONS)
        obs, info = envs.reset(options={"reset_mask": [False, True, False]})
        assert info["_final_obs"].tolist() == (env.clock == 0).tolist()
        assert obs[:, 0].tolist() == env.clock.tolist()
