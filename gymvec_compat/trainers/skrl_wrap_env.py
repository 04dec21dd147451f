"""Makes skrl's own ``wrap_env`` give what ``to_skrl`` does, for a converted env only.

This imports nothing of skrl. ``wrap_env`` imports a wrapper's module just before it makes the
wrapper, so a watch on imports is in time even where skrl comes after this package.
"""

import sys
from typing import Any

from gymnasium.vector import VectorEnv

from gymvec_compat.core.env import ConvertedEnv
from gymvec_compat.errors import UnsupportedError

_PACKAGE = "skrl.envs.wrappers"


def install() -> None:
    _hook_loaded_wrappers()
    sys.meta_path.insert(0, _SkrlImportWatch)


class _SkrlImportWatch:
    """It finds no module, so every import goes on as usual."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> None:
        if name.startswith(_PACKAGE):
            _hook_loaded_wrappers()


def _hook_loaded_wrappers() -> None:
    for framework in ("torch", "jax", "warp"):
        base = getattr(sys.modules.get(f"{_PACKAGE}.{framework}.base"), "Wrapper", None)
        if base is not None:
            base.__new__ = staticmethod(_new_wrapper)


def _new_wrapper(cls: type, env: Any = None, *args: Any, **kwargs: Any) -> Any:
    is_ours = cls.__module__.startswith(_PACKAGE) and isinstance(
        getattr(env, "unwrapped", None), ConvertedEnv
    )
    if not is_ours:
        return object.__new__(cls)
    if not cls.__module__.startswith(f"{_PACKAGE}.torch"):
        raise UnsupportedError(
            f"{cls.__module__} would give its agent reset observations for final ones. Use "
            "skrl's torch agents, with gymvec_compat.trainers.to_skrl(envs)."
        )
    from gymvec_compat.trainers.skrl import SkrlEnv

    if isinstance(env, VectorEnv):
        return SkrlEnv(env)
    return env if isinstance(env, SkrlEnv) else object.__new__(cls)
