"""The single-env wrappers that ``gym.make`` puts around a batched env."""

from typing import Any

import gymnasium as gym

from gymvec_compat.errors import UnsupportedError

_HARMLESS = (gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)


def strip_layers(env: Any) -> tuple[Any, int | None]:
    """The bare env, and the limit of any ``TimeLimit``, which counts for the batch as a whole."""
    limits = []
    while isinstance(env, gym.Wrapper):
        if type(env) is gym.wrappers.TimeLimit:
            limits.append(env._max_episode_steps)
        elif type(env) not in _HARMLESS:
            raise UnsupportedError(
                f"The env is inside {type(env).__name__}, a single-env wrapper that final "
                "observations and masked resets would bypass. Convert env.unwrapped, and pass a "
                "vector wrapper in wrappers=."
            )
        env = env.env
    return env, min(limits, default=None)


def strip_all_layers(env: Any) -> tuple[Any, int | None]:
    """As :func:`strip_layers`, but also refuses wrappers that are not Gymnasium's."""
    env, time_limit = strip_layers(env)
    if getattr(env, "unwrapped", env) is not env:
        raise UnsupportedError(
            f"The env is inside {type(env).__name__}, which final observations and masked resets "
            "would bypass. Convert env.unwrapped, and pass a vector wrapper in wrappers=."
        )
    return env, time_limit
