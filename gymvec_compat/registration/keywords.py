"""Finding the keywords that a task's constructor accepts through ``**kwargs``, and never reads."""

import weakref
from collections.abc import Container
from typing import Any


class _Key(str):
    """Python passes a keyword on as the same object, and compares it to bind it or look it up."""

    read: set[str]

    def __eq__(self, other: object) -> bool:
        if is_equal := str.__eq__(self, other) is True:
            self.read.add(str(self))
        return is_equal

    __hash__ = str.__hash__

    def __getattribute__(self, name: str) -> Any:
        if name != "read" and not name.startswith("__"):  # Such as key.startswith("env_").
            self.read.add(str(self))
        return super().__getattribute__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class KeywordWatch:
    """Puts watched keys into ``keywords``, but for the ``exempt`` ones."""

    def __init__(self, keywords: dict[str, Any], exempt: Container[str]) -> None:
        self._keywords, self._read = keywords, set[str]()
        self._keys: dict[str, weakref.ref[_Key]] = {}
        for name in [each for each in keywords if each not in exempt]:
            value, key = keywords.pop(name), _Key(name)
            key.read, keywords[key] = self._read, value
            self._keys[name] = weakref.ref(key)

    def unread(self) -> list[str]:
        """Call once the task is built. A keyword that it has kept may be read later."""
        self._keywords.clear()
        return [
            name for name, key in self._keys.items() if name not in self._read and key() is None
        ]
