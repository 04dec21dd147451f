"""Changes to a simulator that last for one call, even where Ctrl-C cuts their ``with`` short."""

import threading
from abc import ABC, abstractmethod


class _Open(threading.local):
    def __init__(self) -> None:
        self.changes: list[TemporaryChange] = []


_OPEN = _Open()


class TemporaryChange(ABC):
    """A context that also ends when one around it does, or when :func:`unwind` passes it."""

    @abstractmethod
    def apply(self) -> None: ...

    @abstractmethod
    def revert(self) -> None:
        """Must be safe to call again, and after an ``apply`` that got only part of the way."""

    def __enter__(self) -> None:
        _OPEN.changes.append(self)
        self.apply()

    def __exit__(self, *exception: object) -> None:
        if self in _OPEN.changes:
            unwind(_OPEN.changes.index(self))


def open_changes() -> int:
    return len(_OPEN.changes)


def unwind(depth: int) -> None:
    """Revert this thread's changes, the latest first, until ``depth`` are left."""
    changes = _OPEN.changes
    while len(changes) > depth:
        changes[-1].revert()
        changes.pop()
