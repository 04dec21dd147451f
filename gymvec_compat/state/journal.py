"""Recording what a stretch of code writes to a task's state, so that it can be taken back."""

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Set
from itertools import compress
from typing import Any, TypeVar

import torch

from gymvec_compat.state.containers import SavedCollections, SavedDicts
from gymvec_compat.state.discovery import Binding, EngineMemory, Scope, State
from gymvec_compat.state.hooks import Hooks, TemporaryChange, do_nothing
from gymvec_compat.state.numpy_arrays import SavedArrays
from gymvec_compat.state.rng import GeneratorStates, process_generators
from gymvec_compat.state.tensors import (
    Snapshot,
    address_of,
    is_external,
    is_writable,
    may_have_changed,
    untracked,
    versions_of,
    write_mode,
)
from gymvec_compat.state.torch_modes import (
    Operators,
    PythonCalls,
    Unwatched,
    is_compiler_loaded,
    tensors_in,
    written_by_operator,
)
from gymvec_compat.state.warp_arrays import before_launches, torch_view

T = TypeVar("T")


class Journal(ABC):
    """:meth:`run` the code under it, and :meth:`undo` then or later."""

    #: What the code could reach, as it began.
    state: State
    #: The addresses of the task's tensors that the code wrote to, and of all that it used.
    writes: Set[int]
    reads: Set[int] = frozenset()
    #: Where in Python's code it called torch.
    call_sites: Set[tuple[Any, int]] = frozenset()
    #: Whether the code wrote in a way that only a view of all operators shows in time.
    needs_operators = False
    #: What the code did that cannot be taken back, as the rest of a sentence about it.
    irreversible: str | None = None

    @abstractmethod
    def generators(self, device: torch.device) -> Iterable[Any]:
        """All that the code can draw from. :meth:`undo` leaves them as they are."""

    @abstractmethod
    def run(self, code: Callable[[], T], device: torch.device) -> T: ...

    @abstractmethod
    def undo(self) -> None:
        """Take back only what the code changed, so that later changes by others survive."""


class DeclaredJournal(Journal):
    """For code that is known to write to ``state`` and to draw from its generators, at most."""

    def __init__(self, state: State) -> None:
        self.state, self._dicts = state, SavedDicts(state.dicts)
        self._tensors = Snapshot(state.tensors) if state.tensors else None
        self._versions = versions_of(state.tensors)
        self._written: list[bool] = []

    @property
    def writes(self) -> Set[int]:  # type: ignore[override]
        return set(map(address_of, compress(self.state.tensors, self._written)))

    def generators(self, device: torch.device) -> Iterable[Any]:
        return self.state.generators

    def run(self, code: Callable[[], T], device: torch.device) -> T:
        try:
            return code()
        finally:
            self._dicts.note_changes()
            if self._tensors is not None:
                self._written = list(map(may_have_changed, self.state.tensors, self._versions))

    def undo(self) -> None:
        self._dicts.undo()
        if self._tensors is not None:
            self._tensors.restore(self._written)


