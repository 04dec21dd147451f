"""The guide's example, against the same rule written for one env and run by SyncVectorEnv."""

import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from gymvec_compat import wrappers
from gymvec_compat.testing import mocks
from tests.helpers import DISABLED, NEXT_STEP, SAME_STEP, assert_same
from tests.wrappers.helpers import counters, sync

GUIDE = Path(__file__).parents[2] / "docs" / "wrappers.md"
TASK = mocks.CounterTask((1, 3, 4), ("terminated", "truncated", "both"), uses_actions=True)


@pytest.fixture(scope="module")
def smooth_actions():
    blocks = re.findall(r"```python\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    (code,) = (block for block in blocks if "class SmoothActions" in block)
    definition = code.partition("\nenvs = ")[0]
    names = {"gym": gym, "torch": torch, "wrappers": wrappers}
    exec(definition, names)
    return names["SmoothActions"]


class SmoothActionsOfOneEnv(gym.Wrapper):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))

    def reset(self, **keywords):
        obs, info = self.env.reset(**keywords)
        self.last = np.zeros(1, np.float32)
        return np.append(obs, self.last), info

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        penalty, self.last = 0.1 * float(action[0] - self.last[0]) ** 2, action
        return np.append(obs, action), reward - penalty, *rest


@pytest.mark.parametrize("source", ["torch", "numpy", "plain"])
def test_the_example_is_right_in_every_mode(smooth_actions, mode, source):
    is_plain = source == "plain"
    inner = mocks.counter_vector_env(TASK, mode) if is_plain else counters(mode, source, task=TASK)
    envs = smooth_actions(inner)
    oracle = sync(lambda row: SmoothActionsOfOneEnv(mocks.CounterEnv(TASK, row)), 3, mode)
    assert envs.observation_space == oracle.observation_space
    assert_same(envs.reset()[0], oracle.reset()[0])

    rng, ended, endings = np.random.default_rng(0), np.zeros(3, bool), np.zeros(3)
    for step in range(16):
        actions = rng.uniform(-1, 1, (3, 1)).astype(np.float32)
        actions[ended & (mode is NEXT_STEP)] = np.nan
        result, expected = envs.step(actions), oracle.step(actions)
        assert_same(result[:4], expected[:4], atol=1e-6)
        ended = expected[2] | expected[3]
        endings += ended
        for row in np.flatnonzero(ended & (mode is SAME_STEP)):
            assert_same(result[4]["final_obs"][row], expected[4]["final_obs"][row])

        mask = ended & (mode is DISABLED) | [False, step % 5 == 2, False]
        if mask.any():
            obs, info = envs.reset(options={"reset_mask": mask})
            assert_same(obs, oracle.reset(options={"reset_mask": mask})[0])
            for row in () if is_plain else np.flatnonzero(mask):
                assert_same(info["final_obs"][row], expected[0][row])
            ended &= ~mask
    assert endings.all()
