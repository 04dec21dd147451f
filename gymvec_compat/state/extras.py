"""Reading an ``extras`` dict that the task reuses, without repeating old log entries."""

import copy
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from gymvec_compat.arrays.info import FINAL_KEYS, Info, copy_value, is_log

#: The keys that lead to an entry of an info.
Path = tuple[Any, ...]
#: A value with its count of writes, or with a copy where nothing counts them.
Mark = tuple[Any, Any]


class _ReportedInt(int):
    """Takes the place of a small integer or a boolean, of which Python has only one copy."""


class ExtrasReader:
    """Turns ``extras`` into an info whose logs hold only what was written since the last read."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        #: By its path, each log as it was last read, and the entries that were reported of it.
        self._logs: dict[Path, tuple[dict[str, Any], dict[str, Mark]]] = {}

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
        last_log, reported = self._logs.get(path, (log, {}))
        self._logs[path] = log, reported
        for key, value in log.items():
            # A list stays in the log itself, so only a new log shows that it was assigned again.
            is_assigned = last_log is not log and isinstance(value, list)
            if not is_assigned and is_unchanged(value, reported.get(key)):
                continue
            if isinstance(value, dict):
                if nested := self._new_entries(value, (*path, key)):
                    entries[key] = nested
                continue
            is_tensor = isinstance(value, torch.Tensor)
            log[key] = kept = value.detach() if is_tensor else _equal_object(value)
            reported[key] = _mark(kept)
            if is_tensor and not value.ndim and value.device == self._device:
                entries[key] = scalars.setdefault(value.dtype, {})[key] = kept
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


def entries(info: Mapping[str, Any], path: Path = ()) -> Iterator[tuple[Path, Any]]:
    for key, value in info.items():
        if isinstance(value, dict):
            yield from entries(value, (*path, key))
        else:
            yield (*path, key), value


def nested(flat: Mapping[Path, Any]) -> Info:
    """The info whose :func:`entries` these are."""
    info: Info = {}
    for (*keys, last), value in flat.items():
        inner = info
        for key in keys:
            inner = inner.setdefault(key, {})
        inner[last] = value
    return info


def marks(info: Mapping[str, Any]) -> dict[Path, Mark]:
    return {path: _mark(value) for path, value in entries(info)}


def _mark(value: Any) -> Mark:
    return value, value._version if _counts_writes(value) else _copy_of(value)


def is_unchanged(value: Any, mark: Mark | None) -> bool:
    """Whether an entry has been neither replaced nor written to since its mark was taken."""
    if mark is None or mark[0] is not value:
        return False
    return value._version == mark[1] if _counts_writes(value) else _are_equal(value, mark[1])


class LateEntries:
    """The entries that a task's own ``step`` writes after its reset and outside its pass.

    They describe the step that ended, as ``extras["is_success"]`` after ``super().step()`` does.
    What ``extras`` held before the reset is the step before's value.
    """

    def __init__(self) -> None:
        self._marks: dict[Path, Mark] | None = None
        self._written: set[Path] = set()

    def watch(self, extras: Mapping[str, Any]) -> None:
        """Call when the reset or the pass hands back to ``step``."""
        self._marks = marks(without_logs(extras))

    def pause(self, extras: Mapping[str, Any]) -> None:
        """Call before the pass."""
        if (marked := self._marks) is not None:
            now = entries(without_logs(extras))
            self._written |= {
                path for path, each in now if not is_unchanged(each, marked.get(path))
            }
        self._marks = None

    def added_to(
        self,
        info: Info,
        extras: Mapping[str, Any],
        returned: Mapping[str, Any],
        device: torch.device,
        restored: Callable[[Any], Any] = lambda value: value,
    ) -> Info:
        """``info`` with the late entries. ``step`` may have ``returned`` more than ``extras``.

        ``restored`` takes from an entry what the reset did to it.
        """
        self.pause(extras)
        live = dict(entries(extras))
        late = {
            path: copy_value(restored(value), device)
            for path, value in entries(without_logs(returned))
            if path[0] not in FINAL_KEYS
            and (path in self._written or path not in live or not _are_equal(value, live[path]))
        }
        return nested(dict(entries(info)) | late) if late else info


def _counts_writes(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not value.is_inference()


def _copy_of(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.clone()
    return value.copy() if isinstance(value, np.ndarray | list) else value


def _are_equal(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if type(one) is not type(other):
        return False
    if isinstance(one, torch.Tensor):
        is_alike = (one.shape, one.dtype, one.device) == (other.shape, other.dtype, other.device)
        return is_alike and bool(((one == other) | (one.isnan() & other.isnan())).all())
    if isinstance(one, np.ndarray):
        return np.array_equal(one, other, equal_nan=one.dtype.kind == "f")
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_are_equal, one, other))
    return isinstance(one, str | int | float) and one == other


def _equal_object(value: Any) -> Any:
    """We leave this in the log, to notice when the task assigns the same value again."""
    if type(value) in (str, int, float) or isinstance(value, bool | np.generic):
        copied = pickle.loads(pickle.dumps(value))
        is_shared = copied is value and isinstance(value, int | np.bool_)
        return _ReportedInt(value) if is_shared else copied
    if isinstance(value, list):  # The task may still append to it, by either name.
        return value
    return value.view() if isinstance(value, np.ndarray) else copy.copy(value)
