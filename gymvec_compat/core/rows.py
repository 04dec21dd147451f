"""A selection of rows, and reading and writing those rows of a tree of tensors."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from gymvec_compat.core.trees import Tree, tree_map

# torch cannot index its wider unsigned types, but the signed ones have the same bits.
_INDEXABLE = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_ROWS_NAMED = 10


@dataclass(frozen=True, slots=True)
class Rows:
    """At least one row, as a mask and as indices, so that neither is computed twice."""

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

    @property
    def is_partial(self) -> bool:
        return self.ids.shape != self.mask.shape

    def __str__(self) -> str:
        more = len(self.ids) - _ROWS_NAMED
        return f"{self.ids[:_ROWS_NAMED].tolist()}" + (f" and {more} more" if more > 0 else "")


def take_rows(tree: Tree, ids: torch.Tensor) -> Tree:
    """Copies of the rows ``ids`` of each leaf."""

    def take(leaf: torch.Tensor) -> torch.Tensor:
        if leaf.dtype in _INDEXABLE:
            return leaf.view(_INDEXABLE[leaf.dtype]).index_select(0, ids).view(leaf.dtype)
        return (leaf.detach() if leaf.requires_grad else leaf).index_select(0, ids)

    return tree_map(take, tree)


def put_rows(tree: Tree, ids: torch.Tensor, values: Tree) -> Tree:
    """Write ``values``, as :func:`take_rows` gives them, into ``tree``, and return it."""

    def put(leaf: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        if leaf.dtype in _INDEXABLE:
            bits = _INDEXABLE[leaf.dtype]
            leaf.view(bits).index_copy_(0, ids, rows.view(bits))
            return leaf
        return leaf.index_copy_(0, ids, rows if rows.dtype == leaf.dtype else rows.to(leaf.dtype))

    return tree_map(put, tree, values)


def copy_rows(tree: Tree, ids: torch.Tensor, source: Tree) -> Tree:
    """Overwrite the rows ``ids`` of ``tree`` with the same rows of ``source``, and return it."""
    return put_rows(tree, ids, take_rows(source, ids))
