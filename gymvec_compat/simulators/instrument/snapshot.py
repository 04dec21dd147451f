"""Undoing what one stretch of code did to a task's state."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from gymvec_compat.simulators.instrument.state import (
    StateScope,
    is_external,
    is_writable,
    version_of,
    write_mode,
)

#: Arrays up to this size are always copied.
_SMALL_BYTES = 256 * 1024
#: In this many first snapshots, large arrays are copied too, to learn which of them change.
_LEARNING_SNAPSHOTS = 32
#: In this many, contents are compared as well, to catch writes that torch does not count.
_COMPARED_SNAPSHOTS = 3
#: Anything larger for each row is a dataset, which is never copied on suspicion.
_MOST_BYTES_PER_ROW = 8 * 1024 * 1024

_ABSENT = object()


class Snapshots:
    """Takes snapshots of one scope, and learns which large arrays are worth copying.

    Args:
        engine_tensors: Tensors that the engine keeps in step with state of its own. Their
            memory is left alone even where the task holds a view of it.
    """

    def __init__(
        self, scope: StateScope, num_envs: int, engine_tensors: Iterable[torch.Tensor] = ()
    ) -> None:
        self.scope = scope
        self._most_bytes = _MOST_BYTES_PER_ROW * num_envs
        # The storages are kept so that their addresses cannot be reused.
        self._engine = {t.untyped_storage().data_ptr(): t.untyped_storage() for t in engine_tensors}
        self._changing: set[Any] = set()
        self._taken = 0

    def take(self) -> "Snapshot":
        self._taken += 1
        return Snapshot(self, compare=self._taken <= _COMPARED_SNAPSHOTS)

    def belongs_to_engine(self, tensor: torch.Tensor) -> bool:
        return bool(self._engine) and tensor.untyped_storage().data_ptr() in self._engine

    def should_copy_large(self, key: Any, array: Any) -> bool:
        is_learning = self._taken <= _LEARNING_SNAPSHOTS and array.nbytes <= self._most_bytes
        return is_learning or _signature(key, array) in self._changing

    def note_change(self, key: Any, array: Any) -> None:
        self._changing.add(_signature(key, array))


def _signature(key: Any, array: Any) -> Any:
    """What stays the same when a task replaces an array with a new one."""
    return key if isinstance(key, str) else None, array.shape, array.dtype


class Snapshot:
    """The state before a stretch of code. Call :meth:`seal` when that code has run.

    :meth:`undo` takes back only what that code changed, so later changes by others survive.
    """

    def __init__(self, source: Snapshots, compare: bool) -> None:
        state = source.scope.find()
        self.generators = state.generators
        #: What the code changed that cannot be taken back, if anything.
        self.irreversible: str | None = None
        self._source, self._compare = source, compare
        self._dicts = [(live, dict(live)) for live in state.dicts]
        self._collections = [(live, list(live)) for live in state.collections]
        self._arrays = [
            (key, live, live.copy())
            for _, key, live in state.arrays
            if live.flags.writeable
            and (live.nbytes <= _SMALL_BYTES or source.should_copy_large(key, live))
        ]
        self._tensors: list[tuple[Any, torch.Tensor, int, Any]] = []
        for key, live in {id(live): (key, live) for _, key, live in state.tensors}.values():
            if is_writable(live):
                version = version_of(live)
                copied = (
                    live.nbytes <= _SMALL_BYTES
                    or version < 0
                    or source.should_copy_large(key, live)
                )
                self._tensors.append((key, live, version, live.data.clone() if copied else None))
        self._dicts_after: list[dict[Any, Any]] = []
        self._changed_collections: list[tuple[Any, list[Any]]] = []
        self._changed_arrays: list[tuple[Any, Any]] = []
        self._versions_after: list[int] = []

    def seal(self) -> None:
        self._dicts_after = [dict(live) for live, _ in self._dicts]
        self._changed_collections = [
            (live, items) for live, items in self._collections if not _same_items(live, items)
        ]
        for key, array, copy in self._arrays:
            if array.tobytes() != copy.tobytes():
                self._changed_arrays.append((array, copy))
                self._source.note_change(key, array)
        self._versions_after = [
            # Inference tensors count no writes, so their contents have to tell.
            live._version if before >= 0 else before - (not torch.equal(live, saved))
            for _, live, before, saved in self._tensors
        ]
        for (key, live, before, saved), after in zip(
            self._tensors, self._versions_after, strict=True
        ):
            if before != after or (self._compare and _differs(live, saved)):
                self._note_tensor_change(key, live, saved)

    def undo(self) -> None:
        for (live, before), after in zip(self._dicts, self._dicts_after, strict=True):
            if len(before) != len(after) or not _same_items(before.values(), after.values()):
                _undo_bindings(live, before, after)
        for collection, items in self._changed_collections:
            collection.clear()
            (collection.update if isinstance(collection, set) else collection.extend)(items)
        for array, copy in self._changed_arrays:
            np.copyto(array, copy)
        for (_, tensor, old, saved), new in zip(self._tensors, self._versions_after, strict=True):
            if saved is None or self._source.belongs_to_engine(tensor):
                continue
            # Warp kernels and ``.data`` write without a trace, so an untouched tensor is put
            # back too, unless it is an engine's or somebody has written to it since.
            if old != new or (new >= 0 and tensor._version == new and not is_external(tensor)):
                with write_mode(tensor):
                    tensor.data.copy_(saved)

    def _note_tensor_change(self, key: Any, live: torch.Tensor, saved: torch.Tensor | None) -> None:
        if self._source.belongs_to_engine(live):
            return
        if isinstance(live, torch.nn.Parameter):
            self.irreversible = f"trains a network (its parameter {key!r} changed)"
        elif saved is None:
            self.irreversible = f"wrote to the large tensor {key!r}, which it had left alone so far"
        if live.nbytes > _SMALL_BYTES:
            self._source.note_change(key, live)


def _differs(live: torch.Tensor, saved: torch.Tensor | None) -> bool:
    if saved is None or is_external(live):
        return False
    if live.nbytes <= _SMALL_BYTES and not isinstance(live, torch.nn.Parameter):
        return False
    return not (torch.equal(live, saved) or bool(((live == saved) | (saved != saved)).all()))


def _same_items(first: Any, second: Any) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _undo_bindings(live: dict[Any, Any], before: dict[Any, Any], after: dict[Any, Any]) -> None:
    for key in before | after:
        old, new = before.get(key, _ABSENT), after.get(key, _ABSENT)
        if old is not new and live.get(key, _ABSENT) is new:
            if old is _ABSENT:
                del live[key]
            else:
                live[key] = old
