"""Applying what users pass as ``wrappers=``."""

from collections.abc import Callable, Iterable
from typing import Any

from gymnasium.vector import VectorEnv


def apply_wrappers(
    envs: VectorEnv[Any, Any, Any], wrappers: Iterable[Callable[..., Any]]
) -> VectorEnv[Any, Any, Any]:
    for wrapper in wrappers:
        envs = wrapper(envs)
        if not isinstance(envs, VectorEnv):
            raise TypeError(
                f"The wrapper {wrapper!r} returned {envs!r}. It must return a VectorEnv."
            )
    return envs