class WatchingJournal(Journal, TemporaryChange):
    """Finds what any code writes within ``scope``, and to any tensor that existed before it ran.

    Containers do not tell when they are written to, so they are copied first.
    A tensor is copied just before its first write, and one that is only read costs nothing.

    Args:
        sees_operators: Also see writes that Python does not make, such as TorchScript's.
        notes_reads: Fill :attr:`reads`.
        saves_all: Also take back what the simulator's own code writes outside ``scope``.
        is_repeatable: The code is given to :meth:`run`, and so can be run again.
        before_engine_write: Called before torch writes to the engine's memory, which is not saved.
    """

    def __init__(
        self,
        scope: Scope,
        sees_operators: bool = False,
        notes_reads: bool = False,
        saves_all: bool = False,
        is_repeatable: bool = True,
        before_engine_write: Callable[[], None] = do_nothing,
    ) -> None:
        self.writes: set[int] = set()
        self.reads: set[int] = set()
        self.call_sites: set[tuple[Any, int]] = set()
        self._saves_all, self._before_engine_write = saves_all, before_engine_write
        with Unwatched():
            self.state = state = scope.find()
            self._versions = versions_of(state.tensors)
        self._scope, self._engine, self._sees_operators = scope, EngineMemory(scope), sees_operators
        #: The addresses of the tensors that the code made itself.
        self._new_memory: set[int] = set()
        self._dicts = SavedDicts(state.dicts)
        self._collections = SavedCollections(state.collections)
        self._is_repeatable = is_repeatable
        rows = None if is_repeatable else scope.num_envs
        self._arrays = SavedArrays(state.arrays, scope.written_arrays, rows)
        self._tensors: dict[Any, tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = {}
        self._modes: list[TemporaryChange] = [
            self._arrays,
            PythonCalls(
                self._see_write, self._note_read if notes_reads else None, self._after_call
            ),
        ]
        if sees_operators:
            self._modes.append(Operators(self._before_operator, self._after_operator))
        self._is_open, self._launches = False, Hooks(())

    def generators(self, device: torch.device) -> Iterable[Any]:
        return (*process_generators(device), *self.state.generators)

    def run(self, code: Callable[[], T], device: torch.device) -> T:
        if self._arrays.has_locks:
            draws = GeneratorStates(self.generators(device))
            try:
                with self:
                    return code()
            except (ValueError, TypeError, BufferError):  # Perhaps from a write to a locked array.
                self.undo()
                draws.restore()
                self._arrays.copy_instead()
        with self:
            return code()

    def apply(self) -> None:
        with Unwatched():
            unseen = self._scope.written_unseen if self._is_repeatable else ()
            compiled = (each for each in self.state.tensors if address_of(each) in unseen)
            for tensor in (*self.state.exposed, *(compiled if unseen else ())):
                self._save(tensor)
        self._is_open = True
        self._launches = Hooks(before_launches(self._before_kernel))
        self._launches.apply()
        for mode in self._modes:
            mode.apply()

    def revert(self) -> None:
        for mode in reversed(self._modes):
            mode.revert()
        self._launches.revert()
        if self._is_open:
            self._is_open = False
            self._note_changes()

    def undo(self) -> None:
        self._dicts.undo()
        self._collections.undo()
        self._arrays.undo()
        for live, view, before in reversed(self._tensors.values()):
            if not live.is_set_to(view):  # resized, or given other memory
                live.data = view
            with write_mode([view])():
                view.copy_(before)

    def changes(self) -> Iterator[Binding]:
        """Each place that the code assigned or wrote to, with what it holds now."""
        arrays = set(map(id, self._arrays.changed))
        for container, key, value in self.state.bindings() if self.writes or arrays else ():
            if id(value) in arrays or (torch.is_tensor(value) and address_of(value) in self.writes):
                yield container, key, value
        for live, before, after in self._dicts.changes():
            yield from ((live, k, v) for k, v in after.items() if before.get(k) is not v)
        for _, items in self._collections.changes():
            yield items.live, None, items.items
        for live, view, _ in self._tensors.values():
            if address_of(view) not in self._own_memory:
                yield None, None, live

    @functools.cached_property
    def _own_memory(self) -> dict[int, torch.Tensor]:
        return {address_of(tensor): tensor for tensor in self.state.tensors}

    def _see_write(self, tensor: torch.Tensor) -> None:
        self._save(tensor)
        if self._sees_operators and is_compiler_loaded():
            # Compiled code runs eagerly here, and may hide this very write from the next journal.
            self._scope.written_unseen |= {address_of(tensor)} & self._own_memory.keys()
        elif self._scope.written_unseen:
            self._scope.written_unseen.discard(address_of(tensor))

    def _before_kernel(self, arrays: Iterable[Any]) -> None:
        """It may write to any of its arrays. One without rows, such as a map, is not copied."""
        if self._scope.is_simulator_running():
            return
        with Unwatched():
            per_row = (each for each in arrays if each.shape[0] == self._scope.num_envs)
            for view in tensors_in(*map(torch_view, per_row)):
                self._save(view)

    def _save(self, tensor: torch.Tensor) -> None:
        address = address_of(tensor)
        if not (address and is_writable(tensor) and self._is_state(tensor, address)):
            return
        self.writes.add(address)
        place = (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
        if place in self._tensors:
            return
        if tensor in self._engine:
            self._before_engine_write()
        else:
            view = untracked(tensor)
            self._tensors[place] = (tensor, view, view.clone())

    def _is_state(self, tensor: torch.Tensor, address: int) -> bool:
        """Outside the scope, that is a tensor in a closure, a class or a global."""
        if address in self._own_memory:
            return True
        if address in self._new_memory and not is_external(tensor):
            return False
        return self._saves_all or not self._scope.is_simulator_running()

    def _after_call(self, function: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        caller = sys._getframe(2)
        self.call_sites.add((caller.f_code, caller.f_lasti))
        if "out" not in kwargs:
            self._note_new_memory(result, args[0] if args else None)

    def _after_operator(self, arguments: dict[str, Any], result: Any) -> None:
        if "out" not in arguments:
            self._note_new_memory(result, arguments.get("self"))

    def _note_new_memory(self, result: Any, source: Any) -> None:
        """A result is new unless it views the call's first argument."""
        if isinstance(result, torch.Tensor):
            address = address_of(result)
            if not isinstance(source, torch.Tensor) or address != address_of(source):
                self._new_memory.add(address)
        elif type(result) is not torch.Size and isinstance(result, tuple | list):
            for each in result:
                self._note_new_memory(each, source)

    def _note_read(self, tensor: torch.Tensor) -> None:
        self.reads.add(address_of(tensor))

    def _before_operator(self, operator: Any, arguments: dict[str, Any]) -> None:
        announced = len(self.writes)
        for tensor in written_by_operator(operator, arguments):
            self._save(tensor)
        self.needs_operators |= len(self.writes) > announced
        for value in arguments.values():
            if isinstance(value, torch.Tensor):
                self._note_read(value)

    def _note_changes(self) -> None:
        self._dicts.note_changes()
        self._collections.note_changes()
        self._arrays.note_changes()
        if self._arrays.has_locks:
            self._arrays.unlock_views(v for *_, now in self._dicts.changes() for v in now.values())
        with Unwatched():
            # Assigning to ``data`` gives a tensor another address.
            self.writes.update(address_of(live) for live, _, _ in self._tensors.values())
            if self.writes:
                self._note_training()
            versions = versions_of(self.state.tensors)
            if versions != self._versions:
                self._note_unseen_writes(versions)

    def _note_training(self) -> None:
        for live, view, before in self._tensors.values():
            owner = self._own_memory.get(address_of(view), live)
            if isinstance(owner, torch.nn.Parameter) and not torch.equal(view, before):
                self.irreversible = "trains a network (one of its parameters changed)"

    def _note_unseen_writes(self, versions: list[int]) -> None:
        for tensor, old, new in zip(self.state.tensors, self._versions, versions, strict=True):
            is_unseen = old != new and address_of(tensor) not in self.writes
            if is_unseen and is_writable(tensor) and tensor.numel() and tensor not in self._engine:
                self.writes.add(address_of(tensor))
                self.needs_operators = True
                self.irreversible = (
                    "has begun to write to a tensor from TorchScript, compiled code or another "
                    "thread (assigning the result in Python would do)"
                )
