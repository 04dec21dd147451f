"""CheckFinite."""

import numpy as np
import pytest
import torch

from gymvec_compat import wrappers
from tests.helpers import SAME_STEP, step_through
from tests.wrappers.helpers import NESTED, ZEROS, counters


def poisoned(array_type, value, count, **keywords):
    """Row 1's critic shows ``value`` where it would show ``count``."""

    def poison(obs):
        row = obs["critic"][0][1]
        row[1] = value if row[1] == count else row[1]
        return obs

    inner = wrappers.TransformObservation(counters(SAME_STEP, array_type, task=NESTED), poison)
    return wrappers.CheckFinite(inner, **keywords)


@pytest.mark.parametrize(("count", "root"), [(0, "obs"), (1, "obs"), (3, "final_obs")])
def test_a_nan_is_named_by_key_and_row(array_type, count, root):
    def run(envs):
        envs.reset()
        step_through(envs, ZEROS, 3)

    with pytest.raises(
        ValueError, match=rf"^{root}\['critic'\]\[0\] has NaN in row 1, element \[1"
    ):
        run(poisoned(array_type, np.nan, count, allow_inf=True))
    with pytest.raises(ValueError, match="has -inf in row 1"):
        run(poisoned(array_type, -np.inf, count))
    run(poisoned(array_type, np.inf, count, allow_inf=True))


def test_a_nan_reward_or_action_is_named():
    scale = torch.tensor([1, 1, np.nan])
    envs = wrappers.CheckFinite(wrappers.TransformReward(counters(), scale.mul))
    envs.reset()
    with pytest.raises(ValueError, match="actions has NaN in row 1"):
        envs.step([0, np.nan, 0])
    assert envs.episode_length_buf.tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="reward has NaN in row 2"):
        envs.step(ZEROS)
