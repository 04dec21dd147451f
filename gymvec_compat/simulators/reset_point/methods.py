"""A method of the task that a profile names: finding it, hooking it, and naming it in a message."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

from gymvec_compat.core.options import suggestion
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.hooks import Hook, names_of_method


class Method:
    """The method at ``path`` from ``env``. ``function`` is the task's own, without our hooks."""

    def __init__(self, env: Any, path: str) -> None:
        *parents, self.name = path.split(".")
        self.function: Callable[..., Any] = attribute(env, path)
        owner = attribute(env, ".".join(parents)) if parents else env
        is_forwarded = self.name not in vars(owner) and not hasattr(type(owner), self.name)
        # Behind a wrapper that forwards attributes, the task calls its own method.
        self.owner = getattr(self.function, "__self__", owner) if is_forwarded else owner
        self._aliases = names_of_method(self.owner, self.name)

    def find(self) -> None:
        """Call while no hook is in place. A user can replace a method at any time."""
        if (function := getattr(self.owner, self.name)) != self.function:
            self.function, self._aliases = function, names_of_method(self.owner, self.name)

    def hooks(self, replacement: Callable[..., Any]) -> list[Hook]:
        return [(self.owner, name, replacement) for name in self._aliases]

    @property
    def has_parameters(self) -> bool:
        return bool(inspect.signature(self.function).parameters)

    def __str__(self) -> str:
        code = getattr(inspect.unwrap(self.function, stop=_is_not_torchs), "__code__", None)
        place = f" ({code.co_filename}:{code.co_firstlineno})" if code else ""
        return f"{type(self.owner).__name__}.{self.name}(){place}"


def _is_not_torchs(function: Any) -> bool:
    """A decorator such as ``torch.no_grad`` is not where a user has to look. Their own may be."""
    return not getattr(function, "__globals__", {}).get("__name__", "").startswith("torch.")


def attribute(env: Any, path: str) -> Any:
    try:
        return operator.attrgetter(path)(env)
    except AttributeError:
        raise UnsupportedError(
            f"The Profile names {path!r}, which {type(env).__name__} does not have."
            f"{suggestion(path, dir(env))}"
        ) from None


def first_of(env: Any, *paths: str) -> str | None:
    """The first of these methods that ``env`` has, and that can be hooked."""
    for path in paths:
        *parents, name = path.split(".")
        owner = functools.reduce(lambda each, part: getattr(each, part, None), parents, env)
        if hasattr(owner, "__dict__") and callable(getattr(owner, name, None)):
            return path
    return None
