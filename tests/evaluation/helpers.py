"""Envs, policies and plain one-env loops that the evaluation tests share."""

import functools

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import SyncVectorEnv

from gymvec_compat import wrap, wrappers
from gymvec_compat.tasks.cartpole import CartpoleEnv
from gymvec_compat.testing import mocks
from tests.helpers import MODES


def _stacked(task, mode):
    layers = [wrappers.RecordEpisodeStatistics, wrappers.ClipAction, wrappers.DictInfoToList]
    return wrap(mocks.SameStepCounterEnv(task), autoreset_mode=mode, wrappers=layers)


_KINDS = {
    "torch": lambda task, mode: wrap(mocks.SameStepCounterEnv(task), autoreset_mode=mode),
    "numpy": lambda task, mode: wrap(
        mocks.DisabledCounterEnv(task), autoreset_mode=mode, array_type="numpy"
    ),
    "sync": mocks.counter_vector_env,
    "wrapped-sync": lambda task, mode: wrap(
        mocks.counter_vector_env(task, MODES[1]), autoreset_mode=mode
    ),
    "stacked": _stacked,
}

#: Each takes a ``CounterTask``.
COUNTER_ENVS = {
    f"{kind}-{mode.value}": functools.partial(make, mode=mode)
    for kind, make in _KINDS.items()
    for mode in MODES
} | {"bare": mocks.SameStepCounterEnv, "bare-disabled": mocks.DisabledCounterEnv}


def idle(obs):
    return np.zeros((len(obs), 1), np.float32)


def outcomes(report):
    return [(e.total_reward, e.length, e.terminated, e.truncated) for e in report.episodes]


def cartpoles(num_envs, mode=MODES[0], **options):
    env = CartpoleEnv(num_envs, "cpu", max_episode_length=60)
    return wrap(env, autoreset_mode=mode, obs_group="policy", **options)


def lean(obs):
    """Keeps the torch cart-pole up for a while, by a margin that depends on its start."""
    return torch.sign(obs[:, 2:3])


def sync_cartpoles(num_envs, mode=MODES[1]):
    return SyncVectorEnv([lambda: gym.make("CartPole-v1")] * num_envs, autoreset_mode=mode)


def push(obs):
    """The same for Gymnasium's, on a batch or on one observation."""
    return (np.asarray(obs)[..., 2] > 0).astype(np.int64)


def play_alone(env, policy, **reset):
    obs, _ = env.reset(**reset)
    total, length, flags = 0.0, 0, (False, False)
    while not any(flags):
        obs, reward, *flags, _ = env.step(policy(obs))
        total, length = total + reward, length + 1
    return total, length, *flags
