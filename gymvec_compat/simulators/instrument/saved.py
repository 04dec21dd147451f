"""The parts of a snapshot. Each is made before a stretch of code, and sealed after it."""

import operator
from itertools import compress
from typing import Any

import torch

from gymvec_compat.simulators.instrument.state import same_items
from gymvec_compat.simulators.instrument.tensors import clone_all, overwrite_all, versions_of

_ABSENT = object()


class SavedTensors:
    """Copies of tensors, and how often torch had written to each at the two moments."""

    def __init__(self, live: list[torch.Tensor]) -> None:
        self.live, self.copies = live, clone_all(live)
        self.versions_before = self.versions_after = versions_of(live)

    def seal(self) -> None:
        self.versions_after = versions_of(self.live)

    def put_back(self, is_due: list[bool]) -> None:
        overwrite_all([*compress(self.live, is_due)], [*compress(self.copies, is_due)])


class SavedCollections:
    """What lists, deques and sets hold."""

    def __init__(self, live: list[Any]) -> None:
        self._live = live
        self._before = self._after = list(map(list, live))

    def seal(self) -> None:
        self._after = list(map(list, self._live))

    def undo(self) -> None:
        for live, before, after in zip(self._live, self._before, self._after, strict=True):
            if (before or after) and not same_items(before, after):
                live.clear()
                (live.update if isinstance(live, set) else live.extend)(before)


class SavedDicts:
    """What dicts hold, the attributes of objects among them."""

    def __init__(self, live: list[dict[Any, Any]]) -> None:
        self._live = live
        self._before = self._after = list(map(dict.copy, live))

    def seal(self) -> None:
        self._after = list(map(dict.copy, self._live))

    def undo(self) -> None:
        """Take back each change, unless something has replaced it since."""
        for live, before, after in zip(self._live, self._before, self._after, strict=True):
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
