"""Reading an ``extras`` dict that the task reuses, without repeating old log entries."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from gymvec_compat.arrays.info import FINAL_KEYS, Info, copy_value, is_log
from gymvec_compat.state.tensors import version_of


# Python shares small numbers and constants, so writing the same one twice leaves no trace. An
# equal stand-in of another type does: the next write replaces it.
class _ReportedInt(int):
    pass


class _ReportedFloat(float):
    pass


class _ReportedStr(str):
    pass


_STAND_INS: dict[type, type] = {
    bool: _ReportedInt,
    int: _ReportedInt,
    float: _ReportedFloat,
    str: _ReportedStr,
}
_NEVER = (object(), -1)


class ExtrasReader:
    """Turns ``extras`` into an info whose logs hold only what was written since the last read."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._reported: dict[tuple[str, ...], dict[str, tuple[Any, int]]] = {}

    def __call__(self, extras: Mapping[str, Any]) -> Info:
        return self._fresh(extras, ()) if extras else {}

    def _fresh(self, extras: Mapping[str, Any], path: tuple[str, ...]) -> Info:
        fresh: Info = {}
        for key, value in extras.items():
            if key in FINAL_KEYS:
                continue
            if not isinstance(value, dict):
                fresh[key] = copy_value(value, self._device)
            elif is_log(key, extras):
                if entries := self._new_entries(value, (*path, key)):
                    fresh[key] = entries
            else:
                fresh[key] = self._fresh(value, (*path, key))
        return fresh

    def _new_entries(self, log: dict[str, Any], path: tuple[str, ...]) -> Info:
        entries: Info = {}
        scalars: dict[torch.dtype, dict[str, torch.Tensor]] = {}
        reported = self._reported.setdefault(path, {})
        for key, value in log.items():
            last, last_version = reported.get(key, _NEVER)
            if value is last and (last_version < 0 or value._version == last_version):
                continue
            if isinstance(value, dict):
                if nested := self._new_entries(value, (*path, key)):
                    entries[key] = nested
                continue
            is_tensor = isinstance(value, torch.Tensor)
            version = version_of(value) if is_tensor else -1
            log[key] = stand_in = value.detach() if is_tensor else _stand_in(value)
            reported[key] = stand_in, version
            if is_tensor and not value.ndim and value.device == self._device:
                entries[key] = scalars.setdefault(value.dtype, {})[key] = stand_in
            else:
                entries[key] = copy_value(value, self._device)
        # A robot task logs dozens of scalars, and one operation copies all those of a dtype.
        for group in scalars.values():
            entries.update(zip(group, torch.stack([*group.values()]).unbind(), strict=True))
        return entries


def without_logs(extras: Mapping[str, Any]) -> Info:
    """The other entries of ``extras``, to read without marking any log entry as reported."""
    return {
        key: without_logs(value) if isinstance(value, dict) else value
        for key, value in extras.items()
        if not is_log(key, extras)
    }


def _stand_in(value: Any) -> Any:
    """An equal value that is another object."""
    if isinstance(value, np.generic):
        return np.array(value)
    return _STAND_INS[type(value)](value) if type(value) in _STAND_INS else copy.copy(value)
