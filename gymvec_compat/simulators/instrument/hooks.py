"""Methods replaced on one instance, for the length of one call."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from gymvec_compat.core.interrupts import TemporaryChange

#: An object, the name of one of its attributes (as a rule a method), and what takes its place.
Hook: TypeAlias = tuple[Any, str, Any]

_ABSENT = object()


class Hooks(TemporaryChange):
    """A context in which the hooks are in place. Outside it, the objects are as they were."""

    def __init__(self, hooks: Iterable[Hook]) -> None:
        self._hooks = list(hooks)
        self._replaced: list[tuple[dict[str, Any], str, Any]] = []

    def apply(self) -> None:
        for owner, name, hook in self._hooks:
            names = owner.__dict__
            self._replaced.append((names, name, names.get(name, _ABSENT)))
            names[name] = hook

    def revert(self) -> None:
        for names, name, replaced in reversed(self._replaced):
            if replaced is _ABSENT:
                names.pop(name, None)
            else:
                names[name] = replaced
        self._replaced = []


def do_nothing(*args: Any, **kwargs: Any) -> None:
    """A hook that swallows a call."""


def names_of_method(owner: Any, name: str) -> list[str]:
    """``name``, and every alias under which ``owner`` has the same method."""
    method = getattr(owner, name)
    function = getattr(method, "__func__", method)
    in_classes = (item for cls in type(owner).__mro__ for item in vars(cls).items())
    aliases = (
        alias
        for alias, value in (*in_classes, *vars(owner).items())
        if (value is function or type(value) is type(method)) and getattr(owner, alias) == method
    )
    return list(dict.fromkeys((name, *aliases)))
