"""The actions of the runs, and the way to bring distant time-outs forward."""

import copy
from typing import Any

import numpy as np
import torch
from gymnasium.vector.utils import batch_space

from gymvec_compat.testing._checker.batches import (
    Array,
    Batch,
    flatten,
    like,
    opaque_paths,
    rebuild,
    unequal,
)

#: Time limits above this are brought forward, where the env shows its step counters.
_LONG_EPISODE = 32
#: The steps that rows are then left, in turn. 0 leaves a row its whole episode, to terminate.
_STEPS_LEFT = (6, 9, 6, 0)
_TRIES = 8


class Actions:
    """The same random actions for every run."""

    def __init__(self, envs: Any, seed: int, held: Array) -> None:
        self._space = batch_space(copy.deepcopy(envs.single_action_space), envs.num_envs)
        self._opaque = opaque_paths(envs.single_action_space)
        self._seed, self._held = seed, held
        self._model = self._space.sample()
        self._samples: dict[tuple[int, int], Batch] = {}
        self._first = self._sample(0, 0)

    def at(self, step: int, changed: Array | None = None, salt: int = 0) -> Batch:
        """The batch for ``step``, with other actions in the rows ``changed``."""
        batch = self._sample(step, salt)
        for path, array in batch.items():
            # Jitter seldom ends an episode, but a steady push does.
            array[self._held] = self._first[path][self._held]
            left = np.zeros_like(self._held) if changed is None else changed.copy()
            for attempt in range(1, _TRIES + 1):
                if left.any():
                    other = self._sample(step, -attempt)[path]
                    differs = unequal(array, other, 0).reshape(len(array), -1).any(1)
                    array[left] = other[left]
                    left &= ~differs
        return batch

    def for_env(self, batch: Batch, model: Any) -> Any:
        """``batch`` as the env takes it: as tensors if ``model``, one of its outputs, is one."""

        def convert(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: convert(each) for key, each in value.items()}
            if type(value) is tuple:
                return tuple(map(convert, value))
            return like(model, value) if isinstance(value, np.ndarray) else value

        return convert(rebuild(self._model, batch))

    def _sample(self, step: int, salt: int) -> Batch:
        if (step, salt) not in self._samples:
            entropy = np.random.SeedSequence([self._seed, step, salt % 2**32])
            self._space.seed(int(entropy.generate_state(1)[0]))
            self._samples[step, salt] = flatten(self._space.sample(), self._opaque)
        return copy.deepcopy(self._samples[step, salt])


def steps_left(base: Any) -> Array:
    """For each row, the steps to leave a new episode; 0 where it is left alone."""
    limit, counters = (getattr(base, n, None) for n in ("max_episode_length", "episode_length_buf"))
    own_limit = getattr(base, "max_episode_steps", None) or np.inf
    is_long = isinstance(limit, int) and min(limit, own_limit) > _LONG_EPISODE
    if not (is_long and isinstance(counters, torch.Tensor | np.ndarray)):
        return np.zeros(base.num_envs, dtype=int)
    return np.resize(_STEPS_LEFT, base.num_envs)


def hasten(task: Any, left: Array) -> None:
    """Set the counters of the rows where ``left`` is not 0."""
    counters, rows = task.episode_length_buf, np.flatnonzero(left)
    with torch.inference_mode(isinstance(counters, torch.Tensor) and counters.is_inference()):
        for steps in np.unique(left[rows]).tolist():
            counters[like(counters, rows[left[rows] == steps])] = task.max_episode_length - steps
