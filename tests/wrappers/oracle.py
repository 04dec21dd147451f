"""What stacks of wrappers should give, from Gymnasium's single-env wrappers and plain NumPy."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gymvec_compat import wrappers
from gymvec_compat.arrays.trees import tree_leaves, tree_map
from tests.helpers import NEXT_STEP, SAME_STEP, rows_of


def _is_float_box(space):
    return isinstance(space, spaces.Box) and space.dtype.kind == "f"


def _double(values):
    return values * 2


def _negate(values):
    return -values


def _add_three(values):
    return values + 3


def _first_key(space):
    return [next(iter(space.keys()))] if isinstance(space, spaces.Dict) else [len(space) - 1]


def row_wrapper_choices(env):
    """``(name, keywords)`` for each wrapper that fits the single env ``env``."""
    obs, actions = env.observation_space, env.action_space
    yield "TimeLimit", {"max_episode_steps": 1}
    yield "TimeLimit", {"max_episode_steps": 2}
    yield "TimeLimit", {"max_episode_steps": 3}
    yield "FlattenObservation", {}
    yield "FrameStackObservation", {"stack_size": 2}
    yield "FrameStackObservation", {"stack_size": 3, "padding_type": "zero"}
    yield "ClipReward", {"min_reward": 1.5, "max_reward": 3.0}
    yield "TransformReward", {"func": _add_three}
    yield "CheckFinite", {}
    if not env.has_wrapper_attr("return_queue"):
        yield "RecordEpisodeStatistics", {}
    if isinstance(obs, spaces.Dict | spaces.Tuple):
        yield "FilterObservation", {"filter_keys": _first_key(obs)}
    if _is_float_box(obs) and not obs.bounded_above.any():
        yield "TransformObservation", {"func": _double, "observation_space": None}
    if _is_float_box(actions):
        yield "ClipAction", {}
        yield "TransformAction", {"func": _negate, "action_space": None}
        if actions.is_bounded():
            yield "RescaleAction", {"min_action": -3.0, "max_action": 1.0}


def wrap_row(env, stack):
    for name, keywords in stack:
        env = env if name == "CheckFinite" else getattr(gym.wrappers, name)(env, **keywords)
    return env


def wrap_batch(envs, stack):
    for name, keywords in stack:
        envs = getattr(wrappers, name)(envs, **keywords)
    return envs


def pooled_moments(samples):
    """Mean and variance of all the samples and of Gymnasium's prior, in one pass over the lot."""
    samples, prior = np.array(samples, dtype=np.float64), 1e-4
    count = len(samples) + prior
    mean = samples.sum(0) / count
    return mean, (np.square(samples - mean).sum(0) + prior * (1 + mean**2)) / count


class ObservationLog:
    """Normalises by every row's observation that it has been shown."""

    def __init__(self):
        self.seen = []

    def normalize(self, row):
        def leaf(value, *history):
            mean, var = pooled_moments(history)
            return (value - mean) / np.sqrt(var + 1e-2)

        return tree_map(leaf, row, *self.seen)


class ReturnLog:
    """Scales rewards by every discounted sum so far, one row at a time."""

    def __init__(self, num_envs, mode):
        self.sums, self.mode, self.seen = [0.0] * num_envs, mode, []

    def scale(self, rewards, terminated, truncated, ended_before):
        for row, reward in enumerate(rewards):
            if self.mode is NEXT_STEP and ended_before[row]:
                continue
            self.sums[row] = reward + (0 if terminated[row] else 0.9 * self.sums[row])
            self.seen.append(self.sums[row])
            if self.mode is SAME_STEP and (terminated[row] or truncated[row]):
                self.sums[row] = 0.0
        return rewards / np.sqrt(pooled_moments(self.seen)[1] + 1e-2)


def split(batch):
    return [rows_of(batch, row) for row in range(len(next(tree_leaves(batch))))]
