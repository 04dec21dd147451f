"""Envs that the wrappers' tests share."""

import functools
from unittest import mock

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gymvec_compat import wrap
from gymvec_compat.arrays import transfer
from gymvec_compat.testing import mocks

ZEROS = [0.0, 0.0, 0.0]
BOX = spaces.Box(-np.inf, np.inf, (2,))
NESTED = mocks.CounterTask(observation_space=spaces.Dict(policy=BOX, critic=spaces.Tuple([BOX])))


def counters(mode="SameStep", array_type="torch", wrappers=(), task=None, **options):
    """Three rows whose episodes last 2, 3 and 5 steps, unless ``task`` says otherwise."""
    source = mocks.SameStepCounterEnv(task)
    return wrap(source, autoreset_mode=mode, array_type=array_type, wrappers=wrappers, **options)


def light_counters(mode="SameStep", array_type="torch", wrappers=(), task=None):
    """The same episodes from a SyncVectorEnv, whose conversion takes a quarter of the time."""
    source = mocks.counter_vector_env(task or mocks.CounterTask(), "Disabled")
    return wrap(source, autoreset_mode=mode, array_type=array_type, wrappers=wrappers)


def sync(make_row, num_envs, mode):
    rows = [functools.partial(make_row, row) for row in range(num_envs)]
    envs = gym.vector.SyncVectorEnv(rows, autoreset_mode=mode)
    # Gymnasium 1.2's own wrappers read the mode from a dict that other envs write to.
    envs.metadata = dict(envs.metadata)
    return envs


def cartpoles(mode, **keywords):
    return sync(lambda row: gym.make("CartPole-v1", **keywords), 3, mode)


def gpu_code_paths(enabled=True):
    """Runs, on the CPU, the code that the wrappers use for tensors on a GPU."""
    return mock.patch.object(transfer, "HOST_TYPES", () if enabled else ("cpu",))
