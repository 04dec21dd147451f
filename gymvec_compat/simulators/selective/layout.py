"""Recognising a simulator's env class, and refusing a version whose private parts have moved."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.instrument.scope import Scope

#: A manager replaces a class in a term's config by its instance, which is where state lives.
CONFIG_LINKS = ("func", "noise")


def instances(terms: Iterable[Any]) -> list[Any]:
    """The terms that are not plain functions."""
    return [term for term in terms if hasattr(term, "__dict__") and not hasattr(term, "__code__")]


@dataclass(frozen=True)
class Layout:
    """Where a simulator keeps things, in the versions that its adapter was tested on."""

    name: str
    #: The name under which it is both installed and imported.
    package: str
    tested: tuple[str, ...]
    #: The class that all its envs derive from.
    base_class: str
    #: The modules of objects that front the engine, and so hold none of a task's own state.
    engine_modules: tuple[str, ...]
    #: Attributes of the env that the simulator looks after itself, beside its managers.
    own_attributes: tuple[str, ...] = ()

    def matches(self, cls: type) -> bool:
        return any(self._is_base_class(base) for base in cls.__mro__)

    def scope(self, env: Any, terms: Iterable[Any] = (), shown: Iterable[str] = ()) -> Scope:
        """The task's attributes, ``terms``, and those of the simulator's that are ``shown``."""
        managers = (name for name in vars(env) if name.endswith("_manager"))
        hidden = {*managers, *self.own_attributes}.difference(shown)
        return Scope([env, *instances(terms)], (), self.engine_modules, CONFIG_LINKS, hidden)

    def require(self, env: Any, attributes: Iterable[str]) -> None:
        """``env`` must have each dotted attribute."""
        for path in attributes:
            try:
                operator.attrgetter(path)(env)
            except AttributeError:
                raise self.refusal(env, f"has no {path}") from None

    def require_own_step(self, env: Any) -> None:
        """A step that does not behave as the tested one does is refused when a row first ends."""
        base: Any = next(filter(self._is_base_class, type(env).__mro__))
        module = str(getattr(getattr(base, "step", None), "__module__", ""))
        if module.split(".")[0] != self.package:
            raise self.refusal(env, "has no step() that uses the simulator's own")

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

    def _is_base_class(self, cls: type) -> bool:
        return cls.__name__ == self.base_class and cls.__module__.split(".")[0] == self.package
