"""Envs in the style of legged_gym and RSL-RL, as Genesis's examples are."""

from typing import Any

from gymnasium.vector import AutoresetMode

from gymvec_compat.core.describe import describe, has_isaac_methods
from gymvec_compat.core.options import Options
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.simulators.legged_gym.inline import InlineSimulator
from gymvec_compat.simulators.legged_gym.observed import ObservedSimulator
from gymvec_compat.simulators.legged_gym.style import Style, flags, reset_name

__all__ = ["Style", "adapt", "flags", "is_env"]


def is_env(env: Any, own_mode: AutoresetMode | None = None) -> bool:
    has_spaces = hasattr(env, "action_space") or hasattr(env, "single_action_space")
    is_isaac_style = has_isaac_methods(env) and (has_spaces or not hasattr(env, "num_actions"))
    if reset_name(env) is None or is_isaac_style:
        return False
    resets_in_step = (describe(env).mode or own_mode) in (None, AutoresetMode.SAME_STEP)
    return resets_in_step and (hasattr(env, "num_actions") or hasattr(env, "obs_buf"))


def adapt(env: Any, options: Options) -> Simulator:
    style = Style(env)
    needs_no_pass = options.autoreset_mode is AutoresetMode.NEXT_STEP and not options.masked_resets
    if style.pass_name is None or needs_no_pass:
        return InlineSimulator(style)
    return ObservedSimulator(style)
