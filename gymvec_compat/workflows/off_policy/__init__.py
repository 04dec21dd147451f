"""SAC and TD3 of skrl and Stable-Baselines3 on Isaac Lab: what both libraries need of a task.

The learners are the libraries' own. ``configs/`` has the default settings of each pair.
"""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.errors import UnsupportedError
from gymvec_compat.trainers.common import check_actions

#: In a config, a setting that is worked out from the task.
AUTO = "auto"


def batch_size(num_envs: int) -> int:
    """A batch that grows with the envs replays each transition equally often."""
    return max(256, num_envs)


def hidden_layers(env: Any) -> list[int]:
    """256 units on flat Go2, and 512 with its height scan. Fewer stalled even on Cartpole."""
    size = spaces.flatdim(env.observation_space) + spaces.flatdim(env.action_space)
    return [256 if size <= 64 else 512] * 2


def action_bounds(setting: Any, env: Any) -> spaces.Box:
    """``setting`` is ``auto`` or ``[low, high]``, each a number or a list of them."""
    space = env.single_action_space
    check_actions(space, "SAC or TD3", spaces.Box)
    bounds = setting
    if setting == AUTO:
        limit = _usual_limits(env)
        bounds = (
            np.where(space.bounded_below, space.low, -limit),
            np.where(space.bounded_above, space.high, limit),
        )
    try:
        low, high = (np.broadcast_to(np.float32(each), space.shape).copy() for each in bounds)
        if not (np.isfinite([low, high]).all() and (low < high).all()):
            raise ValueError("they must be finite, with low below high")
    except (TypeError, ValueError) as error:
        raise UnsupportedError(
            f"action_bounds={setting} gives no bounds for actions of the shape {space.shape}: "
            f"{error}. Pass 'agent.action_bounds=[LOW,HIGH]', each a number or a list of them."
        ) from None
    return spaces.Box(low, high)


def _usual_limits(env: Any) -> Any:
    """1, but for a joint's position target: what moves that by a radian, or by the joint's range.

    Tasks scale such actions for PPO, which has no bounds. Within 1, Go2's would reach 0.25 rad.
    """
    from isaaclab.envs.mdp.actions.joint_actions import JointPositionAction

    limits, start = np.ones(env.single_action_space.shape), 0
    manager = getattr(env, "action_manager", None)
    for term in map(manager.get_term, manager.active_terms) if manager else ():
        if isinstance(term, JointPositionAction):
            lower, upper = term._asset.data.joint_pos_limits.torch[:1, term._joint_ids].unbind(-1)
            limit = ((upper - lower).clamp(max=1.0) / term._scale)[0].abs().cpu()
            usable = limit.isfinite() & (limit > 0)  # Not with a scale of 0, or a locked joint.
            limits[start : start + term.action_dim] = limit.where(usable, 1.0)
        start += term.action_dim
    return limits


def describe_bounds(low: Any, high: Any) -> str:
    pairs = [f"[{a:.3g}, {b:.3g}]" for a, b in zip(low.flatten(), high.flatten(), strict=True)]
    return f"actions are bounded to {pairs[0] if len(set(pairs)) == 1 else ' '.join(pairs)}"


def check_buffer_fits(
    size: int, bytes_each: int, device: torch.device, setting: str, value: int
) -> str:
    """Describes a buffer of ``size`` transitions, which grows with the ``value`` of ``setting``."""
    import psutil  # type: ignore[import-untyped]  # It comes with Isaac Lab.

    on_gpu = device.type == "cuda"
    free = torch.cuda.mem_get_info(device)[0] if on_gpu else psutil.virtual_memory().available
    needed = size * bytes_each
    buffer = f"replay buffer of {size:,} transitions takes {needed / 1e9:,.2f} GB on {device}"
    if needed > free:
        raise UnsupportedError(
            f"The {buffer}, where {free / 1e9:,.2f} GB are free. Lower {setting} from {value}: "
            f"{setting}={value * free // needed // 2} would take half of what is free."
        )
    return f"the {buffer}"
