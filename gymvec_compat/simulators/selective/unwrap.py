"""From an env as ``gym.make`` gives it to the simulator's own."""

from typing import Any

from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.gym_layers import strip_layers


def bare_env(env: Any) -> tuple[Any, int | None]:
    """As :func:`strip_layers`, but also refuses wrappers that are not Gymnasium's."""
    env, time_limit = strip_layers(env)
    if getattr(env, "unwrapped", env) is not env:
        raise UnsupportedError(
            f"The env is inside {type(env).__name__}, which final observations and masked resets "
            "would bypass. Convert env.unwrapped, and pass a vector wrapper in wrappers=."
        )
    return env, time_limit
