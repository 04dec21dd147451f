"""Recognising a simulator's env class, and refusing a version whose private parts have moved."""

import dis
import functools
import inspect
import operator
import types
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from gymvec_compat.errors import UnsupportedError


@dataclass(frozen=True)
class Layout:
    """Where a simulator keeps things, in the versions that its adapter was tested on."""

    name: str
    #: The name under which it is both installed and imported.
    package: str
    tested: tuple[str, ...]
    #: The class that all its envs derive from.
    base_class: str
    #: The modules of that class and of its stock subclasses, which are not tasks.
    base_modules: tuple[str, ...]
    #: The modules of objects that front the engine, and so hold none of a task's own state.
    engine_modules: tuple[str, ...]

    def matches(self, cls: type) -> bool:
        return any(
            base.__name__ == self.base_class and base.__module__.split(".")[0] == self.package
            for base in cls.__mro__
        )

    def stock_attributes(self, cls: type) -> frozenset[str]:
        """The attributes that the simulator's own classes set, as opposed to the task."""
        bases = (base for base in cls.__mro__ if base.__module__.startswith(self.base_modules))
        return frozenset().union(*map(_stored_names, bases))

    def require(
        self, env: Any, attributes: Iterable[str] = (), uses: Mapping[str, Iterable[str]] = {}
    ) -> None:
        """``env`` must have each dotted attribute, and each method must use the given names."""
        for path in attributes:
            try:
                operator.attrgetter(path)(env)
            except AttributeError:
                raise self.refusal(env, f"has no {path}") from None
        for method, names in uses.items():
            if missing := sorted(set(names).difference(_used_names(type(env), method))):
                raise self.refusal(env, f"has no {method}() that uses {' and '.join(missing)}")

    def refusal(self, env: Any, flaw: str) -> UnsupportedError:
        try:
            installed = f"{metadata.version(self.package)} is installed"
        except metadata.PackageNotFoundError:
            installed = "the version in use is unknown"
        return UnsupportedError(
            f"{type(env).__name__} {flaw}, which the adapter relies on. It was tested on "
            f"{self.name} {' and '.join(self.tested)}, and {installed}. If the env has been "
            f"closed, make a new one; otherwise install {self.package}=={self.tested[-1]}."
        )


def _codes(members: Iterable[Any]) -> Iterator[types.CodeType]:
    for member in members:
        if isinstance(member, types.FunctionType):
            yield inspect.unwrap(member).__code__


def _used_names(cls: type, method: str) -> Iterator[Any]:
    for code in _codes(vars(base).get(method) for base in cls.__mro__):
        yield from (*code.co_names, *code.co_varnames, *code.co_consts)


@functools.cache
def _stored_names(cls: type) -> frozenset[str]:
    return frozenset(
        instruction.argval
        for code in _codes(vars(cls).values())
        for instruction in dis.get_instructions(code)
        if instruction.opname == "STORE_ATTR"
    )
