"""Undoing what one stretch of code did to a task's state."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from gymvec_compat.simulators.instrument.generators import GeneratorStates, SomeGeneratorStates
from gymvec_compat.simulators.instrument.state import PerPlan, StateScope, same_items
from gymvec_compat.simulators.instrument.tensors import (
    clone_all,
    is_external,
    is_writable,
    overwrite_all,
    versions_of,
)
from gymvec_compat.simulators.instrument.walk import State

#: Arrays up to this size are always copied.
_SMALL_BYTES = 256 * 1024
#: In this many first snapshots, large arrays are copied too, to learn which of them change.
_LEARNING_SNAPSHOTS = 32
#: In this many, contents are compared as well, to catch writes that torch does not count.
_COMPARED_SNAPSHOTS = 3
#: Anything larger for each row is a dataset, which is never copied on suspicion.
_MOST_BYTES_PER_ROW = 8 * 1024 * 1024

_ABSENT = object()
_Dicts: TypeAlias = list[dict[Any, Any]]


class _Tensors(NamedTuple):
    """Those to copy, and the large ones that are only watched, each with its key."""

    copied: list[tuple[Any, torch.Tensor]]
    watched: list[tuple[Any, torch.Tensor]]
    #: How many are large, parameters or inference tensors, a change to which has to be noted.
    unusual: int


class Snapshots:
    """Takes snapshots of one scope, and learns which large arrays are worth copying.

    Args:
        engine_tensors: Tensors that the engine keeps in step with state of its own. Their
            memory is left alone even where the task holds a view of it.
    """

    def __init__(
        self, scope: StateScope, num_envs: int, engine_tensors: Iterable[torch.Tensor] = ()
    ) -> None:
        self.scope, self.num_envs = scope, num_envs
        self._most_bytes = _MOST_BYTES_PER_ROW * num_envs
        # The storages are kept so that their addresses cannot be reused.
        self._engine = {t.untyped_storage().data_ptr(): t.untyped_storage() for t in engine_tensors}
        self._changing: set[Any] = set()
        self._taken = 0
        self._planned_tensors = PerPlan(self._sort_tensors)

    def take(self) -> "Snapshot":
        self._taken += 1
        if self._taken == _LEARNING_SNAPSHOTS + 1:
            self._planned_tensors.forget()
        planned, loose = self.scope.find()
        tensors = self._planned_tensors(planned)
        if loose.tensors:
            tensors = _Tensors(*map(operator.add, tensors, self._sort_tensors(loose)))
        arrays = [
            (key, live, live.copy())
            for _, key, live in planned.arrays + loose.arrays
            if live.flags.writeable and self._should_copy(key, live)
        ]
        compare = self._taken <= _COMPARED_SNAPSHOTS
        return Snapshot(self, planned, loose, tensors, arrays, compare)

    def belongs_to_engine(self, tensor: torch.Tensor) -> bool:
        return bool(self._engine) and tensor.untyped_storage().data_ptr() in self._engine

    def note_change(self, key: Any, array: Any) -> None:
        if array.nbytes > _SMALL_BYTES and _signature(key, array) not in self._changing:
            self._changing.add(_signature(key, array))
            self._planned_tensors.forget()

    def _sort_tensors(self, state: State) -> _Tensors:
        copied: dict[int, tuple[Any, torch.Tensor]] = {}
        watched: dict[int, tuple[Any, torch.Tensor]] = {}
        unusual = 0
        for _, key, live in state.tensors:
            if not is_writable(live) or self.belongs_to_engine(live):
                continue
            is_copied = True
            if live.nbytes > _SMALL_BYTES or type(live) is not torch.Tensor or live.is_inference():
                unusual += 1
                is_copied = live.is_inference() or self._should_copy(key, live)
            (copied if is_copied else watched)[id(live)] = key, live
        return _Tensors([*copied.values()], [*watched.values()], unusual)

    def _should_copy(self, key: Any, array: Any) -> bool:
        size = array.nbytes
        if size <= _SMALL_BYTES or (
            self._taken <= _LEARNING_SNAPSHOTS and size <= self._most_bytes
        ):
            return True
        return _signature(key, array) in self._changing


def _signature(key: Any, array: Any) -> Any:
    """What stays the same when a task replaces an array with a new one."""
    return key if isinstance(key, str) else None, array.shape, array.dtype


class Undoable(ABC):
    """The state before a stretch of code."""

    #: The task's own random generators. Their states are not part of this.
    generators: Sequence[Any] = ()
    #: What the code changed that cannot be taken back, if anything.
    irreversible: str | None = None

    def generator_states(self, device: torch.device) -> SomeGeneratorStates:
        """The present states of all that the code can draw from."""
        return GeneratorStates(device, self.generators)

    @abstractmethod
    def seal(self) -> None:
        """Call when the code has run."""

    @abstractmethod
    def undo(self) -> None:
        """Take back only what the code changed, so that later changes by others survive."""


class Snapshot(Undoable):
    """All the state of a scope."""

    def __init__(
        self,
        source: Snapshots,
        planned: State,
        loose: State,
        tensors: _Tensors,
        arrays: list[tuple[Any, Any, Any]],
        compare: bool,
    ) -> None:
        self.generators = planned.generators + loose.generators
        self._source, self._compare = source, compare
        self._dicts = planned.dicts + loose.dicts
        self._dicts_before = self._dicts_after = list(map(dict.copy, self._dicts))
        self._collections = planned.collections + loose.collections
        self._items_before = self._items_after = list(map(list, self._collections))
        self._arrays, self._changed_arrays = arrays, arrays[:0]
        self._tensors = tensors
        self._live = [live for _, live in tensors.copied + tensors.watched]
        self._copies = clone_all(self._live[: len(tensors.copied)])
        self._versions_before = self._versions_after = versions_of(self._live)

    def seal(self) -> None:
        self._dicts_after = list(map(dict.copy, self._dicts))
        self._items_after = list(map(list, self._collections))
        for key, array, copy in self._arrays:
            if array.tobytes() != copy.tobytes():
                self._changed_arrays.append((key, array, copy))
                self._source.note_change(key, array)
        versions = self._versions_after = versions_of(self._live)
        if self._tensors.unusual and (
            versions != self._versions_before or self._compare or -1 in versions
        ):
            self._note_tensor_changes()

    def undo(self) -> None:
        undo_bindings(self._dicts, self._dicts_before, self._dicts_after)
        for live, items, now in zip(
            self._collections, self._items_before, self._items_after, strict=True
        ):
            if (items or now) and not same_items(items, now):
                live.clear()
                (live.update if isinstance(live, set) else live.extend)(items)
        for _, array, copy in self._changed_arrays:
            np.copyto(array, copy)
        if self._copies:
            self._undo_tensors()

    def _undo_tensors(self) -> None:
        # Warp kernels and ``.data`` write without a trace, so an untouched tensor is put back
        # too, unless it is an engine's or somebody has written to it since.
        copied = self._live[: len(self._copies)]
        is_due = [
            old != new or (new >= 0 and live._version == new and not is_external(live))
            for live, old, new in zip(
                copied, self._versions_before, self._versions_after, strict=False
            )
        ]
        overwrite_all([*compress(copied, is_due)], [*compress(self._copies, is_due)])

    def _note_tensor_changes(self) -> None:
        tensors, after = self._tensors, self._versions_after
        for index, (key, live) in enumerate(tensors.copied + tensors.watched):
            before = self._versions_before[index]
            saved = self._copies[index] if index < len(self._copies) else None
            # Inference tensors count no writes, so their contents have to tell.
            if before < 0 and saved is not None and not torch.equal(live, saved):
                after[index] -= 1
            if before == after[index] and not (self._compare and _differs(live, saved)):
                continue
            if isinstance(live, torch.nn.Parameter):
                self.irreversible = f"trains a network (its parameter {key!r} changed)"
            elif saved is None:
                self.irreversible = (
                    f"wrote to the large tensor {key!r}, which it had left alone so far"
                )
            self._source.note_change(key, live)


def _differs(live: torch.Tensor, saved: torch.Tensor | None) -> bool:
    if saved is None or is_external(live):
        return False
    if live.nbytes <= _SMALL_BYTES and not isinstance(live, torch.nn.Parameter):
        return False
    return not (torch.equal(live, saved) or bool(((live == saved) | (saved != saved)).all()))


def undo_bindings(dicts: _Dicts, copies_before: _Dicts, copies_after: _Dicts) -> None:
    """Take back what happened between the two copies, where nothing has replaced it since."""
    for live, before, after in zip(dicts, copies_before, copies_after, strict=True):
        if same_items(before, after):
            for key in compress(before, map(operator.is_not, before.values(), after.values())):
                if live.get(key, _ABSENT) is after[key]:
                    live[key] = before[key]
        else:
            _undo_keys(live, before, after)


def _undo_keys(live: dict[Any, Any], before: dict[Any, Any], after: dict[Any, Any]) -> None:
    """For a dict whose keys, or their order, changed too."""
    for key in after.keys() - before.keys():
        if live.get(key, _ABSENT) is after[key]:
            del live[key]
    for key, old in before.items():
        now = live.pop(key, _ABSENT)
        value = old if now is after.get(key, _ABSENT) else now
        if value is not _ABSENT:
            live[key] = value
