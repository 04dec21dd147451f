"""The entries of info that ``RecordEpisodes`` stores beside each observation."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from gymvec_compat.arrays.info import Info, is_mask_key, is_per_row, parse_info_keys
from gymvec_compat.arrays.transfer import CPU, Transfer, as_array
from gymvec_compat.arrays.trees import tree_map
from gymvec_compat.core.options import suggestion
from gymvec_compat.wrappers.episode_buffer import Array, EpisodeBuffer

#: The keys that lead to an array in nested dicts.
Path: TypeAlias = tuple[str, ...]


class RecordedInfo:
    """Gives each array a column of ``buffer`` when it first shows."""

    def __init__(self, keys: Any, buffer: EpisodeBuffer) -> None:
        self._keys, self._buffer = parse_info_keys(keys), buffer
        self._columns: dict[Path, int] = {}
        self._unseen, self._known = set(self._keys), set[str]()
        self._download = Transfer(CPU)

    def put(self, ids: Array, info: Info) -> None:
        """Write what ``info`` has for the rows ``ids`` at their cursors, and blanks elsewhere."""
        if not self._keys:
            return
        buffer = self._buffer
        self._known.update(key for key in info if isinstance(key, str) and key[:1] != "_")
        found = {}
        for key in self._keys:
            for path, values, masks in self._arrays(
                info, (key,) if key in info else key.split("/")
            ):
                found[path] = values, masks
                self._unseen.discard(key)
        for index in self._columns.values():
            buffer.columns[index][buffer.cursors[ids]] = buffer.blank(index)
        for path, (values, masks) in tree_map(_on_host, self._download(found)).items():
            rows = ids[np.logical_and.reduce([mask[ids] for mask in masks])] if masks else ids
            if len(rows):
                self._write(path, rows, values)

    def nest(self, columns: list[Array]) -> dict[str, Any]:
        """One episode's entries, from all its ``columns``."""
        for key in sorted(self._unseen):
            raise ValueError(
                f"info_keys has {key!r}, but a whole episode has passed with no such info. Its "
                f"keys are {sorted(self._known)}.{suggestion(key, self._known)}"
            )
        nested: dict[str, Any] = {}
        for (*keys, last), index in self._columns.items():
            inner = nested
            for key in keys:
                inner = inner.setdefault(key, {})
            inner[last] = columns[index]
        return nested

    def _write(self, path: Path, rows: Array, values: Any) -> None:
        buffer, name = self._buffer, "/".join(path)
        is_objects = isinstance(values, list) or values.dtype == object
        try:
            part = np.array([values[row] for row in rows.tolist()]) if is_objects else values[rows]
        except ValueError:
            part = np.empty(0, object)
        if part.dtype.kind not in "biuf" and (part.dtype.kind != "U" or part.ndim > 1):
            raise ValueError(
                f"info[{name!r}] holds neither numbers of one shape nor a text for each row, so "
                "Minari cannot store it. Leave it out of info_keys."
            )
        dtype = np.dtype(object) if part.dtype.kind == "U" else part.dtype
        if path not in self._columns:
            self._columns[path] = buffer.add_column(part.shape[1:], dtype)
        index = self._columns[path]
        column = buffer.columns[index]
        if column.shape[1:] != part.shape[1:] or (column.dtype == object) != (dtype.kind == "O"):
            raise ValueError(f"info[{name!r}] has changed its shape or kind. Keep both the same.")
        # An env's reset may give the integer 0 where its steps give floats.
        column = buffer.columns[index] = column.astype(np.result_type(column, dtype), copy=False)
        column[buffer.cursors[rows]] = part

    def _arrays(
        self, info: Mapping[Any, Any], keys: Any, path: Path = (), masks: tuple[Any, ...] = ()
    ) -> Iterator[tuple[Path, Any, tuple[Any, ...]]]:
        """The arrays under ``keys``, each with the masks on the way to it."""
        for key in keys[:1] or [each for each in info if not is_mask_key(each, info)]:
            if key not in info:
                continue
            value, own_path = info[key], (*path, str(key))
            own_masks = (*masks, info[f"_{key}"]) if f"_{key}" in info else masks
            if isinstance(value, Mapping):
                yield from self._arrays(value, keys[1:], own_path, own_masks)
            elif not is_per_row(value, len(self._buffer.cursors), or_list=True):
                raise ValueError(
                    f"info[{'/'.join(own_path)!r}] is about the whole batch, so it says nothing of "
                    "one episode. Choose an entry with a value for each row."
                )
            elif len(keys) < 2:
                yield own_path, value, own_masks


def _on_host(leaf: Any) -> Any:
    return as_array(leaf) if hasattr(leaf, "device") else leaf
