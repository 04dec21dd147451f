"""Finding the adapter for an env: a plugin's, or a built-in one.

A plugin's entry point is named after the package, module or class of the envs that it adapts. So
it is imported only when such an env is converted, and a broken one cannot affect any other.
"""

import functools
import sys
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from gymvec_compat.core.describe import Description, describe
from gymvec_compat.core.options import Options
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators import ale, brax, envpool, isaaclab, mjlab, profiles
from gymvec_compat.simulators.embodichain import EmbodiChainSimulator, close_without_exit
from gymvec_compat.simulators.maniskill import ManiSkillSimulator
from gymvec_compat.simulators.unilab import UniLabSimulator
from gymvec_compat.simulators.vector_env import VectorEnvSimulator

_GROUP = "gymvec_compat.simulators"
#: Adapters whose ``layout`` names their envs' base class. Add a new one here.
_BUILT_IN = (UniLabSimulator, ManiSkillSimulator, EmbodiChainSimulator)


def adapt(env: Any, options: Options) -> Simulator:
    """The adapter for ``env``. No simulator is imported to find it."""
    described = describe(env)
    if (simulator := _adapter_without_profile(env, described, options)) is not None:
        if options.profile is not None:
            raise ValueError(
                f"{type(simulator).__name__} adapts this env, and reads no profile. Leave it out."
            )
        return simulator
    if not hasattr(described.base, "num_envs"):
        raise UnsupportedError(
            f"{env!r} is not a batched env: it has no num_envs. Pass a batched simulator's env or "
            "a gymnasium.vector.VectorEnv; gymnasium.make_vec makes one of a single env. "
            + profiles.OTHER_KINDS
        )
    is_mjlab = mjlab.LAYOUT.matches(type(described.base))
    env, time_limit = described.bare(allows_foreign_wrappers=not is_mjlab)
    adapter = isaaclab.adapt if isaaclab.is_env_class(type(env)) else profiles.adapt
    adapter = mjlab.adapt if is_mjlab else adapter
    return _limited(adapter(env, profiles.profile_from_user(env, options), options), time_limit)


def _adapter_without_profile(
    env: Any, described: Description, options: Options
) -> Simulator | None:
    """For the envs whose ``step`` has another skeleton than a profile describes."""
    if isinstance(env, Simulator):
        return env
    env_class = type(described.base)
    if plugin := _find_plugin(env_class):
        env, time_limit = described.bare()
        return _limited(plugin(env), time_limit)
    for built_in in _BUILT_IN:
        if built_in.layout.matches(env_class):
            return built_in(env)
    if brax.is_functional(env):
        return brax.BraxSimulator(env)
    if envpool.is_pool(env):
        return envpool.EnvPoolSimulator(env, options)
    if ale.is_atari_vector_env(env):
        return ale.AleSimulator(env, options)
    # An env may derive from VectorEnv, and yet reset as Isaac Lab's do.
    is_vector_env = (
        described.is_vector_env and not profiles.profile_from_user(env, options).reset_rows
    )
    return VectorEnvSimulator(env, options) if is_vector_env else None


def close_unconverted(env: Any) -> None:
    """Close an env of any kind, and never with it the process."""
    if EmbodiChainSimulator.layout.matches(type(getattr(env, "unwrapped", env))):
        close_without_exit(env)
    elif hasattr(env, "close"):
        env.close()


def _limited(simulator: Simulator, time_limit: int | None) -> Simulator:
    limits = filter(None, (simulator.wrapper_time_limit, time_limit))
    simulator.wrapper_time_limit = min(limits, default=None)
    return simulator


def _find_plugin(env_class: type) -> type[Simulator] | None:
    """The adapter for the nearest of ``env_class``'s bases that has one."""
    installed = _installed(tuple(sys.path))
    for base in env_class.__mro__ if installed else ():
        parts = _normalised(f"{base.__module__}.{base.__qualname__}").split(".")
        for length in range(len(parts), 0, -1):
            if claims := installed.get(".".join(parts[:length])):
                return _load(env_class, claims)
    return None


@functools.lru_cache(maxsize=1)
def _installed(search_path: tuple[str, ...]) -> dict[str, list[EntryPoint]]:
    """Reading every package's metadata is slow, so it is redone only for another ``sys.path``."""
    installed: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=_GROUP):
        installed.setdefault(_normalised(entry.name), []).append(entry)
    return installed


def _normalised(name: str) -> str:
    return name.lower().replace("-", "_")


def _load(env_class: type, claims: list[EntryPoint]) -> type[Simulator]:
    entry = claims[0]
    if len({each.value for each in claims}) > 1:
        raise UnsupportedError(
            f"{' and '.join(sorted(map(_name_of, claims)))} both adapt {env_class.__name__}. "
            "Uninstall one, or choose with wrap(TheAdapter(env))."
        )
    try:
        adapter: Any = entry.load()
    except Exception as error:
        raise UnsupportedError(
            f"{env_class.__name__} needs {_name_of(entry)}, which failed to load ({error!r}). "
            "Repair or uninstall that package."
        ) from error
    if not (isinstance(adapter, type) and issubclass(adapter, Simulator)):
        raise UnsupportedError(
            f"{env_class.__name__} needs {_name_of(entry)}, which is {adapter!r}. It must be a "
            "subclass of gymvec_compat.simulators.Simulator."
        )
    return adapter


def _name_of(entry: EntryPoint) -> str:
    source = f" of {entry.dist.name}" if entry.dist is not None else ""
    return f"the plugin '{entry.name} = {entry.value}'{source}"
