"""FrameStackObservation, beyond what the random stacks cover."""

import gymnasium as gym
import numpy as np
import pytest

from gymvec_compat import wrappers
from tests.wrappers.helpers import ZEROS, counters


def test_frames_are_padded_with_a_given_observation(mode):
    padding = np.array([-7.0], dtype=np.float32)
    envs = wrappers.FrameStackObservation(counters(mode), 3, padding_type=padding)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(ZEROS)
    assert envs.reset(options={"reset_mask": [True] * 3})[0][0].flatten().tolist() == [-7, -7, 0]
    assert envs.step(ZEROS)[0][0].flatten().tolist() == [-7, 0, 1]
