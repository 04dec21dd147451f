"""What mjlab's and UniLab's manager-based envs have in common."""

from collections.abc import Iterator
from typing import Any

from gymvec_compat.core.rows import Rows
from gymvec_compat.simulators.instrument.hooks import Hook, do_nothing

REQUIRED_ATTRIBUTES = (
    "episode_length_buf",
    "observation_manager.get_term_cfg",
    "observation_manager._group_obs_class_instances",
    "command_manager.active_terms",
    "curriculum_manager.compute",
    "recorder_manager.record_pre_reset",
)
#: What a filler step changes, and a reset logs or reads.
EPISODE_ATTRIBUTES = (
    *("action_manager", "command_manager", "event_manager"),
    *("metrics_manager", "reward_manager", "termination_manager"),
)


def observation_terms(env: Any) -> Iterator[Any]:
    """The terms and their noise models. History and delay look after the other rows themselves."""
    manager = env.observation_manager
    for group, names in manager.active_terms.items():
        yield from (manager.get_term_cfg(group, name).func for name in names)
    for noise_models in manager._group_obs_class_instances.values():
        yield from noise_models.values()


def command_terms(env: Any) -> list[Any]:
    return [env.command_manager.get_term(name) for name in env.command_manager.active_terms]


def end_episodes(env: Any, rows: Rows) -> list[Hook]:
    """Show the recorder and the curriculum how ``rows`` ended, before a filler step moves them.

    Returns the hooks that keep the reset after that step from showing them again.
    """
    env.recorder_manager.record_pre_reset(rows.ids.clone())
    env.curriculum_manager.compute(rows.ids.clone())
    return [
        (env.recorder_manager, "record_pre_reset", do_nothing),
        (env.curriculum_manager, "compute", do_nothing),
    ]
