"""Each row's observation as one vector."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.transfer import from_numpy
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.describe import Envs
from gymvec_compat.wrappers._observation import ObservationWrapper


class FlattenObservation(ObservationWrapper):
    """Flattens each row as ``gymnasium.spaces.flatten`` does, with discrete parts one-hot."""

    _is_pure = True

    def __init__(self, env: Envs) -> None:
        super().__init__(env)
        flat = spaces.flatten_space(env.single_observation_space)
        self._set_observation_space(flat)
        self._dtype = from_numpy(np.zeros((), flat.dtype)).dtype
        self._parts = _plan(env.single_observation_space)

    def _transform(self, obs: Tree) -> Tree:
        parts = [part.to(self._dtype) for part in self._parts(obs)]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


def _plan(space: Any) -> Callable[[Tree], list[torch.Tensor]]:
    """A function from a batch to its parts of shape ``(N, size)``, in the order of ``space``."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        plans = [(key, _plan(child)) for key, child in children]
        return lambda batch: [part for key, plan in plans for part in plan(batch[key])]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return _OneHot(space)
    return lambda batch: [batch.reshape(len(batch), -1)]


class _OneHot:
    def __init__(self, space: Any) -> None:
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        sizes, starts = sizes.astype(np.int64), np.ravel(space.start).astype(np.int64)
        self._width = int(sizes.sum())
        self._offsets = from_numpy(sizes.cumsum() - sizes - starts)

    def __call__(self, batch: torch.Tensor) -> list[torch.Tensor]:
        self._offsets = self._offsets.to(batch.device)
        columns = batch.reshape(len(batch), -1).long() + self._offsets
        hot = batch.new_zeros(len(batch), self._width, dtype=torch.uint8)
        return [hot.scatter_(1, columns, 1)]
