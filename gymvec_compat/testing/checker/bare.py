"""A simulator's own env, unconverted: what the checker holds a conversion against.

Nothing here saves or restores state, so a fault in the adapters' snapshots cannot hide in it. The
oracle for a final observation is a replay in which the step's reset simply does not happen.
"""

import copy
import functools
import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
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
#: Gets a mask of the rows that a step is about to reset, and a function that resets a mask's rows.
OnReset: TypeAlias = Callable[[torch.Tensor, Callable[[torch.Tensor], Any]], Any]


@contextmanager
def patched(patches: list[Patch]) -> Iterator[None]:
    """It writes to each instance's ``__dict__``, so none of the object's own code runs."""
    absent = object()
    originals = [(each.__dict__, name, vars(each).get(name, absent)) for each, name, _ in patches]
    try:
        for owner, name, value in patches:
            owner.__dict__[name] = value
        yield
    finally:
        for attributes, name, original in originals:
            attributes[name] = original
            if original is absent:
                del attributes[name]


class BareEnv(VectorEnv[Any, Any, Any]):
    """An Isaac-style env under a ``VectorEnv``'s names, with all its faults."""

    #: Whether the last replayed step had its reset held off.
    is_held = False

    def __init__(self, native: Any, profile: Profile) -> None:
        self.native, self.num_envs, self._profile = native, int(native.num_envs), profile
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
        if self._profile.reset is not None:
            return self._profile.reset(self.native), {}
        if options and not takes_keyword(self.native.reset, "options"):
            raise NotImplementedError(f"{type(self.native).__name__}.reset() takes no options.")
        keywords: dict[str, Any] = {"options": options} if options else {}
        if seed is not None and takes_keyword(self.native.reset, "seed"):
            keywords["seed"] = seed
        result: tuple[Any, dict[str, Any]] = self.native.reset(**keywords)
        return result

    def step(self, actions: Tree) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        return self._step(actions)

    def replay_step(
        self,
        native_actions: Tree,
        on_reset: OnReset | None,
        late: Collection[str] = (),
    ) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """A step whose resets go through ``on_reset``, or are held off if that is ``None``.

        ``late`` names the approximations whose update the step leaves out.
        """
        path, self.is_held = self._profile.reset_rows or "_reset_idx", on_reset is None
        method = Method(self.task, path) if first_of(self.task, path) else None
        own = None if method is None else method.function

        def reset_rows(*args: Any, **keywords: Any) -> Any:
            rows = next(iter((*args, *keywords.values())), None)
            if on_reset is None or own is None:
                if isinstance(rows, torch.Tensor) and rows.dtype is not torch.bool:
                    rows.resize_(0)  # So code that goes on to use these ids leaves the rows alone.
                return None
            due = torch.zeros(self.num_envs, dtype=torch.bool, device=self.native.device)
            due[slice(None) if rows is None else rows] = True

            def reset(mask: torch.Tensor) -> Any:
                if mask is due:
                    return own(*args, **keywords)
                dtype = getattr(rows, "dtype", torch.long)
                return own(mask if dtype is torch.bool else mask.nonzero()[:, 0].to(dtype))

            return on_reset(due, reset)

        with patched([*(method.hooks(reset_rows) if method else ()), *self._replay_patches(late)]):
            return self._step(copy.deepcopy(native_actions))

    def own_time_outs(self, extras: Mapping[str, Any]) -> dict[str, Any]:
        """The env's own records of the rows that have just timed out, by name."""
        found = {
            name: getattr(self.task, name, None) for name in ("reset_time_outs", "time_out_buf")
        }
        found["extras['time_outs']"] = extras.get("time_outs")
        return {name: each for name, each in found.items() if isinstance(each, torch.Tensor)}

    def __del__(self) -> None:
        """Whoever made the simulator closes it."""

    def _step(self, native_actions: Tree) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        read = self._profile.step
        result: Any = (
            read(self.native, native_actions) if read else self.native.step(native_actions)
        )
        return result  # type: ignore[no-any-return]

    def _replay_patches(self, late: Collection[str]) -> Iterator[Patch]:
        return iter(())

    def _single_space(self, kind: str) -> gym.Space[Any]:
        single: gym.Space[Any] | None = getattr(self.native, f"single_{kind}_space", None)
        single = (self._profile.action_space if kind == "action" else None) or single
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

    def step(self, actions: Tree) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        return self._step(column_for_discrete(self.single_action_space, actions))

    def _replay_patches(self, late: Collection[str]) -> Iterator[Patch]:
        task = self.task
        yield task.cfg, "compute_final_obs", False
        if "commands" in late:
            yield task.command_manager, "compute", lambda *args, **kwargs: None
        if "interval_events" in late:
            yield task.event_manager, "apply", lambda *args, **kwargs: None


