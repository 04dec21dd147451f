"""The reward wrappers, beyond what the random stacks cover."""

import pytest

from gymvec_compat import wrappers
from tests.wrappers.helpers import ZEROS, counters


def test_a_reward_function_must_keep_the_rows():
    envs = wrappers.TransformReward(counters(), lambda reward: reward.sum())
    envs.reset()
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        envs.step(ZEROS)
