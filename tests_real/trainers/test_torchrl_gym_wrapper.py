"""A converted env with a log in TorchRL's own ``GymWrapper``, as docs/trainers.md shows it."""

import numpy as np
import pytest
from gymnasium import spaces
from torchrl.envs import GymWrapper

from gymvec_compat import wrap
from gymvec_compat.testing import CounterTask, SameStepCounterEnv


@pytest.mark.parametrize("array_type", ["numpy", "torch"])
def test_disabled_gives_it_the_true_next_observations(array_type):
    task = CounterTask(observation_space=spaces.Dict(policy=spaces.Box(-np.inf, np.inf, (1,))))
    envs = wrap(SameStepCounterEnv(task), autoreset_mode="Disabled", array_type=array_type)
    rollout = GymWrapper(envs).rollout(11, break_when_any_done=False)
    ages = np.arange(11) % np.array(task.lengths)[:, None]
    assert rollout["policy"][..., 0].tolist() == ages.tolist()
    assert rollout["next", "policy"][..., 0].tolist() == (ages + 1).tolist()