class BareMultiAgent(BareIsaacLab):
    """The agents' rewards are summed, and a row ends when all its agents do."""

    def _step(self, native_actions: Tree) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        obs, rewards, *flags, extras = self.native.step(native_actions)
        if all("final_obs" in extras.get(agent, {}) for agent in obs):
            extras = extras | {"final_obs": {agent: extras[agent]["final_obs"] for agent in obs}}
        terminated, truncated = (functools.reduce(torch.logical_and, f.values()) for f in flags)
        return obs, functools.reduce(operator.add, rewards.values()), terminated, truncated, extras

    def _single_space(self, kind: str) -> gym.Space[Any]:
        return spaces.Dict(list(getattr(self.native, f"{kind}_spaces").items()))


class BareMjlab(BareEnv):
    """mjlab can hold off its own resets, but then refuses to step the ended rows."""

    def _replay_patches(self, late: Collection[str]) -> Iterator[Patch]:
        yield self.native.cfg, "auto_reset", not self.is_held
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

    def _step(self, native_actions: Tree) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._reader.step_hooks(ResetPlan(reset_ended=not self.is_held), lambda: None)
        obs, reward, terminated, truncated, info = self._reader.step(native_actions)
        return self._reader.as_groups(obs), reward, terminated, truncated, info

    def _single_space(self, kind: str) -> gym.Space[Any]:
        space: gym.Space[Any] = getattr(self._spaces, f"single_{kind}_space")
        return space


def bare_env(env: Any, converted: Any = None) -> BareEnv | None:
    """``env`` for the checker, if the oracle knows its kind. ``converted`` gives its profile."""
    env = describe(env).layers[-1] if isinstance(env, gym.Wrapper) else env
    kind = bare_class(env, converted)
    return None if kind is None else kind(env, _profile_of(env, converted))


def bare_class(env: Any, converted: Any = None) -> type[BareEnv] | None:
    if isaaclab.is_env_class(type(env)):
        is_multi_agent = any(base.__name__ == "DirectMARLEnv" for base in type(env).__mro__)
        return BareMultiAgent if is_multi_agent else BareIsaacLab
    if mjlab.LAYOUT.matches(type(env)):
        return BareMjlab
    if not (hasattr(env, "num_envs") and hasattr(env, "device")):
        return None
    profile = _profile_of(env, converted)
    if not isinstance(env, VectorEnv) and profiles.is_legged(env, profile):
        return BareLeggedGym
    mode = (getattr(env, "metadata", None) or {}).get("autoreset_mode")
    never_resets = mode is AutoresetMode.DISABLED and not isinstance(env, VectorEnv)
    return BareEnv if has_isaac_methods(env) or never_resets or profile.reset_rows else None


def _profile_of(env: Any, converted: Any) -> Profile:
    simulator = None if converted is None else describe(converted).simulator
    if isinstance(simulator, TaskSimulator):
        return simulator.task.profile
    return getattr(env, "gymvec_profile", None) or Profile()


def native_of(envs: Any) -> Any:
    """What a conversion or a :class:`BareEnv` steps. Of any other env, its ``unwrapped``."""
    described = describe(envs)
    is_adapted = described.converted is not None or isinstance(described.base, BareEnv)
    return described.base.native if is_adapted else described.base


def without_seeded_streams(env: Any) -> list[Patch]:
    """EmbodiChain seeds each call of an event anew. Under these it uses the shared generators."""
    is_embodichain = EmbodiChainSimulator.layout.matches(type(env))
    events = getattr(env, "event_manager", None) if is_embodichain else None
    return [] if events is None else [(events, "_seed", None)]
