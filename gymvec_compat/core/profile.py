"""What a user tells this package about a task's ``step``."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym


@dataclasses.dataclass(frozen=True, kw_only=True)
class Profile:
    """How a task's ``step`` is built, where it resets ended rows by itself.

    Such a ``step`` runs the physics, computes flags and rewards, and then::

        reset_rows(ids); after_reset(env); obs = postprocess(observe()); after_observe(env)

    Pass a profile as the option ``profile``, or set it on the task as ``gymvec_profile``. A field
    that is left out comes from the built-in profile that fits the task. Methods and attributes are
    named by their path from the env, such as ``"task.reset_envs"``.

    Attributes:
        reset_rows: The method through which ``step`` resets some rows, by ids or by a mask.
        after_reset: Gets the env, and does what ``step`` does between the reset and observing.
        observe: The method that observes.
        read_observation: Gets the env, and returns the observation that ``observe`` has stored.
        postprocess: Gets the observation, and returns it as ``step`` does. A copy, or a clamp
            between two numbers, need not be declared.
        after_observe: Gets the env, and does what ``step`` does to a new episode after observing,
            such as keeping the last joint speeds. Only a reset from outside ``step`` runs it.
        step: Gets the env and the actions, calls its ``step``, and returns observation, reward,
            terminated, truncated and info.
        reset: Gets the env, resets all its rows, and returns the observation.
        action_space: The action space of one row.
        physics_step: The method that advances the physics, which ``reset_rows`` must not call for
            some rows alone.
        constants: Attributes that never change, and so are never copied.
        row_axes: For an array's own name, the axis that holds its rows; ``None`` if all rows share
            it. Needed only where its shape misleads.

    Example:
        >>> import gymvec_compat, torch
        >>> from gymvec_compat.testing.mocks import SameStepCounterEnv
        >>> class Doubled(SameStepCounterEnv):
        ...     gymvec_profile = gymvec_compat.Profile(postprocess=lambda obs: 2 * obs)
        ...     def step(self, action):
        ...         obs, *rest = super().step(action)
        ...         return 2 * obs, *rest
        >>> envs = gymvec_compat.wrap(Doubled(), max_episode_steps=1)
        >>> _ = envs.reset()
        >>> envs.step(torch.zeros(3, 1))[4]["final_obs"].tolist()
        [[2.0], [2.0], [2.0]]
    """

    reset_rows: str | None = None
    after_reset: Callable[[Any], Any] | None = None
    observe: str | None = None
    read_observation: Callable[[Any], Any] | None = None
    postprocess: Callable[[Any], Any] | None = None
    after_observe: Callable[[Any], Any] | None = None
    step: Callable[[Any, Any], Sequence[Any]] | None = None
    reset: Callable[[Any], Any] | None = None
    action_space: gym.Space[Any] | None = None
    physics_step: str | None = None
    constants: Sequence[str] | None = None
    row_axes: Mapping[str, int | None] | None = None

    def __post_init__(self) -> None:
        for name, value in given_fields(self).items():
            is_valid, expected = _KINDS.get(name, (callable, "a function"))
            if not is_valid(value):
                raise TypeError(f"Profile({name}={value!r}) is not valid. Pass {expected}.")


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and all(map(str.isidentifier, value.split(".")))


def _are_names(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(map(_is_name, value))


def _are_axes(value: Any) -> bool:
    return isinstance(value, Mapping) and all(
        _is_name(name) and "." not in name and (axis is None or (type(axis) is int and axis >= 0))
        for name, axis in value.items()
    )


_KINDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "reset_rows": (_is_name, "a method's name, such as 'reset_idx'"),
    "observe": (_is_name, "a method's name, such as 'compute_observations'"),
    "physics_step": (_is_name, "a method's name, such as 'scene.step'"),
    "action_space": (lambda value: isinstance(value, gym.Space), "a Gymnasium space"),
    "constants": (_are_names, "a list of attribute names, such as ['terrain_mesh']"),
    "row_axes": (_are_axes, "an axis from 0 up, or None, for each name, such as {'frames': 1}"),
}


def given_fields(profile: Profile) -> dict[str, Any]:
    return {name: value for name, value in vars(profile).items() if value is not None}


def combined(*profiles: Profile | None) -> Profile:
    """One profile, in which the fields of later ones win."""
    return Profile(**{k: v for each in profiles if each for k, v in given_fields(each).items()})


def parse_profile(name: str, value: Any) -> Profile:
    if not isinstance(value, Profile):
        raise TypeError(f"{name}={value!r} is not a profile. Pass a gymvec_compat.Profile(...).")
    return value
