"""A vector env on the arrays of a library that is neither NumPy nor torch, and its check."""

import gymnasium as gym
import numpy as np

from gymvec_compat import wrap
from gymvec_compat.testing import CounterTask, counter_vector_env
from tests.helpers import DISABLED, assert_same

TASK = CounterTask((2, 3, 5))


class ForeignEnv(gym.vector.VectorEnv):
    """Gymnasium's ``SyncVectorEnv`` of counters, which takes and gives the arrays of ``xp``."""

    def __init__(self, mode, xp, device):
        self._rows, self._xp, self.device = counter_vector_env(TASK, mode), xp, device
        self.num_envs, self.metadata = self._rows.num_envs, {"autoreset_mode": mode}
        for name in ("observation_space", "action_space"):
            setattr(self, name, getattr(self._rows, name))
            setattr(self, f"single_{name}", getattr(self._rows, f"single_{name}"))

    def reset(self, *, seed=None, options=None):
        return self._convert(self._rows.reset(seed=seed, options=options))

    def step(self, actions):
        assert actions.__array_namespace__() is self._xp
        return self._convert(self._rows.step(np.asarray(actions)))

    def _convert(self, value):
        if isinstance(value, dict):
            return {key: self._convert(each) for key, each in value.items()}
        if isinstance(value, tuple):
            return tuple(map(self._convert, value))
        if value.dtype != object:
            return self._xp.asarray(value)
        for row, each in enumerate(value):
            value[row] = None if each is None else self._convert(each)
        return value


def assert_converts(source, mode, **options):
    """Against ``SyncVectorEnv`` in that mode."""
    ours = wrap(source, autoreset_mode=mode, array_type="numpy", **options)
    theirs = counter_vector_env(TASK, mode)
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    actions = np.zeros(theirs.action_space.shape, np.float32)
    for _ in range(12):
        assert_same(ours.step(actions), expected := theirs.step(actions))
        if mode is DISABLED and (ended := expected[2] | expected[3]).any():
            obs, _ = ours.reset(options={"reset_mask": ended})
            assert_same(obs, theirs.reset(options={"reset_mask": ended})[0])
