"""The wrappers compute on tensors. NumPy arrays are viewed as tensors, without a copy."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from gymvec_compat.core.rows import copy_rows
from gymvec_compat.core.transfer import from_numpy, to_numpy
from gymvec_compat.core.trees import Tree, copy_tree, tree_leaves, tree_map


def as_tensor(leaf: Any) -> torch.Tensor:
    """``leaf`` as a tensor, on the same memory where torch can use it."""
    if isinstance(leaf, torch.Tensor):
        return leaf
    array = np.asarray(leaf)
    if array.flags.carray and array.dtype.isnative:
        return torch.from_numpy(array)
    return from_numpy(array)


def as_tensors(tree: Tree) -> Tree:
    return tree_map(as_tensor, tree)


def holds_tensors(tree: Tree) -> bool:
    return isinstance(next(tree_leaves(tree), None), torch.Tensor)


def like(tensors: Tree, model: Tree) -> Tree:
    """``tensors`` in the array library of ``model``."""
    return tensors if holds_tensors(model) else tree_map(to_numpy, tensors)


def as_array(leaf: Any) -> Any:
    """A host tensor as an array on the same memory, outside any autograd graph."""
    return to_numpy(leaf.detach()) if isinstance(leaf, torch.Tensor) else leaf


def row_of(batch: Tree, index: int) -> Tree:
    return tree_map(lambda leaf: leaf[index], batch)


def on_host(device: torch.device) -> bool:
    """Whether values can be looked at for free. On a GPU that means waiting for it."""
    return device.type == "cpu"


def per_row(mask: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
    """``mask``, shaped to broadcast over the rows of ``batch``."""
    return mask.to(batch.device).view(-1, *[1] * (batch.ndim - 1))


def choose(mask: torch.Tensor, chosen: Tree, other: Tree) -> Tree:
    """New tensors with ``mask``'s rows from ``chosen``, and the rest from ``other``."""

    def where(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
        return torch.where(per_row(mask, old), new.detach(), old.detach())

    if not on_host(next(tree_leaves(other)).device):
        return tree_map(where, other, chosen)
    # On a CPU, copying a few rows by index is many times faster than torch.where.
    return copy_rows(copy_tree(other), mask.cpu().nonzero().squeeze(1), chosen)


def named_leaves(tree: Tree, name: str) -> Iterator[tuple[str, Any]]:
    """Each leaf, with the expression that reaches it from ``name``."""
    if isinstance(tree, Mapping | tuple | list):
        for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from named_leaves(child, f"{name}[{key!r}]")
    else:
        yield name, tree
