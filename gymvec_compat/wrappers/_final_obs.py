"""``info["final_obs"]`` as a batch of tensors, whichever format it has."""

from dataclasses import dataclass
from typing import Any

import torch

from gymvec_compat.core.final_obs import from_object_array, is_object_array, to_object_array
from gymvec_compat.core.info import Info
from gymvec_compat.core.rows import put_rows, take_rows
from gymvec_compat.core.transfer import to_numpy
from gymvec_compat.core.trees import Tree, copy_tree, tree_leaves, tree_map
from gymvec_compat.wrappers._arrays import as_tensor, as_tensors


@dataclass(slots=True)
class FinalObs:
    """A batch like the observation. Rows outside ``mask`` equal the observation's."""

    batch: Tree
    mask: torch.Tensor


def read_final_obs(info: Info, obs: Tree) -> FinalObs | None:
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
    rows = take_rows(final.batch, ids.to(next(tree_leaves(final.batch)).device))
    return to_object_array(len(final.mask), ids, rows if tensors else tree_map(to_numpy, rows))
