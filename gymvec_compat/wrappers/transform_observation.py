"""Observations through a function of the user's."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from gymvec_compat.arrays.spaces import Space, layout_mismatch
from gymvec_compat.arrays.transfer import as_tensors, to_numpy
from gymvec_compat.arrays.trees import Tree, copy_tree, holds_tensors, tree_map
from gymvec_compat.core.describe import Envs
from gymvec_compat.wrappers._declared import check_function, declared_space
from gymvec_compat.wrappers._observation import ObservationWrapper


class TransformObservation(ObservationWrapper):
    """Applies ``func`` to each batch of observations, and to ``final_obs`` as a full batch.

    Args:
        env: The vector env.
        func: Takes a batch in the env's array type. It must treat each row on its own.
        observation_space: The batched space of its results, if that differs from the env's.
        single_observation_space: The same for one row. Either of the two is enough.
    """

    def __init__(
        self,
        env: Envs,
        func: Callable[[Any], Any],
        observation_space: Space | None = None,
        single_observation_space: Space | None = None,
    ) -> None:
        super().__init__(env)
        check_function(func)
        self.func = func
        single = declared_space(
            "observation", observation_space, single_observation_space, self.num_envs
        )
        if single is not None:
            self._set_observation_space(single)

    def _transform(self, obs: Tree) -> Tree:
        result = self.func(obs if self._takes_tensors else tree_map(to_numpy, obs))
        self._gives_tensors = holds_tensors(result)
        # The function may return a buffer that its next call overwrites.
        return copy_tree(as_tensors(result))

    def _transform_first(self, obs: Tree, rows: torch.Tensor | None) -> Tree:
        result = self._transform(obs)
        if mismatch := layout_mismatch(self.single_observation_space, result, self.num_envs):
            warnings.warn(
                f"TransformObservation's results are not in its space: {mismatch}. Pass "
                "single_observation_space=.",
                stacklevel=2,
            )
        return result
