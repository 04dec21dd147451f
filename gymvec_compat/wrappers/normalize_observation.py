"""Observations with a running mean of 0 and variance of 1."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.final_obs import FinalObs
from gymvec_compat.arrays.spaces import map_space
from gymvec_compat.arrays.trees import Tree, named_leaves, tree_map
from gymvec_compat.core.describe import Envs
from gymvec_compat.wrappers._moments import RunningMeanStd, working_dtype
from gymvec_compat.wrappers._normalizer import Normalizer, check_epsilon
from gymvec_compat.wrappers._observation import ObservationWrapper


class NormalizeObservation(Normalizer, ObservationWrapper):
    """Centres and scales every array of the observation, and returns float32.

    Each observation is counted once, final ones included, before it is normalised.

    Args:
        env: The vector env.
        epsilon: Added to the variance.
    """

    def __init__(self, env: Envs, epsilon: float = 1e-8) -> None:
        super().__init__(env)
        self.epsilon = check_epsilon(epsilon)
        space = env.single_observation_space
        #: ``mean``, ``var`` and ``count``; for a nested observation, a nest of them.
        self.obs_rms = self._new_statistics(space)
        self._set_observation_space(
            map_space(lambda leaf: spaces.Box(-np.inf, np.inf, leaf.shape, np.float32), space)
        )

    def _transform(self, obs: Tree) -> Tree:
        def normalize(batch: torch.Tensor, statistics: RunningMeanStd) -> torch.Tensor:
            dtype, (mean, var, _) = working_dtype(batch), statistics.on(batch.device)
            deviation = (var + self.epsilon).sqrt_().to(dtype)
            return (batch.detach().to(dtype) - mean.to(dtype)).div_(deviation).float()

        return tree_map(normalize, obs, self.obs_rms)

    def _transform_first(self, obs: Tree, rows: torch.Tensor | None) -> Tree:
        self._count(obs, rows)
        return self._transform(obs)

    def _transform_step(
        self, obs: Tree, final: FinalObs | None, restarted: torch.Tensor | None
    ) -> tuple[Tree, Tree]:
        # A filler row shows its episode's first observation, which no other call does.
        self._count(obs, None)
        if final is not None:
            self._count(final.batch, final.mask)
        return super()._transform_step(obs, final, restarted)

    def _count(self, obs: Tree, rows: torch.Tensor | None) -> None:
        if self.update_running_mean:
            tree_map(lambda batch, statistics: statistics.update(batch, rows), obs, self.obs_rms)

    def _statistics(self) -> dict[str, RunningMeanStd]:
        return dict(sorted(named_leaves(self.obs_rms, "obs")))

    def _new_statistics(self, space: Any) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: self._new_statistics(sub) for key, sub in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(map(self._new_statistics, space))
        return RunningMeanStd(space.shape, self._is_numpy)
