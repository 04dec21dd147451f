"""Undoing what one stretch of code did to a task's state."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from gymvec_compat.simulators.instrument.generators import GeneratorStates, SomeGeneratorStates
from gymvec_compat.simulators.instrument.saved import SavedCollections, SavedDicts, SavedTensors
from gymvec_compat.simulators.instrument.state import PerPlan, StateScope
from gymvec_compat.simulators.instrument.tensors import is_external, is_writable
from gymvec_compat.simulators.instrument.walk import Binding, State

#: Arrays up to this size are always copied.
_SMALL_BYTES = 256 * 1024
#: In this many first snapshots, large arrays are copied too, to learn which of them change.
_LEARNING_SNAPSHOTS = 32
#: In this many, contents are compared as well, to catch writes that torch does not count.
_COMPARED_SNAPSHOTS = 3
#: Anything larger for each row is a dataset, which is never copied on suspicion.
_MOST_BYTES_PER_ROW = 8 * 1024 * 1024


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
        return Snapshot(self, *self.scope.find())

    @property
    def compares_contents(self) -> bool:
        return self._taken <= _COMPARED_SNAPSHOTS

    def sort_tensors(self, planned: State, loose: State) -> _Tensors:
        tensors = self._planned_tensors(planned)
        if not loose.tensors:
            return tensors
        return _Tensors(*map(operator.add, tensors, self._sort_tensors(loose)))

    def copy_arrays(self, bindings: list[Binding]) -> list[tuple[Any, Any, Any]]:
        """Each NumPy array that is worth copying, between its key and its copy."""
        return [
            (key, live, live.copy())
            for _, key, live in bindings
            if live.flags.writeable and self._should_copy(key, live)
        ]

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

    def __init__(self, source: Snapshots, planned: State, loose: State) -> None:
        self.generators = planned.generators + loose.generators
        self._source, self._compares = source, source.compares_contents
        self._dicts = SavedDicts(planned.dicts + loose.dicts)
        self._collections = SavedCollections(planned.collections + loose.collections)
        self._arrays = source.copy_arrays(planned.arrays + loose.arrays)
        self._changed_arrays = self._arrays[:0]
        self._sorted = source.sort_tensors(planned, loose)
        self._tensors = SavedTensors([live for _, live in self._sorted.copied])
        self._watched_versions = [live._version for _, live in self._sorted.watched]

    def seal(self) -> None:
        self._dicts.seal()
        self._collections.seal()
        self._tensors.seal()
        for key, array, copy in self._arrays:
            if array.tobytes() != copy.tobytes():
                self._changed_arrays.append((key, array, copy))
                self._source.note_change(key, array)
        if self._sorted.unusual:
            self._note_tensor_changes()

    def undo(self) -> None:
        self._dicts.undo()
        self._collections.undo()
        for _, array, copy in self._changed_arrays:
            np.copyto(array, copy)
        # Warp kernels and ``.data`` write without a trace, so an untouched tensor is put back
        # too, unless it is an engine's or somebody has written to it since.
        saved = self._tensors
        versions = zip(saved.live, saved.versions_before, saved.versions_after, strict=True)
        saved.put_back(
            [
                old != new or (new >= 0 and live._version == new and not is_external(live))
                for live, old, new in versions
            ]
        )

    def _note_tensor_changes(self) -> None:
        for (key, live), version in zip(self._sorted.watched, self._watched_versions, strict=True):
            if live._version != version:
                self.irreversible = (
                    f"wrote to the large tensor {key!r}, which it had left alone so far"
                )
                self._note_change(key, live)
        saved = self._tensors
        before, after = saved.versions_before, saved.versions_after
        if before == after and not self._compares and -1 not in after:
            return
        for index, (key, live) in enumerate(self._sorted.copied):
            copy = saved.copies[index]
            # Inference tensors count no writes, so their contents have to tell.
            if before[index] < 0 and not torch.equal(live, copy):
                after[index] -= 1
            if before[index] != after[index] or (self._compares and _differs(live, copy)):
                self._note_change(key, live)

    def _note_change(self, key: Any, live: torch.Tensor) -> None:
        if isinstance(live, torch.nn.Parameter):
            self.irreversible = f"trains a network (its parameter {key!r} changed)"
        self._source.note_change(key, live)


def _differs(live: torch.Tensor, saved: torch.Tensor) -> bool:
    is_small = live.nbytes <= _SMALL_BYTES and not isinstance(live, torch.nn.Parameter)
    if is_small or is_external(live):
        return False
    return not (torch.equal(live, saved) or bool(((live == saved) | (saved != saved)).all()))
