"""Some parts of a Dict or Tuple observation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.final_obs import is_object_array
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.describe import Envs
from gymvec_compat.core.options import suggestion
from gymvec_compat.wrappers._base import Wrapper
from gymvec_compat.wrappers._step import Step


class FilterObservation(Wrapper):
    """Keeps the keys of a Dict, or the indices of a Tuple, that ``filter_keys`` names."""

    _uses_info = True

    def __init__(self, env: Envs, filter_keys: Sequence[str | int]) -> None:
        super().__init__(env)
        space: Any = env.single_observation_space
        self.filter_keys = _check_keys(space, filter_keys)
        self._is_dict = isinstance(space, spaces.Dict)
        kept = self._filter(space)
        if not self._is_dict:
            self._set_observation_space(spaces.Tuple(kept))
        elif getattr(space, "sort_keys", True):
            self._set_observation_space(spaces.Dict(kept))
        else:
            self._set_observation_space(spaces.Dict(kept, sort_keys=False))

    def _after_step(self, step: Step) -> None:
        step.obs, step.info = self._after_reset(step.obs, step.info, None)

    def _after_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        if is_object_array(info.get("final_obs")):
            final_obs = info["final_obs"] = info["final_obs"].copy()
            mask = info["_final_obs"]
            for row in np.flatnonzero(mask.cpu() if torch.is_tensor(mask) else mask):
                final_obs[row] = self._filter(final_obs[row])
        elif "final_obs" in info:
            info["final_obs"] = self._filter(info["final_obs"])
        return self._filter(obs), info

    def _filter(self, whole: Any) -> Any:
        kept = {key: whole[key] for key in self.filter_keys}
        return kept if self._is_dict else tuple(kept.values())


def _check_keys(space: Any, keys: Any) -> list[Any]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        raise ValueError(
            f"FilterObservation needs a Dict or Tuple observation, not {space}. Leave it out."
        )
    known = list(space.keys() if isinstance(space, spaces.Dict) else range(len(space)))
    if isinstance(keys, str) or not isinstance(keys, Sequence):
        raise TypeError(f"filter_keys={keys!r} is not a list. Pass one such as {known[:1]}.")
    allowed = known if isinstance(space, spaces.Dict) else range(-len(known), len(known))
    for key in keys:
        if key not in allowed:
            raise ValueError(
                f"filter_keys has {key!r}, but the observation has {known}."
                f"{suggestion(key, map(str, known))} Pass some of those."
            )
    if not keys or len(set(keys)) < len(keys):
        raise ValueError(f"filter_keys={keys!r} must name one or more of {known}, each once.")
    return list(keys)
