"""Taking back writes to NumPy arrays, without copying those that a task merely holds.

NumPy does not tell when an array is written to. So an array that no code has been seen to write to
is made read-only for a moment. If that makes the code fail, it is run again with copies.
"""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from gymvec_compat.state.hooks import TemporaryChange


class SavedArrays(TemporaryChange):
    """Enter it around the code.

    Args:
        written: The shapes and dtypes of arrays that code has written to. This adds to it.
        num_envs: Given for code that cannot be run again. Arrays with rows are then copied, and
            the others are taken to be constant.
    """

    def __init__(self, arrays: Iterable[Any], written: set[Any], num_envs: int | None) -> None:
        self._written = written
        self._copies: list[tuple[Any, Any]] = []
        self._locked: list[Any] = []
        self.changed: list[Any] = []
        self._warnings: warnings.catch_warnings | None = None
        for each in (each for each in arrays if each.flags.writeable):
            may_change = _kind(each) in written or each.shape[:1] == (num_envs,)
            if num_envs is None and not may_change and _can_be_unlocked(each):
                self._locked.append(each)
            elif num_envs is None or may_change:
                self._copies.append((each, each.copy()))

    @property
    def has_locks(self) -> bool:
        return bool(self._locked)

    def apply(self) -> None:
        if self._locked:
            self._warnings = warnings.catch_warnings()
            self._warnings.__enter__()
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        for each in self._locked:
            each.flags.writeable = False

    def revert(self) -> None:
        # A view can be unlocked only after the array that owns its memory.
        for each in sorted(self._locked, key=lambda each: each.base is not None):
            each.flags.writeable = True
        if (caught := self._warnings) is not None:
            self._warnings = None
            caught.__exit__(None, None, None)

    def unlock_views(self, values: Iterable[Any]) -> None:
        """A view that the code took of a locked array would stay read-only."""
        owners = {id(each if each.base is None else each.base) for each in self._locked}
        for each in values:
            if isinstance(each, np.ndarray) and id(each.base) in owners and 0 not in each.strides:
                each.flags.writeable = True

    def copy_instead(self) -> None:
        self._copies += [(each, each.copy()) for each in self._locked]
        self._locked = []

    def note_changes(self) -> None:
        self.changed = [live for live, before in self._copies if live.tobytes() != before.tobytes()]
        self._written.update(map(_kind, self.changed))

    def undo(self) -> None:
        changed = set(map(id, self.changed))
        for live, before in self._copies:
            if id(live) in changed:
                np.copyto(live, before)


def _kind(array: Any) -> tuple[Any, ...]:
    return array.shape, array.dtype


def _can_be_unlocked(array: Any) -> bool:
    """Not if its memory is torch's or an engine's."""
    owner = array if array.base is None else array.base
    return isinstance(owner, np.ndarray) and bool(owner.flags.owndata and owner.flags.writeable)
