"""Isaac Lab 2.3 and 3.0: direct, manager-based and multi-agent envs."""

import sys
from typing import Any

from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from gymvec_compat.core.options import Options
from gymvec_compat.core.profile import Profile
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.isaaclab.direct import DirectTask, JoinedAgentsTask, MultiAgentTask
from gymvec_compat.simulators.isaaclab.manager import ManagerTask
from gymvec_compat.simulators.isaaclab.task import IsaacLabTask
from gymvec_compat.simulators.reset_point.simulator import ResetPointSimulator


def is_env_class(cls: type) -> bool:
    return any(_is_stock_class(base) or _is_warp(base) for base in cls.__mro__)


def is_task(spec: EnvSpec) -> bool:
    """Judged without importing the task, which may need a runtime that has not started."""
    creator: Any = spec.entry_point
    if "env_cfg_entry_point" in spec.kwargs:
        return True
    if isinstance(creator, str):
        module, _, name = creator.partition(":")
        if module.startswith(("isaaclab.", "isaaclab_tasks.")):
            return True
        creator = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return isinstance(creator, type) and is_env_class(creator)


def adapt(env: Any, user_profile: Profile, options: Options) -> Simulator:
    configured = getattr(getattr(env, "cfg", None), "autoreset_mode", AutoresetMode.SAME_STEP)
    if options.native_mode not in (None, configured):
        raise ValueError(
            f"native_mode={options.native_mode} contradicts Isaac Lab, whose env is in "
            f"{configured}. Leave it out; autoreset_mode chooses the mode that you get."
        )
    if getattr(env, "_is_closed", False):
        raise UnsupportedError("This Isaac Lab env has been closed. Make a new one.")
    return ResetPointSimulator(task_of(env, user_profile))


def _is_stock_class(cls: type) -> bool:
    return cls.__module__.startswith("isaaclab.envs.")


def _is_warp(cls: type) -> bool:
    return cls.__module__.startswith("isaaclab_experimental.envs")


def task_of(env: Any, user_profile: Profile) -> IsaacLabTask:
    bases = type(env).__mro__
    if any(map(_is_warp, bases)):
        raise UnsupportedError(
            f"{type(env).__name__} uses Isaac Lab's Warp front end, which resets by mask inside "
            "captured kernels, out of reach in every mode. Use the task's torch front end."
        )
    names = {base.__name__ for base in bases if _is_stock_class(base)}
    is_converted = type(env).__module__ == "isaaclab.envs.utils.marl"
    if "ManagerBasedRLEnv" in names:
        return ManagerTask(env, user_profile)
    if "DirectRLEnv" in names:
        return (
            JoinedAgentsTask(env, user_profile) if is_converted else DirectTask(env, user_profile)
        )
    if "DirectMARLEnv" in names and not is_converted:
        return MultiAgentTask(env, user_profile)
    raise UnsupportedError(
        f"{type(env).__name__} is not one of Isaac Lab's reinforcement-learning envs. Pass a "
        "DirectRLEnv, a ManagerBasedRLEnv, a DirectMARLEnv, or multi_agent_to_single_agent(env)."
    )
