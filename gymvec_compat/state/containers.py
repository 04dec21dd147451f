"""What Python's containers held before a stretch of code, and taking back what that changed."""

import functools
import operator
import types
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress, islice
from typing import Any

_ABSENT = object()
#: A list that has grown this often is a record of the run, such as a log, and not a history. Only
#: this many of its newest items are then searched for state, or each step would take longer.
_RECORD_AFTER = 32


@functools.cache
def slot_names(cls: Any) -> dict[str, Any]:
    """The descriptor of each name in the ``__slots__`` of ``cls`` and its bases."""
    if cls is types.CellType:  # what holds one variable of a closure
        return {"cell_contents": vars(cls)["cell_contents"]}
    return {
        name: member
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


class Slots(MutableMapping[str, Any]):
    """The ``__slots__`` of an object, as the dict that it does without."""

    def __init__(self, owner: Any) -> None:
        self._owner, self._members = owner, slot_names(owner.__class__)

    def __getitem__(self, name: str) -> Any:
        with suppress(AttributeError, ValueError):  # an empty slot, an empty cell
            return self._members[name].__get__(self._owner)
        raise KeyError(name)

    def __setitem__(self, name: str, value: Any) -> None:
        self._members[name].__set__(self._owner, value)

    def __delitem__(self, name: str) -> None:
        self._members[name].__delete__(self._owner)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._members if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


@dataclass(slots=True)
class Items:
    """What a list, deque or set holds: ``head[:start]``, which is not entered, then ``items``."""

    live: Any
    items: list[Any]
    head: Sequence[Any] = ()
    start: int = 0
    #: Whether no item can change or hold state. Equal items are then as good as the same ones.
    is_inert: bool = False

    def now(self) -> "Items":
        if self.is_inert and _are_equal(self.live, self.items):
            return self
        if not self.start or not _begins_with(self.live, self.head, self.start):
            return Items(self.live, list(self.live))
        return Items(self.live, _items_from(self.live, self.start), self.head, self.start)


@dataclass(slots=True)
class _Record:
    live: Any
    head: list[Any] = field(default_factory=list)
    longest: int = 0
    growths: int = 0
    inert: Items | None = None


class Records:
    """Follows long lists, so that neither a growing one nor a table of numbers is copied."""

    def __init__(self) -> None:
        self._known: dict[int, _Record] = {}
        self._seen: dict[int, _Record] = {}

    def items_of(self, live: Any) -> Items:
        if len(live) <= _RECORD_AFTER:
            return Items(live, list(live))
        record = self._known.get(id(live))
        if record is None or not _begins_with(live, record.head, len(record.head)):
            record = _Record(live)
        self._seen[id(live)] = record
        if record.inert is not None and record.inert.now() is record.inert:
            return record.inert
        if not record.longest and type(live) is list and all(map(_is_inert, live)):
            record.longest, record.inert = len(live), Items(live, list(live), is_inert=True)
            return record.inert
        record.inert = None
        if len(live) > record.longest:
            record.longest, record.growths = len(live), record.growths + 1
        items = _items_from(live, len(record.head))
        if record.growths > _RECORD_AFTER:
            record.head += items[:-_RECORD_AFTER]
            items = items[-_RECORD_AFTER:]
        return Items(live, items, record.head, len(record.head))

    def drop_unseen(self) -> None:
        self._known, self._seen = self._seen, {}


def _is_inert(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_inert, value))
    return type(value) in (int, float, str, bool, type(None))


def _are_equal(live: Any, items: list[Any]) -> bool:
    """Quick for an unchanged list: Python compares identical items at once, without a copy."""
    try:
        return bool(live == items)
    except (RuntimeError, ValueError):  # An array has taken a number's place.
        return False


def _begins_with(live: Any, head: Sequence[Any], count: int) -> bool:
    if not count:
        return True
    return len(live) >= count and live[0] is head[0] and live[count - 1] is head[count - 1]


def _items_from(live: Any, start: int) -> list[Any]:
    """A deque cannot be sliced, but is quick from its end."""
    return list(islice(reversed(live), len(live) - start))[::-1]


class SavedCollections:
    def __init__(self, before: list[Items]) -> None:
        self._before = self._after = before

    def note_changes(self) -> None:
        self._after = [each.now() for each in self._before]

    def changes(self) -> Iterator[tuple[Items, Items]]:
        for before, after in zip(self._before, self._after, strict=True):
            if before is after:
                continue
            if before.start != after.start or not same_items(before.items, after.items):
                yield before, after

    def undo(self) -> None:
        """What others have appended since stays."""
        for before, after in self.changes():
            live, now = before.live, after.now()
            is_extended = same_items(now.items[: len(after.items)], after.items)
            later = now.items[len(after.items) :] if is_extended else []
            while len(live) > now.start:
                live.pop()
            items = [*before.head[now.start : before.start], *before.items, *later]
            (live.update if isinstance(live, set) else live.extend)(items)


class SavedDicts:
    def __init__(self, live: list[Any]) -> None:
        self._live = live
        self._before = self._after = list(map(dict, live))

    def note_changes(self) -> None:
        self._after = list(map(dict, self._live))

    def changes(self) -> Iterator[tuple[Any, dict[Any, Any], dict[Any, Any]]]:
        """Each dict that changed, with what it held before and after."""
        for live, before, after in zip(self._live, self._before, self._after, strict=True):
            if not (same_items(before.values(), after.values()) and same_items(before, after)):
                yield live, before, after

    def undo(self) -> None:
        """Take back each change, unless something has replaced it since."""
        for live, before, after in self.changes():
            if same_items(before, after):
                changed = compress(before, map(operator.is_not, before.values(), after.values()))
                for key in changed:
                    if live.get(key, _ABSENT) is after[key]:
                        live[key] = before[key]
            else:
                _undo_with_keys(live, before, after)


def _undo_with_keys(live: Any, before: dict[Any, Any], after: dict[Any, Any]) -> None:
    """Keys came, went or moved, and their order has to be put back too."""
    for key in after.keys() - before.keys():
        if live.get(key, _ABSENT) is after[key]:
            del live[key]
    is_reordered = not same_items(before, [key for key in after if key in before])
    for key, old in before.items():
        now = live.get(key, _ABSENT)
        value = old if now is after.get(key, _ABSENT) else now
        if is_reordered:
            live.pop(key, None)
        if value is not _ABSENT and (is_reordered or value is not now):
            live[key] = value


def same_items(first: Any, second: Any) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def look_up(container: Any, key: Any) -> Any:
    """What a dict or a sequence holds under ``key``; ``None`` if nothing."""
    if isinstance(container, dict | Slots):
        return container.get(key)
    return container[key] if not isinstance(container, set) and key < len(container) else None
