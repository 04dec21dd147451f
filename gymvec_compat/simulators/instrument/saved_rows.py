"""Some rows of a task's per-row tensors, kept until those rows are reset."""

import copy
from typing import Any

import torch

from gymvec_compat.core.rows import Rows, put_tensor_rows, take_tensor_rows
from gymvec_compat.simulators.instrument.snapshot import Snapshots
from gymvec_compat.simulators.instrument.state import PerPlan
from gymvec_compat.simulators.instrument.tensors import (
    is_external,
    is_writable,
    versions_of,
    write_mode,
)
from gymvec_compat.simulators.instrument.walk import Binding, State


class RowSaver:
    """Saves rows of the per-row tensors that ``snapshots`` would cover."""

    def __init__(self, snapshots: Snapshots, device: torch.device) -> None:
        self._snapshots, self._device = snapshots, device
        self._planned_bindings = PerPlan(self._per_row_bindings)

    def __call__(self, rows: Rows) -> "SavedRows":
        planned, loose = self._snapshots.scope.find()
        bindings = self._planned_bindings(planned) + self._per_row_bindings(loose)
        return SavedRows(self._snapshots, bindings, rows)

    def _per_row_bindings(self, state: State) -> list[Binding]:
        bindings, ids = [], set()
        for binding in state.tensors:
            tensor = binding[2]
            # Isaac Lab keeps each reward term's sum as a column of one matrix.
            if id(tensor._base) in ids and tensor.ndim == 1 and not tensor.is_contiguous():
                continue
            if _is_per_row(tensor, self._snapshots.num_envs) and tensor.device == self._device:
                ids.add(id(tensor))
                bindings.append(binding)
        return bindings


class SavedRows:
    """Episode sums, counters and flags as they were, so that a late reset logs the right ones."""

    def __init__(self, snapshots: Snapshots, bindings: list[Binding], rows: Rows) -> None:
        self.rows = rows
        self._snapshots, self._bindings = snapshots, bindings
        tensors = [binding[2] for binding in bindings]
        self._versions = versions_of(tensors)
        self._values = {id(tensor): tensor for tensor in tensors}
        self._take(rows.ids)

    def narrowed_to(self, rows: Rows) -> "SavedRows":
        """The same for ``rows``, which must be among the saved ones."""
        if rows.ids.shape == self.rows.ids.shape:
            return self
        narrowed = copy.copy(self)
        narrowed.rows = rows
        narrowed._take(torch.searchsorted(self.rows.ids, rows.ids))
        return narrowed

    def put_back(self, even_untouched: bool = False) -> None:
        """Write the rows into whatever holds them now, if torch has written to it since."""
        due: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        for (container, key, tensor), version in zip(self._bindings, self._versions, strict=True):
            live = _look_up(container, key, tensor)
            if live is tensor and (version < 0 or tensor._version != version):
                is_due = True
            else:
                is_due = (even_untouched or live is not tensor) and _can_stand_for(live, tensor)
            if is_due and not self._snapshots.belongs_to_engine(live):
                due[id(live)] = (
                    live.detach() if live.requires_grad else live,
                    self._values[id(tensor)],
                )
        with write_mode([live for live, _ in due.values()])():
            for live, values in due.values():
                put_tensor_rows(live, self.rows.ids, values)

    def _take(self, ids: torch.Tensor) -> None:
        self._values = {key: take_tensor_rows(each, ids) for key, each in self._values.items()}


def _is_per_row(tensor: torch.Tensor, num_envs: int) -> bool:
    shape = tensor.shape
    if not shape or shape[0] != num_envs or isinstance(tensor, torch.nn.Parameter):
        return False
    # (N, N, ...) could as well be a ring buffer of N frames, whose first axis is not the rows.
    return (len(shape) < 3 or shape[1] != num_envs) and is_writable(tensor)


def _look_up(container: Any, key: Any, default: torch.Tensor) -> Any:
    if isinstance(container, dict):
        return container.get(key)
    return container[key] if isinstance(container, list) and key < len(container) else default


def _can_stand_for(live: Any, tensor: torch.Tensor) -> bool:
    is_alike = isinstance(live, torch.Tensor) and live.shape == tensor.shape
    return is_alike and is_writable(live) and not is_external(live)
