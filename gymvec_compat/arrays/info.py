"""Info dicts: per-row entries, their ``_key`` masks, and the batch-level ``log``."""

import copy
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from gymvec_compat.arrays.final_obs import is_object_array
from gymvec_compat.arrays.rows import copy_rows
from gymvec_compat.arrays.transfer import from_numpy
from gymvec_compat.arrays.trees import copy_tensor, row_of, tree_map

Info: TypeAlias = dict[str, Any]

FINAL_KEYS = frozenset({"final_obs", "_final_obs", "final_info", "_final_info"})


def copy_info(info: Mapping[str, Any], device: torch.device) -> Info:
    """A copy that shares no array with ``info``, with numeric arrays as tensors."""
    return {key: copy_value(value, device) for key, value in info.items()}


def copy_value(value: Any, device: torch.device) -> Any:
    """One entry of an info, as :func:`copy_info` copies it."""
    if isinstance(value, torch.Tensor):
        return copy_tensor(value) if value.device == device else value.detach().to(device)
    if isinstance(value, np.ndarray):
        return from_numpy(value).to(device) if value.dtype.kind in "biuf" else value.copy()
    if isinstance(value, Mapping | tuple | list):
        return tree_map(lambda leaf: copy_value(leaf, device), value)
    return copy.copy(value) if isinstance(value, set | bytearray) else value


def parse_info_keys(given: Any) -> list[str]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    keys = list(given) if is_list else [given]
    if not all(isinstance(key, str) for key in keys):
        raise TypeError(f"info_keys={given!r} is not a list of strings, such as ['cost'].")
    return keys


def is_mask_key(key: Any, info: Mapping[str, Any]) -> bool:
    """Whether ``info[key]`` says which rows have another entry."""
    return isinstance(key, str) and key.startswith("_") and key[1:] in info


def is_log(key: Any, info: Mapping[Any, Any]) -> bool:
    """Tasks in the style of legged_gym call their log "episode". With a mask, it is statistics."""
    if key == "episode":
        return "_episode" not in info and isinstance(info[key], Mapping)
    return bool(key == "log")


def log_entries(info: Info) -> Info:
    return {key: value for key, value in info.items() if is_log(key, info)}


def with_logs(info: Info, logs: Info) -> Info:
    """``info`` with ``logs`` in place of its own."""
    return {key: value for key, value in info.items() if not is_log(key, info)} | logs


def episode_entries(info: Info) -> Info:
    """Episode statistics, which stay at the top of info when their rows are reset."""
    return {key: info[key] for key in ("episode", "_episode")} if "_episode" in info else {}


def without_finals(info: Mapping[Any, Any]) -> Info:
    return {key: value for key, value in info.items() if key not in FINAL_KEYS}


def last_step_info(info: Info, reset_keys: Container[Any]) -> Info:
    """A Same-Step info as it speaks of the rows that ended. A reset writes ``reset_keys``."""
    if not isinstance(info.get("final_info"), Mapping):
        return without_finals(info)
    # What wrappers add stays at the top. What a reset writes there belongs to the next episode.
    kept = {key: value for key, value in info.items() if key not in reset_keys}
    return without_finals(kept) | dict(info["final_info"])


def select_rows(info: Info, mask: torch.Tensor) -> Info:
    """Copies of the per-row entries that ``mask``'s rows have, each with its ``_key`` mask."""
    selected: Info = {}
    for key, value, own_mask in _entries(info):
        if key == "log" or not (isinstance(value, dict) or is_per_row(value, len(mask), True)):
            continue
        rows = mask.clone() if own_mask is None else own_mask & mask
        if own_mask is not None and not rows.any():
            continue
        if isinstance(value, dict):
            nested = select_rows(value, rows)
            if nested or own_mask is not None:
                selected |= {key: nested, f"_{key}": rows}
        else:
            selected |= {key: _where(rows, value, None), f"_{key}": rows}
    return selected


def merge_rows(info: Info, reset_info: Info, mask: torch.Tensor) -> Info:
    """One info that speaks of ``mask``'s rows as ``reset_info`` does, and of others as ``info``."""
    if not info and not reset_info:
        return {}
    merged: Info = {}
    old = {key: (value, rows) for key, value, rows in _entries(info)}
    new = {key: (value, rows) for key, value, rows in _entries(reset_info)}
    for key in old | new:
        old_value, old_rows = old.get(key, (None, None))
        new_value, new_rows = new.get(key, (None, None))
        if old_rows is None and new_rows is None:
            merged[key] = _merge_unmasked(key, old_value, new_value, mask)
            continue
        kept = select_rows({key: old_value, f"_{key}": old_rows}, ~mask)
        added = select_rows({key: new_value, f"_{key}": new_rows}, mask)
        if kept and added:
            merged[key] = _merge_unmasked(key, kept[key], added[key], mask)
            merged[f"_{key}"] = kept[f"_{key}"] | added[f"_{key}"]
        else:
            merged |= kept or added
    return merged


