"""Methods replaced on one instance, for the length of one call."""

from collections.abc import Iterable
from typing import Any, TypeAlias

#: An object, the name of one of its attributes (as a rule a method), and what takes its place.
Hook: TypeAlias = tuple[Any, str, Any]

_ABSENT = object()


class Hooks:
    """A context in which the hooks are in place. Outside it, the objects are as they were."""

    def __init__(self, hooks: Iterable[Hook]) -> None:
        self._hooks = [(owner.__dict__, name, hook) for owner, name, hook in hooks]
        self._replaced: list[Any] = []

    def __enter__(self) -> None:
        self._replaced = [names.get(name, _ABSENT) for names, name, _ in self._hooks]
        for names, name, hook in self._hooks:
            names[name] = hook

    def __exit__(self, *exception: object) -> None:
        for (names, name, _), replaced in zip(self._hooks, self._replaced, strict=True):
            if replaced is _ABSENT:
                names.pop(name, None)
            else:
                names[name] = replaced


def do_nothing(*args: Any, **kwargs: Any) -> None:
    """A hook that swallows a call."""
