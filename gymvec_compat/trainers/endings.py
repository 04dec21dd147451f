"""What a trainer learns of an episode's last step: its info, and nothing that has diverged."""

import functools
import operator
from typing import Any

import torch
from torch.linalg import vector_norm

from gymvec_compat.arrays.info import Info, is_log, is_mask_key, is_per_row
from gymvec_compat.arrays.rows import per_row
from gymvec_compat.arrays.transfer import as_tensor, on_host
from gymvec_compat.arrays.trees import Tree, tree_leaves, tree_map

# Trainers mask a terminal value by a product, so a number whose square overflows is as bad as NaN.
_LARGEST = 1e18
#: Entries that the adapters work out themselves.
_OWN_KEYS = ("time_outs", "cut_short", "episode")


def replace_diverged(last: Tree, first: Tree) -> tuple[Tree, torch.Tensor]:
    """``last`` with the diverged rows taken from ``first``, and the mask of those rows.

    ``first`` is what the bare env shows: the same batch after the resets. An array that is not
    finite there either, such as a depth image, is no sign of divergence. No GPU is waited for.
    """
    if not may_have_diverged(last):
        leaf = next(tree_leaves(last))
        return last, leaf.new_zeros(len(leaf), dtype=torch.bool)
    masks = []

    def compare(old: Any, new: Any) -> None:
        if old is not None and old.is_floating_point():
            masks.append(_diverged(old, new))

    def replace(old: Any, new: Any) -> Any:
        return None if old is None else new.where(per_row(diverged, old), old)

    tree_map(compare, last, first)
    diverged = functools.reduce(operator.or_, masks)
    return tree_map(replace, last, first), diverged


def may_have_diverged(last: Tree) -> bool:
    """On the host, one quick look spares most steps the rest. On a GPU it would mean a wait."""
    leaves = (as_tensor(leaf) for leaf in tree_leaves(last) if leaf is not None)
    floats = (leaf for leaf in leaves if leaf.is_floating_point())
    return not all(on_host(each.device) and vector_norm(each) < _LARGEST for each in floats)


def bootstrap_values(values: torch.Tensor, time_outs: torch.Tensor) -> torch.Tensor:
    """The final observations' values at time-outs. Elsewhere, and for a diverged row, zero."""
    return values.where(time_outs & (values.abs() < _LARGEST), 0.0)


def _diverged(last: torch.Tensor, first: torch.Tensor) -> torch.Tensor:
    is_in_range = torch.stack([last, first]).abs_() < _LARGEST
    last_is, first_is = is_in_range.reshape(2, len(last), -1).all(dim=2)
    return first_is > last_is  # type: ignore[no-any-return]


def last_step_entries(info: Info) -> Info:
    """The per-row arrays of a Same-Step ``info``, with each ended row's from before its reset."""
    return _entries_before_reset(info, info.get("final_info", {}))


def _entries_before_reset(info: Info, final: Info) -> Info:
    entries: Info = {}
    for key, last in final.items():
        if is_mask_key(key, final) or key in _OWN_KEYS or f"_{key}" not in final:
            continue
        rows, first = final[f"_{key}"], info.get(key)
        if first is None:
            entries[key], entries[f"_{key}"] = last, rows
        elif isinstance(last, dict) and isinstance(first, dict):
            entries[key] = first | _entries_before_reset(first, last)
        elif isinstance(last, torch.Tensor) and isinstance(first, torch.Tensor):
            if (last.shape, last.dtype) == (first.shape, first.dtype):
                kept = rows > _diverged(last, first) if may_have_diverged(last) else rows
                entries[key] = last.where(per_row(kept, last), first)
        elif is_per_row(first, len(rows), or_list=True) and not isinstance(first, torch.Tensor):
            entries[key] = merged = first.copy()
            for row in rows.nonzero()[:, 0].tolist():
                merged[row] = last[row]
        if key in entries and f"_{key}" in info:
            entries[f"_{key}"] = info[f"_{key}"] | rows
    return entries


def task_log(info: Info) -> Info:
    """The task's log, from under either usual key."""
    logs = (info[key] for key in ("log", "episode") if key in info and is_log(key, info))
    return {name: value for log in logs if isinstance(log, dict) for name, value in log.items()}
