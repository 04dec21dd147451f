"""A selection of rows, and reading and writing those rows of a tree of tensors."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from gymvec_compat.arrays.transfer import on_host
from gymvec_compat.arrays.trees import Tree, copy_tree, tree_leaves, tree_map

# torch cannot index its wider unsigned types, but the signed ones have the same bits.
_INDEXABLE = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_ROWS_NAMED = 10


@dataclass(frozen=True, slots=True)
class Rows:
    """At least one row, as a mask and as indices, so that neither is computed twice.

    Example:
        >>> import torch
        >>> Rows.where(torch.tensor([False, True, True])).ids
        tensor([1, 2])
    """

    mask: torch.Tensor
    ids: torch.Tensor

    @staticmethod
    def where(mask: torch.Tensor) -> Rows | None:
        """The true rows of ``mask``, if any. On a GPU this synchronises."""
        ids = mask.nonzero().squeeze(1)
        return Rows(mask, ids) if ids.shape[0] else None

    @staticmethod
    def all(num_envs: int, device: torch.device) -> Rows:
        mask = torch.ones(num_envs, dtype=torch.bool, device=device)
        return Rows(mask, torch.arange(num_envs, device=device))

    @staticmethod
    def of(ids: torch.Tensor, num_envs: int) -> Rows:
        mask = torch.zeros(num_envs, dtype=torch.bool, device=ids.device)
        return Rows(mask.index_fill_(0, ids, True), ids)

    def others(self) -> Rows | None:
        """All the other rows. Their number is known, so this needs no synchronisation."""
        if not self.is_partial:
            return None
        others = len(self.mask) - len(self.ids)
        return Rows(~self.mask, self.mask.to(torch.uint8).argsort(stable=True)[:others])

    @property
    def is_partial(self) -> bool:
        return self.ids.shape != self.mask.shape

    def __str__(self) -> str:
        more = len(self.ids) - _ROWS_NAMED
        return f"{self.ids[:_ROWS_NAMED].tolist()}" + (f" and {more} more" if more > 0 else "")


def take_tensor_rows(tensor: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """A task on a GPU may keep some arrays on the host, so ``ids`` go where ``tensor`` is."""
    ids = ids if ids.device == tensor.device else ids.to(tensor.device)
    if tensor.dtype in _INDEXABLE:
        return tensor.view(_INDEXABLE[tensor.dtype]).index_select(0, ids).view(tensor.dtype)
    return (tensor.detach() if tensor.requires_grad else tensor).index_select(0, ids)


def put_tensor_rows(tensor: torch.Tensor, ids: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    ids = ids if ids.device == tensor.device else ids.to(tensor.device)
    if tensor.dtype in _INDEXABLE:
        bits = _INDEXABLE[tensor.dtype]
        tensor.view(bits).index_copy_(0, ids, rows.view(bits))
        return tensor
    return tensor.index_copy_(0, ids, rows if rows.dtype == tensor.dtype else rows.to(tensor.dtype))


def take_rows(tree: Tree, ids: torch.Tensor) -> Tree:
    """Copies of the rows ``ids`` of each leaf."""
    return tree_map(lambda leaf: take_tensor_rows(leaf, ids), tree)


def put_rows(tree: Tree, ids: torch.Tensor, values: Tree) -> Tree:
    """Write ``values``, as :func:`take_rows` gives them, into ``tree``, and return it."""
    return tree_map(lambda leaf, rows: put_tensor_rows(leaf, ids, rows), tree, values)


def copy_rows(tree: Tree, ids: torch.Tensor, source: Tree) -> Tree:
    """Overwrite the rows ``ids`` of ``tree`` with the same rows of ``source``, and return it."""
    return put_rows(tree, ids, take_rows(source, ids))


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
