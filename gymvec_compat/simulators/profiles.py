"""Choosing the built-in profile for a batched torch env, by the names of its methods."""

from typing import Any

from gymnasium.vector import AutoresetMode

from gymvec_compat.core.describe import describe, has_isaac_methods
from gymvec_compat.core.options import Options
from gymvec_compat.core.profile import Profile, combined, parse_profile
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators import legged_gym
from gymvec_compat.simulators.isaaclab.scene import ENGINE_MODULES
from gymvec_compat.simulators.reset_point.inline import InlineSimulator
from gymvec_compat.simulators.reset_point.methods import first_of
from gymvec_compat.simulators.reset_point.never_resets import NeverResetsSimulator
from gymvec_compat.simulators.reset_point.simulator import ResetPointSimulator
from gymvec_compat.simulators.reset_point.task import Task, constants_of
from gymvec_compat.state.discovery import Scope

OTHER_KINDS = "For an env of another kind, write a gymvec_compat.Simulator: three short methods."
_PHYSICS_STEPS = ("scene.step", "sim.step", "simulator.simulate_at_each_physics_step", "step")


def profile_from_user(env: Any, options: Options) -> Profile:
    """What the user has said, by the env's attribute and by the option."""
    own = getattr(env, "gymvec_profile", None)
    own = None if own is None else parse_profile(f"{type(env).__name__}.gymvec_profile", own)
    return combined(own, options.profile)


def adapt(env: Any, user_profile: Profile, options: Options) -> Simulator:
    task = task_of(env, user_profile)
    # The default is safe: an env that does not reset so is refused when a row first ends.
    mode = describe(env).native_mode(options.native_mode, AutoresetMode.SAME_STEP)
    if mode is not AutoresetMode.SAME_STEP:
        return NeverResetsSimulator(task, mode, honours_mask=options.native_reset == "mask")
    if task.reset_method is None:
        raise _no_reset_method(task)
    return ResetPointSimulator(task) if task.pass_method else InlineSimulator(task)


def task_of(env: Any, user_profile: Profile) -> Task:
    has_reset = user_profile.reset is not None or first_of(env, "reset", "reset_all")
    needed = {"device": hasattr(env, "device"), "step": hasattr(env, "step"), "reset": has_reset}
    if missing := [name for name, is_there in needed.items() if not is_there]:
        remedy = "Say how all its rows are reset with gymvec_compat.Profile(reset=...). "
        raise UnsupportedError(
            f"{type(env).__name__} lacks {' and '.join(missing)}, which a batched torch env has. "
            f"{remedy if missing == ['reset'] else ''}{OTHER_KINDS}"
        )
    # Such an env may be built on Isaac Lab's scene.
    scope = Scope([env], constants_of(env, user_profile), ENGINE_MODULES)
    user_profile = combined(Profile(physics_step=first_of(env, *_PHYSICS_STEPS)), user_profile)
    if is_legged(env, user_profile):
        return legged_gym.LeggedTask(env, user_profile, scope)
    isaac_style = Profile(
        reset_rows=first_of(env, "_reset_idx"), observe=first_of(env, "_get_observations")
    )
    return Task(env, combined(isaac_style, user_profile), scope)


def is_legged(env: Any, user_profile: Profile) -> bool:
    has_spaces = hasattr(env, "action_space") or hasattr(env, "single_action_space")
    if has_isaac_methods(env) and (has_spaces or not hasattr(env, "num_actions")):
        return False
    resets_rows = legged_gym.reset_name(env) or (user_profile.reset_rows and not has_spaces)
    return bool(resets_rows) and legged_gym.has_its_attributes(env)


def _no_reset_method(task: Task) -> UnsupportedError:
    return task.refusal(
        "resets rows through no method that is known, so their final observation is out of reach",
        task.advice("reset_rows='...', observe='...'", "the names of its methods")
        + " If it never resets by itself, pass native_mode='Disabled', and if it does so one step "
        f"later, native_mode='NextStep'. {OTHER_KINDS}",
    )