def split_rows(
    info: Mapping[Any, Any],
    num_envs: int,
    rows: Sequence[int] | None = None,
    *,
    keep_shared: bool = True,
    split_lists: bool = False,
) -> list[Info]:
    """One new dict for each of ``rows``, with the entries whose masks are true for that row.

    Arrays are not copied or moved. Reading a mask that is on a GPU waits for it.

    Args:
        info: Of the whole batch, with tensors or NumPy arrays.
        num_envs: The number of rows in the batch.
        rows: By default, all.
        keep_shared: Whether every dict gets the entries that are not per row, such as ``log``.
        split_lists: Whether a list of ``num_envs`` items counts as per row, as such an array does.

    Example:
        >>> info = {"cost": np.array(["low", ""], object), "_cost": np.array([True, False])}
        >>> split_rows(info | {"log": {"mean": 1}}, 2)
        [{'cost': 'low', 'log': {'mean': 1}}, {'log': {'mean': 1}}]
    """
    rows = range(num_envs) if rows is None else rows
    dicts: dict[int, Info] = {row: {} for row in rows}
    for key, value, mask in _entries(info):
        owners = rows
        if mask is not None:
            true_rows = np.flatnonzero(mask.cpu() if isinstance(mask, torch.Tensor) else mask)
            owners = [row for row in true_rows.tolist() if row in dicts]
        if key == "final_obs":
            values = [row_of(value, row) for row in owners]
        elif isinstance(value, Mapping) and key != "log":
            values = split_rows(
                value, num_envs, owners, keep_shared=keep_shared, split_lists=split_lists
            )
        elif is_per_row(value, num_envs, split_lists):
            values = [value[row] for row in owners]
        elif keep_shared:
            values = [dict(value) if isinstance(value, Mapping) else value for _ in owners]
        else:
            continue
        for row, each in zip(owners, values, strict=True):
            dicts[row][key] = each
    return list(dicts.values())


def is_per_row(value: Any, num_envs: int, or_list: bool = False) -> bool:
    """Whether ``value`` is an array with one item for each row.

    A tuple of text counts as a list. Any other tuple is one value, such as a range or a shape.
    """
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.shape[:1] == (num_envs,)
    if not (or_list and isinstance(value, list | tuple) and len(value) == num_envs):
        return False
    return isinstance(value, list) or all(isinstance(each, str | bytes | None) for each in value)


def _merge_unmasked(key: str, old: Any, new: Any, mask: torch.Tensor) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | new if key == "log" else merge_rows(old, new, mask)
    if is_per_row(old, len(mask), True) and is_per_row(new, len(mask), True):
        merged = _where(mask, new, old)
        return merged.tolist() if {type(old), type(new)} & {list, tuple} else merged
    return old if new is None else new


def _entries(info: Mapping[Any, Any]) -> Iterator[tuple[str, Any, torch.Tensor | None]]:
    """Each key, its value and its mask. The masks are not entries themselves."""
    for key, value in info.items():
        if not is_mask_key(key, info):
            yield key, value, info.get(f"_{key}")


def _where(mask: torch.Tensor, chosen: Any, other: Any) -> Any:
    """``chosen`` in ``mask``'s rows. Elsewhere ``other``, or blanks if that is ``None``."""
    if isinstance(chosen, torch.Tensor):
        other = torch.zeros_like(chosen) if other is None else other
        if isinstance(other, torch.Tensor) and other.shape == chosen.shape:
            if chosen.dtype == other.dtype and not chosen.is_cuda:
                return copy_rows(other.clone(), mask.nonzero().squeeze(1), chosen)
            return torch.where(mask.view(-1, *[1] * (chosen.ndim - 1)), chosen, other)
    merged = np.full(len(mask), None, dtype=object)
    is_chosen = mask.cpu().numpy()
    for source, rows in ((chosen, is_chosen), (other, ~is_chosen)):
        if is_object_array(source) and source.ndim == 1:
            merged[rows] = source[rows]
        elif source is not None:
            for row in rows.nonzero()[0].tolist():
                merged[row] = source[row]
    return merged
