"""The vector entry points: this module has one attribute for each id.

An entry point is told nothing of its spec, so the id has to be part of it. As a string rather
than a callable, it leaves specs fit for JSON.
"""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from gymvec_compat.registration.make import make_vector_env

#: The vector entry points that ours have replaced. They still make the source env.
_replaced: dict[str, Any] = {}


def name_of(task_id: str) -> str:
    return f"{__name__}:{task_id}"


def is_installed(spec: EnvSpec) -> bool:
    return spec.vector_entry_point == name_of(spec.id)


def install(spec: EnvSpec) -> None:
    if not is_installed(spec):
        _replaced[spec.id] = spec.vector_entry_point
        spec.vector_entry_point = name_of(spec.id)
    _replaced.setdefault(spec.id, None)


def __getattr__(task_id: str) -> Callable[..., Any]:
    if task_id.startswith("_"):
        raise AttributeError(task_id)
    return functools.partial(_make, task_id)


def _make(task_id: str, /, **keywords: Any) -> Any:
    if task_id not in _replaced:  # a spec that was made in another process
        from gymvec_compat.registration import register

        register(task_id)
    return make_vector_env(gym.spec(task_id), _replaced[task_id], **keywords)
