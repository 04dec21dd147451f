"""One adapter for each kind of simulator. Only this package touches their private parts."""

from typing import Any

from gymnasium.vector import VectorEnv

from gymvec_compat.core.options import Options
from gymvec_compat.core.simulator import PlannedSimulator
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators import isaac_style, isaaclab, plugins
from gymvec_compat.simulators.embodichain import EmbodiChainSimulator, close_without_exit
from gymvec_compat.simulators.gym_layers import strip_all_layers, strip_layers
from gymvec_compat.simulators.maniskill import ManiSkillSimulator
from gymvec_compat.simulators.mjlab import MjlabSimulator
from gymvec_compat.simulators.plugins.bridge import PluginSimulator
from gymvec_compat.simulators.plugins.protocol import Simulator
from gymvec_compat.simulators.unilab import UniLabSimulator
from gymvec_compat.simulators.vector_env import VectorEnvSimulator

__all__ = ["Simulator"]

_BUILT_IN = (MjlabSimulator, UniLabSimulator, ManiSkillSimulator, EmbodiChainSimulator)


def adapt(env: Any, options: Options) -> PlannedSimulator:
    """The adapter for ``env``. No simulator is imported to find it."""
    if isinstance(env, Simulator):
        return PluginSimulator(env)
    base = getattr(env, "unwrapped", env)
    if plugin := plugins.find(type(base)):
        env, time_limit = strip_all_layers(env)
        return _limited(PluginSimulator(plugin(env)), time_limit)
    for built_in in _BUILT_IN:
        if built_in.layout.matches(type(base)):
            return built_in(env)

    if isinstance(env, VectorEnv) and not isaac_style.has_isaac_methods(env):
        return VectorEnvSimulator(env, options)
    if not hasattr(base, "num_envs"):
        raise UnsupportedError(
            f"{env!r} is not a batched env: it has no num_envs. Pass a batched simulator's env or "
            "a gymnasium.vector.VectorEnv; gymnasium.make_vec makes one of a single env."
        )
    env, time_limit = strip_layers(env)
    adapter = isaaclab.adapt if isaaclab.is_env_class(type(env)) else isaac_style.adapt
    return _limited(adapter(env, options), time_limit)


def _limited(simulator: PlannedSimulator, time_limit: int | None) -> PlannedSimulator:
    simulator.max_episode_steps = time_limit
    return simulator


def close_unconverted(env: Any) -> None:
    """Close an env of any kind, and never with it the process."""
    if EmbodiChainSimulator.layout.matches(type(getattr(env, "unwrapped", env))):
        close_without_exit(env)
    elif hasattr(env, "close"):
        env.close()
