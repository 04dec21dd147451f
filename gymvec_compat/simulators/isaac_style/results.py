"""What a ``step`` that resets returns beside its observation, as it stood before the reset."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.trees import copy_tensor
from gymvec_compat.state.containers import look_up
from gymvec_compat.state.discovery import Scope
from gymvec_compat.state.extras import Path, entries, is_unchanged, marks, nested
from gymvec_compat.state.tensors import address_of, version_of
from gymvec_compat.state.torch_modes import PythonCalls


class ResultBuffers:
    """Some resets clear the very buffers that ``step`` is about to return."""

    def __init__(self, scope: Scope, num_envs: int) -> None:
        self._scope, self._num_envs = scope, num_envs
        #: Where the task keeps them, once a step has shown it.
        self._places: list[tuple[Any, Any]] | None = None
        self._before: list[tuple[Any, Any, torch.Tensor, int, torch.Tensor]] = []
        self._changes: dict[int, tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = {}

    def start_step(self) -> None:
        self._before, self._changes = [], {}

    def before_reset(self) -> None:
        if self._before:
            return
        places = self._places
        if places is None:
            places = [place for place, each in self._held() if each.numel() == self._num_envs]
        for container, key in places:
            if isinstance(live := look_up(container, key), torch.Tensor):
                self._before.append((container, key, live, version_of(live), copy_tensor(live)))

    def after_reset(self) -> None:
        for container, key, old, version, before in self._before:
            live = look_up(container, key)
            is_changed = live is not old or version < 0 or version_of(live) != version
            if is_changed and isinstance(live, torch.Tensor) and live.shape == before.shape:
                self._changes[address_of(live)] = (live, before, live != before)

    def as_before(self, value: torch.Tensor) -> torch.Tensor:
        """``value`` without what the reset did to it."""
        live, before, changed = self._changes.get(address_of(value), (None, value, value))
        if live is None or (live.data_ptr(), live.numel()) != (value.data_ptr(), value.numel()):
            return value
        return torch.where(changed.reshape(value.shape), before.reshape(value.shape), value)

    def was_watched(self, value: torch.Tensor) -> bool:
        """Whether :meth:`as_before` can vouch for it: no reset reaches what the task lets go of."""
        watched = (look_up(container, key) for container, key, *_ in self._before)
        return any(each is value for each in watched) or not self._places_of([value])

    def learn(self, results: list[Any], only_once: bool = False) -> None:
        if self._places is None or not only_once:
            known = {(id(c), key): (c, key) for c, key in (self._places or ())}
            known |= {(id(c), key): (c, key) for c, key in self._places_of(results)}
            self._places = list(known.values())

    def _places_of(self, values: list[Any]) -> list[tuple[Any, Any]]:
        addresses = {address_of(each) for each in values if isinstance(each, torch.Tensor)}
        return [place for place, each in self._held() if address_of(each) in addresses]

    def _held(self) -> Iterator[tuple[tuple[Any, Any], torch.Tensor]]:
        for container, key, each in self._scope.find().bindings():
            if isinstance(each, torch.Tensor):
                yield (container, key), each


class FinalInfo:
    """The info that a step would have returned without its reset, as far as that can be known.

    A look gives the entries that stand when the pass ends. Those that ``step`` adds itself
    are as it returns them, but for buffers that it merely hands on after the reset cleared them.
    """

    def __init__(self, buffers: ResultBuffers) -> None:
        self._buffers = buffers
        self._step_adds_entries = True
        self.start_step()

    def start_step(self) -> None:
        self._looked: Info = {}
        self._marks: dict[Path, Any] = {}
        self._calls: PythonCalls | None = None
        # Tensors are kept, so that no other takes their address.
        self._older: dict[int, torch.Tensor] = {}
        self._newer: dict[int, torch.Tensor] = {}

    def looked(self, copied: Info, extras: Mapping[str, Any]) -> None:
        self._looked = copied
        self.pass_ended(extras)

    def pass_ended(self, extras: Mapping[str, Any]) -> None:
        self._marks = marks(extras)

    def after_reset(self) -> None:
        """Begins to watch the rest of the step, which ends the watch."""
        if self._step_adds_entries and self._calls is None:
            self._calls = PythonCalls(self._note_write, self._note_use, self._note_result)
            self._calls.__enter__()

    def of(self, returned: Mapping[str, Any]) -> Info:
        """``returned`` is the step's own info, without its logs."""
        looked, added = dict(entries(self._looked)), []
        for path, value in entries(returned):
            if is_unchanged(value, self._marks.get(path)):
                continue
            looked[path] = value
            if isinstance(value, torch.Tensor):
                added.append(value)
                is_older = self._calls is not None and address_of(value) not in self._newer
                if is_older and self._buffers.was_watched(value):
                    looked[path] = self._buffers.as_before(value)
        self._step_adds_entries = bool(added)
        if added:
            self._buffers.learn(added)
        return nested(looked)

    def _note_write(self, tensor: torch.Tensor) -> None:
        self._newer[address_of(tensor)] = tensor

    def _note_use(self, tensor: torch.Tensor) -> None:
        self._older.setdefault(address_of(tensor), tensor)

    def _note_result(self, tensor: torch.Tensor) -> None:
        if address_of(tensor) not in self._older:
            self._note_write(tensor)
