"""One adapter for each kind of simulator. Only this package touches their private parts."""

from typing import Any

from gymnasium.vector import VectorEnv

from gymvec_compat.core.options import Options
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators import isaac_style, isaaclab
from gymvec_compat.simulators.gym_layers import strip_layers
from gymvec_compat.simulators.vector_env import VectorEnvSimulator


def adapt(env: Any, options: Options) -> Simulator:
    """The adapter for ``env``. No simulator is imported to find it."""
    if isinstance(env, VectorEnv) and not isaac_style.has_isaac_methods(env):
        return VectorEnvSimulator(env, options)
    if not hasattr(getattr(env, "unwrapped", env), "num_envs"):
        raise UnsupportedError(
            f"{env!r} is not a batched env: it has no num_envs. Pass a batched simulator's env or "
            "a gymnasium.vector.VectorEnv; gymnasium.make_vec makes one of a single env."
        )
    env, time_limit = strip_layers(env)
    adapter = isaaclab.adapt if isaaclab.is_env_class(type(env)) else isaac_style.adapt
    simulator = adapter(env, options)
    simulator.max_episode_steps = time_limit
    return simulator
