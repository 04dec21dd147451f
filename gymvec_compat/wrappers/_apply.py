"""Applying what users pass as ``wrappers=``."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from gymvec_compat import wrappers as namesakes
from gymvec_compat.core.describe import Envs
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.wrappers._borrowed import borrow


def apply_wrappers(envs: Envs, wrappers: Iterable[Callable[..., Any]]) -> Envs:
    for wrapper in wrappers:
        envs = _apply(envs, wrapper)
        if not isinstance(envs, VectorEnv):
            raise TypeError(
                f"The wrapper {wrapper!r} returned {envs!r}. It must return a VectorEnv: use one "
                "from gymvec_compat.wrappers, or subclass gymnasium.vector.VectorWrapper."
            )
    return envs


def _apply(envs: Envs, wrapper: Callable[..., Any]) -> Any:
    original, args, keywords = _unpack(wrapper)
    if _is_gymnasiums(original):
        serve = _server(original)
        return serve(envs, **_bind(original, args, keywords))
    try:
        return wrapper(envs)
    except (AssertionError, TypeError) as error:
        # Gymnasium's single-env base class rejects a vector env, without saying what to do.
        if inspect.isclass(original) and issubclass(original, gym.Wrapper):
            raise UnsupportedError(
                f"{original.__name__} wraps a single env, but wrappers= gives it a VectorEnv "
                f"({error}). Subclass gymnasium.vector.VectorWrapper instead, or use one from "
                "gymvec_compat.wrappers."
            ) from error
        raise


def _unpack(wrapper: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    if not isinstance(wrapper, functools.partial):
        return wrapper, (), {}
    original, args, keywords = _unpack(wrapper.func)
    return original, args + wrapper.args, keywords | wrapper.keywords


def _is_gymnasiums(wrapper: Any) -> bool:
    return inspect.isclass(wrapper) and wrapper.__module__.startswith("gymnasium.wrappers.")


def _bind(original: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """The arguments after the env, by the names that ``original`` gives them."""
    self_and_env = (None, None)
    signature = inspect.signature(original.__init__)
    try:
        bound = signature.bind(*self_and_env, *args, **keywords)
    except TypeError as error:
        accepted = ", ".join(list(signature.parameters)[len(self_and_env) :]) or "only the env"
        raise TypeError(
            f"{original.__name__} in wrappers=: {error}. It takes {accepted}. Give arguments as "
            f"functools.partial({original.__name__}, name=value)."
        ) from None
    named = dict(list(bound.arguments.items())[len(self_and_env) :])
    more: dict[str, Any] = named.pop("kwargs", {})
    return named | more


def _server(original: type) -> Callable[..., Any]:
    """What stands in for one of Gymnasium's classes."""
    name = original.__name__
    if name.startswith("Transform") and not issubclass(original, VectorEnv):
        raise UnsupportedError(
            f"gymnasium.wrappers.{name} calls its function for one env, but here it would get a "
            f"batch. Write the function for a batch, and use gymnasium.wrappers.vector.{name} or "
            f"gymvec_compat.wrappers.{name}."
        )
    return getattr(namesakes, name) if name in namesakes.__all__ else borrow(name)
