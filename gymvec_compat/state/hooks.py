"""Changes to a simulator that last for one call, even where Ctrl-C cuts that call short."""

import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeAlias, TypeVar

import torch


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


def call_after(owner: Any, name: str, call: Callable[[], None]) -> Hook:
    """A hook with which ``call`` follows each call of that method."""
    method = getattr(owner, name)

    def method_then_call(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        call()
        return result

    return owner, name, method_then_call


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
        if value is function or type(value) is type(method)
        if getattr(owner, alias, None) == method
    )
    return list(dict.fromkeys((name, *aliases)))


P = ParamSpec("P")
R = TypeVar("R")


def outside_inference_mode(function: Callable[P, R]) -> Callable[P, R]:
    """Tensors made in inference mode cannot be changed outside it, so never keep one.

    Every call into a simulator passes here, so this is also where no hook outlives an exception.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        depth = open_changes()
        try:
            if not torch.is_inference_mode_enabled():
                return function(*args, **kwargs)
            with torch.inference_mode(False), torch.no_grad():
                return function(*args, **kwargs)
        except BaseException:
            unwind(depth)
            raise

    return call
