"""A simulator's own env, unconverted: what the checker compares a conversion with.

All that the checker knows of particular simulators is here. Nothing saves or restores state, so a
fault in the adapters' snapshots cannot hide from it.
"""

import functools
import operator
from collections.abc import Collection, Iterator
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from gymvec_compat.arrays.spaces import unbatch_space
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.autoreset import ResetPlan
from gymvec_compat.core.describe import describe, has_isaac_methods
from gymvec_compat.core.options import takes_keyword
from gymvec_compat.core.profile import Profile
from gymvec_compat.simulators import isaaclab, mjlab, profiles
from gymvec_compat.simulators.embodichain import EmbodiChainSimulator
from gymvec_compat.simulators.isaaclab.task import column_for_discrete
from gymvec_compat.simulators.reset_point.base import TaskSimulator
from gymvec_compat.simulators.reset_point.methods import Method, first_of

#: An object, the name of an attribute, and what takes its place.
Patch: TypeAlias = tuple[Any, str, Any]


class BareEnv(VectorEnv[Any, Any, Any]):
    """An Isaac-style env under a ``VectorEnv``'s names, with all its faults."""

    def __init__(self, native: Any, profile: Profile) -> None:
        self.native, self.num_envs, self.profile = native, int(native.num_envs), profile
        self.spec = getattr(native, "spec", None)
        declared = getattr(native, "metadata", None) or {}
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, **declared}
        self.single_observation_space = self._single_space("observation")
        self.single_action_space = self._single_space("action")
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    @property
    def task(self) -> Any:
        """The object that counts steps and resets rows."""
        return self.native

    @property
    def max_episode_length(self) -> int:
        return int(self.task.max_episode_length)

    @property
    def episode_length_buf(self) -> Any:
        return self.task.episode_length_buf

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if self.profile.reset is not None:
            return self.profile.reset(self.native), {}
        if options and not takes_keyword(self.native.reset, "options"):
            raise NotImplementedError(f"{type(self.native).__name__}.reset() takes no options.")
        keywords: dict[str, Any] = {"options": options} if options else {}
        if seed is not None and takes_keyword(self.native.reset, "seed"):
            keywords["seed"] = seed
        result: tuple[Any, dict[str, Any]] = self.native.reset(**keywords)
        return result

    def step(self, actions: Tree) -> Any:
        return self.native_step(self.native_actions(actions))

    def native_actions(self, actions: Tree) -> Tree:
        return actions

    def native_step(self, actions: Tree) -> Any:
        step = self.profile.step
        return step(self.native, actions) if step else self.native.step(actions)

    def reset_method(self) -> Method | None:
        """The one through which ``step`` resets some rows."""
        path = first_of(self.task, self.profile.reset_rows or "_reset_idx")
        return None if path is None else Method(self.task, path)

    def replay_patches(self, is_held: bool, late: Collection[str]) -> Iterator[Patch]:
        """For one step of a replay. ``late`` names approximations whose update it leaves out."""
        return iter(())

    def __del__(self) -> None:
        """Whoever made the simulator closes it."""

    def _single_space(self, kind: str) -> gym.Space[Any]:
        single: gym.Space[Any] | None = getattr(self.native, f"single_{kind}_space", None)
        single = (self.profile.action_space if kind == "action" else None) or single
        batched = getattr(self.native, f"{kind}_space", None)
        if single is None and batched is not None:
            return unbatch_space(batched, self.num_envs)
        return spaces.Dict() if single is None else single


class BareIsaacLab(BareEnv):
    """Direct and manager-based envs, and what ``multi_agent_to_single_agent`` returns."""

    @property
    def task(self) -> Any:
        is_joined = type(self.native).__module__ == "isaaclab.envs.utils.marl"
        return self.native.env if is_joined else self.native

    def native_actions(self, actions: Tree) -> Tree:
        return column_for_discrete(self.single_action_space, actions)

    def replay_patches(self, is_held: bool, late: Collection[str]) -> Iterator[Patch]:
        task = self.task
        yield task.cfg, "compute_final_obs", False
        if "commands" in late:
            yield task.command_manager, "compute", lambda *args, **kwargs: None
        if "interval_events" in late:
            yield task.event_manager, "apply", lambda *args, **kwargs: None


