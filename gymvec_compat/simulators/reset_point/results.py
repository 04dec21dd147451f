"""What a ``step`` returns beside its observation, as it stood before the reset."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from gymvec_compat.arrays.trees import copy_tensor
from gymvec_compat.state.containers import look_up
from gymvec_compat.state.discovery import Binding, Scope
from gymvec_compat.state.tensors import address_of, version_of


class ResultBuffers:
    """Some resets clear the very buffers that ``step`` is about to return, such as its reward."""

    def __init__(self, scope: Scope, num_envs: int) -> None:
        self._scope, self._num_envs = scope, num_envs
        #: Where the task keeps those buffers, once a step with a reset has shown it.
        self._places: list[tuple[Any, Any]] | None = None
        self.start_step()

    def start_step(self) -> None:
        self._saved: list[tuple[Any, Any, torch.Tensor, int, torch.Tensor]] = []
        #: By address: a buffer that the reset changed, its values before, and where they differ.
        self._changes: dict[int, tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = {}

    def before_reset(self) -> None:
        if self._saved:  # by an earlier reset of this step
            return
        places = self._places
        if places is None:
            places = [(c, key) for c, key, each in self._held() if each.numel() == self._num_envs]
        for container, key in places:
            if isinstance(live := look_up(container, key), torch.Tensor):
                self._saved.append((container, key, live, version_of(live), copy_tensor(live)))

    def after_reset(self) -> None:
        for container, key, old, version, before in self._saved:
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

    def learn(self, returned: Iterable[Any]) -> None:
        """From now on, save only the buffers that this step has ``returned``."""
        if self._saved and self._places is None:
            addresses = {address_of(each) for each in returned if isinstance(each, torch.Tensor)}
            self._places = [(c, k) for c, k, each in self._held() if address_of(each) in addresses]

    def _held(self) -> Iterator[Binding]:
        return (each for each in self._scope.find().bindings() if torch.is_tensor(each[2]))
