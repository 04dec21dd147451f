"""Some rows of a task's per-row tensors, kept until those rows are reset."""

import copy
from typing import Any

import torch

from gymvec_compat.core.rows import Rows, put_tensor_rows, take_tensor_rows
from gymvec_compat.simulators.instrument.snapshot import Snapshots
from gymvec_compat.simulators.instrument.state import (
    is_external,
    is_writable,
    version_of,
    write_mode,
)


class SavedRows:
    """Episode sums, counters and flags as they were, so that a late reset logs the right ones."""

    def __init__(self, snapshots: Snapshots, rows: Rows) -> None:
        self.rows = rows
        self._snapshots = snapshots
        self._saved: list[Any] = []
        copies: dict[int, torch.Tensor] = {}
        num_envs, device = len(rows.mask), rows.ids.device
        for container, key, tensor in snapshots.scope.find().tensors:
            # Isaac Lab keeps each reward term's sum as a column of one matrix.
            if id(tensor._base) in copies and tensor.ndim == 1 and not tensor.is_contiguous():
                continue
            if _is_per_row(tensor, num_envs) and tensor.device == device:
                if id(tensor) not in copies:
                    copies[id(tensor)] = take_tensor_rows(tensor, rows.ids)
                self._saved.append((container, key, tensor, version_of(tensor), copies[id(tensor)]))

    def narrowed_to(self, rows: Rows) -> "SavedRows":
        """The same for ``rows``, which must be among the saved ones."""
        if len(rows.ids) == len(self.rows.ids):
            return self
        narrowed, places = copy.copy(self), torch.searchsorted(self.rows.ids, rows.ids)
        narrowed.rows = rows
        narrowed._saved = [
            (*where, take_tensor_rows(values, places)) for *where, values in self._saved
        ]
        return narrowed

    def put_back(self, even_untouched: bool = False) -> None:
        """Write the rows into whatever holds them now, if torch has written to it since."""
        for container, key, tensor, version, values in self._saved:
            live = _look_up(container, key, tensor)
            if live is tensor and (version < 0 or tensor._version != version):
                is_due = True
            else:
                is_due = (even_untouched or live is not tensor) and _can_stand_for(live, tensor)
            if not is_due or self._snapshots.belongs_to_engine(live):
                continue
            with write_mode(live):
                put_tensor_rows(live.detach(), self.rows.ids, values)


def _is_per_row(tensor: torch.Tensor, num_envs: int) -> bool:
    shape = tensor.shape
    if shape[:1] != (num_envs,) or isinstance(tensor, torch.nn.Parameter):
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
