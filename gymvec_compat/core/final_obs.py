"""Between a batch and ``final_obs`` as ``SyncVectorEnv`` gives it: one observation for each row."""

from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from gymvec_compat.core.transfer import from_numpy
from gymvec_compat.core.trees import Tree, tree_map


def is_object_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def split_rows(batch: Tree, count: int) -> list[Tree]:
    """One tree for each of the ``count`` rows of ``batch``, on the same memory."""
    if isinstance(batch, dict):
        rows = split_rows(tuple(batch.values()), count)
        return [dict(zip(batch, row, strict=True)) for row in rows]
    if isinstance(batch, tuple | list):
        columns = [split_rows(child, count) for child in batch]
        return list(zip(*columns, strict=True)) if columns else [()] * count
    return list(batch)


def to_object_array(num_envs: int, ids: torch.Tensor, rows: Tree) -> npt.NDArray[np.object_]:
    """``rows``, a batch of just the rows ``ids``, in their places. The others are ``None``."""
    objects = np.empty(num_envs, dtype=object)
    places = ids.tolist()
    for place, row in zip(places, split_rows(rows, len(places)), strict=True):
        objects[place] = row
    return objects


def from_object_array(objects: npt.NDArray[np.object_], ids: torch.Tensor, model: Tree) -> Tree:
    """A new batch of just the rows ``ids``, with the dtypes and devices of the batch ``model``."""
    return tree_map(_stack_like, model, *objects[ids.tolist()])


def _stack_like(batch: torch.Tensor, *rows: Any) -> torch.Tensor:
    are_tensors = rows and isinstance(rows[0], torch.Tensor)
    stacked = torch.stack(rows) if are_tensors else from_numpy(np.asarray(rows))
    return stacked.to(batch).reshape(len(rows), *batch.shape[1:])
