"""Recording what a stretch of code writes to a task's state, so that it can be taken back."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import compress
from typing import Any

import numpy as np
import torch

from gymvec_compat.state.containers import SavedCollections, SavedDicts
from gymvec_compat.state.discovery import EngineMemory, Scope, State
from gymvec_compat.state.hooks import TemporaryChange, do_nothing
from gymvec_compat.state.rng import process_generators
from gymvec_compat.state.tensors import (
    address_of,
    clone_all,
    is_writable,
    overwrite_all,
    untracked,
    versions_of,
)
from gymvec_compat.state.torch_modes import Operators, PythonCalls, Unwatched, written_by_operator


class Journal(TemporaryChange):
    """Enter it around the code, and :meth:`undo` then or later."""

    #: What the code could reach, as it began.
    state: State

    def __init__(self) -> None:
        #: The addresses of the task's tensors that the code wrote to, and of all that it used.
        self.writes: set[int] = set()
        self.reads: set[int] = set()
        #: Whether the code wrote in a way that only a view of all operators shows in time.
        self.needs_operators = False
        #: What the code did that cannot be taken back, as a predicate of "Observing this task".
        self.irreversible: str | None = None

    def generators(self, device: torch.device) -> Iterable[Any]:
        """All that the code can draw from. :meth:`undo` leaves them as they are."""
        return (*process_generators(device), *self.state.generators)

    @abstractmethod
    def undo(self) -> None:
        """Take back only what the code changed, so that later changes by others survive."""


class WatchingJournal(Journal):
    """Finds what any code writes within ``scope``.

    Containers and NumPy arrays do not tell when they are written to, so they are copied first.
    A tensor is copied just before its first write, and one that is only read costs nothing.

    Args:
        sees_operators: Also see writes that Python does not make, such as TorchScript's.
        notes_reads: Fill :attr:`reads`.
        saves_all: Also take back writes to tensors that ``scope`` does not lead to. The code's
            own results are among those, so it suits only code that returns nothing.
        before_engine_write: Called before torch writes to the engine's memory, which is not saved.
    """

    def __init__(
        self,
        scope: Scope,
        sees_operators: bool = False,
        notes_reads: bool = False,
        saves_all: bool = False,
        before_engine_write: Callable[[], None] = do_nothing,
    ) -> None:
        super().__init__()
        self._saves_all, self._before_engine_write = saves_all, before_engine_write
        with Unwatched():
            self.state = state = scope.find()
            self._versions = versions_of(state.tensors)
        self._engine = EngineMemory(scope)
        self._dicts = SavedDicts(state.dicts)
        self._collections = SavedCollections(state.collections)
        self._arrays = [(each, each.copy()) for each in state.arrays if each.flags.writeable]
        self._tensors: dict[Any, tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = {}
        self._modes: list[TemporaryChange] = [
            PythonCalls(self._save, self._note_read if notes_reads else None)
        ]
        if sees_operators:
            self._modes.append(Operators(self._before_operator))
        self._is_open = False

    def apply(self) -> None:
        with Unwatched():
            for tensor in self.state.exposed:
                self._save(tensor)
        self._is_open = True
        for mode in self._modes:
            mode.apply()

    def revert(self) -> None:
        for mode in reversed(self._modes):
            mode.revert()
        if self._is_open:
            self._is_open = False
            self._note_changes()

    def undo(self) -> None:
        self._dicts.undo()
        self._collections.undo()
        for live, before in self._arrays:
            np.copyto(live, before)
        for live, view, before in reversed(self._tensors.values()):
            if not live.is_set_to(view):  # resized, or given other memory
                live.data = view
            overwrite_all([view], [before])

    def changed_containers(self) -> bool:
        return any(self._dicts.changes()) or any(self._collections.changes())

    def changed_arrays(self) -> Iterator[Any]:
        """The NumPy arrays that it wrote to, and those and tensors that it bound or unbound."""
        yield from (live for live, _ in self._arrays)
        pairs = [(old.values(), new.values()) for _, old, new in self._dicts.changes()]
        for before, after in pairs + [(a.items, b.items) for a, b in self._collections.changes()]:
            both = {*map(id, before)} & {*map(id, after)}
            changed = (each for each in (*before, *after) if id(each) not in both)
            yield from (each for each in changed if isinstance(each, torch.Tensor | np.ndarray))

    @functools.cached_property
    def _own_memory(self) -> dict[int, torch.Tensor]:
        return {address_of(tensor): tensor for tensor in self.state.tensors}

    def _save(self, tensor: torch.Tensor) -> None:
        address = address_of(tensor)
        is_own = address in self._own_memory
        if not (address and (is_own or self._saves_all) and is_writable(tensor)):
            return
        if is_own:
            self.writes.add(address)
        place = (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
        if place in self._tensors:
            return
        if tensor in self._engine:
            self._before_engine_write()
        else:
            view = untracked(tensor)
            self._tensors[place] = (tensor, view, view.clone())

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
        self._arrays = [pair for pair in self._arrays if pair[0].tobytes() != pair[1].tobytes()]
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
                self.needs_operators = True
                self.irreversible = (
                    "has begun to write to a tensor from TorchScript, compiled code or another "
                    "thread (assigning the result in Python would do)"
                )


class DeclaredJournal(Journal):
    """For code that is known to write to ``state`` and to draw from its generators, at most."""

    def __init__(self, state: State) -> None:
        super().__init__()
        self.state, self._dicts = state, SavedDicts(state.dicts)
        self._copies, self._versions = clone_all(state.tensors), versions_of(state.tensors)
        self._written: list[bool] = []

    def generators(self, device: torch.device) -> Iterable[Any]:
        return self.state.generators

    def apply(self) -> None:
        """Nothing needs watching."""

    def revert(self) -> None:
        self._dicts.note_changes()
        versions = zip(self._versions, versions_of(self.state.tensors), strict=True)
        self._written = [old != new or old < 0 for old, new in versions]
        self.writes = set(map(address_of, compress(self.state.tensors, self._written)))

    def undo(self) -> None:
        self._dicts.undo()
        tensors, copies = self.state.tensors, self._copies
        overwrite_all([*compress(tensors, self._written)], [*compress(copies, self._written)])


class Gap:
    """Watches the task's code from now until :meth:`close`, or the end of the call."""

    def __init__(self, scope: Scope) -> None:
        self._journal = WatchingJournal(scope)
        self._journal.__enter__()
        self._changed: list[object] = []

    def close(self) -> bool:
        """Whether that code changed any of the task's tensors or arrays."""
        self._journal.__exit__()
        self._changed = list(self._journal.changed_arrays())
        return bool(self._changed or self._journal.writes or self._journal.needs_operators)

    def changed_attributes(self) -> bool:
        """Whether that code assigned anything, be it only a number."""
        return self._journal.changed_containers()

    def feeds(self, observing: Journal) -> bool:
        """Whether a pass that noted its reads used what was changed. NumPy's reads do not show."""
        if self._journal.needs_operators or any(isinstance(a, np.ndarray) for a in self._changed):
            return True
        changed = self._journal.writes.union(map(address_of, self._changed))  # type: ignore[arg-type]
        return not observing.reads.isdisjoint(changed - {0})
