"""Methods replaced on one instance, for the length of one call."""

from collections.abc import Iterable
from typing import Any, TypeAlias

#: An object, the name of one of its attributes (as a rule a method), and what takes its place.
Hook: TypeAlias = tuple[Any, str, Any]

_ABSENT = object()


class Hooks:
    """A context in which the hooks are in place. Outside it, the objects are as they were."""

    def __init__(self, hooks: Iterable[Hook]) -> None:
        self._hooks = list(hooks)
        self._replaced: list[tuple[dict[str, Any], str, Any]] = []

    def __enter__(self) -> None:
        for owner, name, hook in self._hooks:
            names = owner.__dict__
            self._replaced.append((names, name, names.get(name, _ABSENT)))
            names[name] = hook

    def __exit__(self, *exception: object) -> None:
        while self._replaced:
            names, name, replaced = self._replaced.pop()
            if replaced is _ABSENT:
                names.pop(name, None)
            else:
                names[name] = replaced


def do_nothing(*args: Any, **kwargs: Any) -> None:
    """A hook that swallows a call."""
