"""The two formats of ``info["final_obs"]``: a dense batch, and one object for each row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from gymvec_compat.arrays.rows import put_rows, take_rows
from gymvec_compat.arrays.transfer import as_tensor, as_tensors, from_numpy, to_numpy
from gymvec_compat.arrays.trees import Tree, copy_tree, tree_map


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


@dataclass(slots=True)
class FinalObs:
    """A batch like the observation. Rows outside ``mask`` equal the observation's."""

    batch: Tree
    mask: torch.Tensor


def read_final_obs(info: dict[str, Any], obs: Tree) -> FinalObs | None:
    """``obs`` is the observation that came with ``info``, as tensors."""
    if "final_obs" not in info:
        return None
    final_obs, mask = info["final_obs"], as_tensor(info["_final_obs"])
    if not is_object_array(final_obs):
        return FinalObs(as_tensors(final_obs), mask)
    ids = mask.nonzero().squeeze(1)
    rows = from_object_array(final_obs, ids, obs)
    return FinalObs(put_rows(copy_tree(obs), ids, rows), mask)


def format_final_obs(final: FinalObs, tensors: bool, dense: bool) -> Any:
    """A value for ``info["final_obs"]``."""
    if dense:
        return final.batch if tensors else tree_map(to_numpy, final.batch)
    ids = final.mask.nonzero().squeeze(1)
    rows = take_rows(final.batch, ids)
    return to_object_array(len(final.mask), ids, rows if tensors else tree_map(to_numpy, rows))
