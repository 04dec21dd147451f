"""Info in which every entry has a value for each row."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from gymvec_compat.arrays.info import Info, is_mask_key, is_per_row
from gymvec_compat.arrays.transfer import as_array
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.describe import Envs
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.wrappers.base import StepResult, Wrapper


class BroadcastInfo(Wrapper):
    """Repeats the entries that are about the whole batch, such as those of ``log``, for each row.

    Info then holds only NumPy arrays with one item for each row, as that of ``SyncVectorEnv``
    does. Code that applies Gymnasium's own ``DictInfoToList`` needs that. Put it last.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> envs = wrappers.BroadcastInfo(wrap(testing.SameStepCounterEnv(), array_type="numpy"))
        >>> _ = envs.reset(), envs.step([0, 0, 0])
        >>> envs.step([0, 0, 0])[4]["log"]["episode_return"].tolist()
        [2.0, 2.0, 2.0]
    """

    def __init__(self, env: Envs) -> None:
        super().__init__(env)
        if not self._is_numpy:
            raise UnsupportedError("BroadcastInfo gives NumPy arrays. Pass array_type='numpy'.")

    def _process_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        return obs, self._for_each_row(info)

    def _process_step(self, step: StepResult) -> StepResult:
        return replace(step, info=self._for_each_row(step.info))

    def _for_each_row(self, info: Mapping[Any, Any]) -> Info:
        entries = {k: v if k == "final_obs" else self._broadcast(v) for k, v in info.items()}
        # Gymnasium 1.2.0 needs a mask beside each entry.
        unmasked = (key for key in info if not is_mask_key(key, info) and f"_{key}" not in info)
        return entries | {f"_{key}": np.ones(self.num_envs, bool) for key in unmasked}

    def _broadcast(self, value: Any) -> Any:
        value = as_array(value)
        if isinstance(value, Mapping):
            return self._for_each_row(value)
        if is_per_row(value, self.num_envs):
            return value
        if isinstance(value, np.ndarray | np.number | np.bool_ | int | float):
            return np.repeat(np.asarray(value)[None], self.num_envs, axis=0)
        items = value if is_per_row(value, self.num_envs, True) else [value] * self.num_envs
        return np.fromiter(items, object, self.num_envs)