class BareMultiAgent(BareIsaacLab):
    """The agents' rewards are summed, and a row ends when all its agents do."""

    def native_step(self, actions: Tree) -> Any:
        obs, rewards, *flags, extras = self.native.step(actions)
        if all("final_obs" in extras.get(agent, {}) for agent in obs):
            extras = extras | {"final_obs": {agent: extras[agent]["final_obs"] for agent in obs}}
        terminated, truncated = (functools.reduce(torch.logical_and, f.values()) for f in flags)
        return obs, functools.reduce(operator.add, rewards.values()), terminated, truncated, extras

    def _single_space(self, kind: str) -> gym.Space[Any]:
        return spaces.Dict(list(getattr(self.native, f"{kind}_spaces").items()))


class BareMjlab(BareEnv):
    """mjlab can hold off its own resets, but then refuses to step the ended rows."""

    def replay_patches(self, is_held: bool, late: Collection[str]) -> Iterator[Patch]:
        yield self.native.cfg, "auto_reset", not is_held
        yield self.native, "_manual_reset_pending", torch.zeros_like(self.episode_length_buf).bool()

    def _single_space(self, kind: str) -> gym.Space[Any]:
        def convert(space: Any) -> gym.Space[Any]:
            if hasattr(space, "spaces"):
                return spaces.Dict([(key, convert(each)) for key, each in space.spaces.items()])
            return spaces.Box(-np.inf, np.inf, space.shape)

        return convert(getattr(self.native, f"single_{kind}_space"))


class BareLeggedGym(BareEnv):
    """Its observation groups and its two flags are read as the adapter reads them."""

    def __init__(self, native: Any, profile: Profile) -> None:
        self._reader = profiles.task_of(native, profile)
        self._spaces = TaskSimulator(self._reader)
        super().__init__(native, self._reader.profile)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        return self._reader.as_groups(self._reader.reset(seed, options or {})[0]), {}

    def native_step(self, actions: Tree) -> Any:
        obs, reward, terminated, truncated, info = self._reader.step(actions)
        return self._reader.as_groups(obs), reward, terminated, truncated, info

    def replay_patches(self, is_held: bool, late: Collection[str]) -> Iterator[Patch]:
        yield from self._reader.step_hooks(ResetPlan(reset_ended=not is_held), lambda: None)

    def _single_space(self, kind: str) -> gym.Space[Any]:
        space: gym.Space[Any] = getattr(self._spaces, f"single_{kind}_space")
        return space


def bare_env(env: Any, profile: Profile | None = None) -> BareEnv | None:
    """``env`` as a ``VectorEnv``, if it is of a kind that the checker knows."""
    env = describe(env).layers[-1] if isinstance(env, gym.Wrapper) else env
    profile = profile or getattr(env, "gymvec_profile", None) or Profile()
    if isaaclab.is_env_class(type(env)):
        is_multi_agent = any(base.__name__ == "DirectMARLEnv" for base in type(env).__mro__)
        return (BareMultiAgent if is_multi_agent else BareIsaacLab)(env, profile)
    if is_mjlab(env):
        return BareMjlab(env, profile)
    if not (hasattr(env, "num_envs") and hasattr(env, "device")):
        return None
    if not isinstance(env, VectorEnv) and profiles.is_legged(env, profile):
        return BareLeggedGym(env, profile)
    mode = (getattr(env, "metadata", None) or {}).get("autoreset_mode")
    is_known = has_isaac_methods(env) or mode is AutoresetMode.DISABLED or profile.reset_rows
    return BareEnv(env, profile) if is_known else None


def is_mjlab(env: Any) -> bool:
    return mjlab.LAYOUT.matches(type(env))


def native_of(envs: Any) -> Any:
    """What a conversion or a :class:`BareEnv` steps. Of any other env, its ``unwrapped``."""
    described = describe(envs)
    is_adapted = described.converted is not None or isinstance(described.base, BareEnv)
    return described.base.native if is_adapted else described.base


def task_reader(envs: Any) -> Any:
    """What calls the simulator's env, with its ``profile`` and ``native_actions``; or ``None``."""
    base, simulator = describe(envs).base, describe(envs).simulator
    if isinstance(simulator, TaskSimulator):
        return simulator.task
    return base if isinstance(base, BareEnv) else None


def resets_within_step(base: Any) -> bool:
    """Whether the simulator's own autoreset runs. Disabled may only hold its result back."""
    described = describe(base)
    holds_starts = getattr(described.simulator, "has_held_starts", False)
    return holds_starts or described.mode is AutoresetMode.SAME_STEP


def use_shared_generators(env: Any) -> None:
    """EmbodiChain seeds each call of an event anew, unless its event manager has no seed."""
    if EmbodiChainSimulator.layout.matches(type(env)) and getattr(env, "event_manager", None):
        env.event_manager._seed = None
