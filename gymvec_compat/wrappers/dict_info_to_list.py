"""Info as one dict for each row."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from gymvec_compat.arrays.info import is_mask_key
from gymvec_compat.arrays.trees import Tree, row_of
from gymvec_compat.wrappers._base import Wrapper
from gymvec_compat.wrappers._step import Step


class DictInfoToList(Wrapper):
    """Returns info as a list with one dict for each row. Put it last.

    A row's dict has the entries whose masks are true for it. An entry that is not per row, such
    as ``log``, is in every dict.
    """

    _uses_info = lists_info = True

    def _after_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        return obs, self._split(info, range(self.num_envs))

    def _after_step(self, step: Step) -> None:
        step.info = self._split(step.info, range(self.num_envs))

    def _split(self, info: Mapping[Any, Any], rows: Sequence[int]) -> list[dict[str, Any]]:
        """One dict for each of ``rows``."""
        dicts: dict[int, dict[str, Any]] = {row: {} for row in rows}
        for key, value in info.items():
            if is_mask_key(key, info):
                continue
            owners = rows
            if (mask := info.get(f"_{key}")) is not None:
                true_rows = np.flatnonzero(mask.cpu() if torch.is_tensor(mask) else mask)
                owners = [row for row in true_rows.tolist() if row in dicts]
            for row, each in zip(owners, self._values(key, value, owners), strict=True):
                dicts[row][key] = each
        return list(dicts.values())

    def _values(self, key: str, value: Any, rows: Sequence[int]) -> list[Any]:
        if key == "final_obs":
            return [row_of(value, row) for row in rows]
        if isinstance(value, Mapping):
            return [dict(value) for _ in rows] if key == "log" else self._split(value, rows)
        if isinstance(value, torch.Tensor | np.ndarray) and value.shape[:1] == (self.num_envs,):
            return [value[row] for row in rows]
        return [value] * len(rows)
