"""Envs in the style of legged_gym, as Genesis's examples, HumanoidVerse and LeggedLab are."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.info import Info, is_per_row
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.spaces import Space, fit_space
from gymvec_compat.arrays.trees import Tree, tree_leaves
from gymvec_compat.core.autoreset import ResetPlan
from gymvec_compat.core.profile import Profile, combined
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.reset_point.calls import ResetCall
from gymvec_compat.simulators.reset_point.methods import first_of
from gymvec_compat.simulators.reset_point.task import Task
from gymvec_compat.state.discovery import Scope
from gymvec_compat.state.hooks import Hook, Hooks
from gymvec_compat.state.journal import WatchingJournal
from gymvec_compat.state.rng import GeneratorStates
from gymvec_compat.state.tensors import address_of, version_of

_RESETS = ("reset_idx", "_reset_idx", "reset_envs_idx")
_PASSES = (
    *("compute_observations", "_compute_observations", "compute_observation"),
    *("_update_observation", "_update_observations", "_get_observations"),
)
_ACTION_COUNTS = ("num_actions", "dim_actions")


def reset_name(env: Any) -> str | None:
    """LeggedLab has one ``reset``, which must be given rows."""
    takes_rows = False
    if callable(reset := getattr(env, "reset", None)):
        first = next(iter(inspect.signature(reset).parameters.values()), None)
        takes_rows = first is not None and first.name == "env_ids" and first.default is first.empty
    return first_of(env, *_RESETS) or ("reset" if takes_rows else None)


def has_its_attributes(env: Any) -> bool:
    return any(hasattr(env, name) for name in (*_ACTION_COUNTS, "obs_buf"))


class LeggedTask(Task):
    """Its observation becomes a dict: ``policy`` and perhaps ``critic``, or its own groups."""

    def __init__(self, env: Any, user_profile: Profile, scope: Scope) -> None:
        has_pure_getter, getter_computes = _examine_getter(env, user_profile, scope)
        self._getter = env.get_observations if has_pure_getter else None
        count = next((getattr(env, name) for name in _ACTION_COUNTS if hasattr(env, name)), None)
        built_in = Profile(
            reset_rows=reset_name(env),
            observe=first_of(env, *_PASSES) or ("get_observations" if getter_computes else None),
            action_space=count and spaces.Box(-np.inf, np.inf, (int(count),), np.float32),
        )
        super().__init__(env, combined(built_in, user_profile), scope)
        self._declares_after_observe = user_profile.after_observe is not None
        self._groups: list[str] | None = None
        self._is_reset_held = False
        self._calls_reset_for_no_rows = False

    @property
    def attributes(self) -> Any:
        return _WithStepDt(self.env)

    def spaces(self, observe: Callable[[], Tree]) -> tuple[Space, Space]:
        if self.profile.action_space is None:
            raise UnsupportedError(
                f"{type(self.env).__name__} lacks num_actions. "
                + self.advice("action_space=...", "the space of one row")
            )
        sample = self.as_groups(self.sample(observe))
        self._groups = list(sample)
        return fit_space(None, sample), self.profile.action_space

    def native_reset(self, **keywords: Any) -> tuple[Tree, Info]:
        env, profile = self.env, self.profile
        if hasattr(env, "reset_all"):
            result = env.reset_all()
        elif profile.reset_rows == "reset" and self.pass_method is not None:
            env.reset(torch.arange(self.num_envs, device=self.device))
            observe = getattr(self.pass_method.owner, self.pass_method.name)
            return self.read_observation(observe()), self.extras
        else:
            result = env.reset(**keywords)
        # An inline env's reset() can return fewer groups than its step().
        is_kept = self.pass_method is None and self._getter is not None
        return self._observation(None if is_kept else result), self.extras

    def first_observation(self, returned: Tree, look: Callable[[], Tree]) -> Tree:
        """A ``reset`` that runs no pass returns the observation from before it, so look."""
        with suppress(AttributeError):  # The pass may read what only the first step makes.
            return look()
        return returned

    def step_hooks(self, plan: ResetPlan, reach_reset_point: Callable[[], None]) -> list[Hook]:
        env, self._is_reset_held = self.env, not plan.reset_ended
        call = self.reset_call
        self._calls_reset_for_no_rows |= call is not None and call.is_empty
        # Such an env reaches our hook only if a row ends, so the filler rows are made to time out.
        needs_ending = not (self.pass_method or self._calls_reset_for_no_rows)
        if needs_ending and plan.restart and hasattr(env, "max_episode_length"):
            env.episode_length_buf[plan.restart.ids] = int(env.max_episode_length)
        return []

    def native_step(self, actions: Tree) -> Any:
        env = self.env
        old: Any = self.extras.get("time_outs")
        version = version_of(old) if isinstance(old, torch.Tensor) else -1
        result = env.step({"actions": actions} if hasattr(env, "dim_actions") else actions)

        values = list(result) if isinstance(result, tuple | list) else []
        at = next((at for at in (3, 4) if at < len(values) and isinstance(values[at], dict)), 0)
        is_read = at and all(isinstance(each, torch.Tensor) for each in values[at - 2 : at])
        if not is_read or values[at - 2].dtype is torch.bool:
            five = "a function that returns (obs, reward, terminated, truncated, info)"
            raise self.refusal(
                "must return (obs, reward, dones, extras), with or without the privileged "
                "observation after obs",
                self.advice("step=lambda env, actions: ...", five),
            )
        (reward, dones, extras), more = values[at - 2 : at + 1], tuple(values[at + 1 :])
        obs = self._observation((values[0], values[1] if at == 4 else extras))
        time_outs: Any = extras.get("time_outs")
        if not isinstance(time_outs, torch.Tensor):
            time_outs = torch.zeros_like(dones)
        elif self._is_reset_held and time_outs is old and version_of(time_outs) == version:
            time_outs = self._time_outs_without_reset(time_outs, dones, version >= 0)
        # A fall on the very last step counts as a time-out, as it does for RSL-RL.
        dones, time_outs = dones.bool(), time_outs.bool().reshape(dones.shape)
        info = extras | {"step_values": more} if more else extras
        return obs, reward, dones & ~time_outs, dones & time_outs, info

    def _time_outs_without_reset(
        self, entry: torch.Tensor, dones: torch.Tensor, is_surely_old: bool
    ) -> torch.Tensor:
        """legged_gym puts them into ``extras`` in its reset, which Next-Step holds back."""
        own = getattr(self.env, "time_out_buf", None)
        if isinstance(own, torch.Tensor):
            return own
        if is_surely_old and dones.any():
            raise self.refusal(
                "sets extras['time_outs'] only in its reset, which this mode holds back",
                "Set it in every step, or keep it in self.time_out_buf.",
            )
        return entry

    def reset_rows(self, rows: Rows, like: ResetCall | None = None) -> Any:
        known = like or self.reset_call
        if known is not None and known.names_rows:
            return super().reset_rows(rows, like)
        try:
            return super().reset_rows(rows, like)
        except (RuntimeError, IndexError):
            # No call has shown its form yet, and Genesis's examples take nothing but a mask.
            return super().reset_rows(rows, self.call_with(rows.mask))

    def read_observation(self, result: Any) -> Tree:
        read = self.profile.read_observation
        return self._observation(result) if read is None else read(self.env)

    def as_groups(self, obs: Tree) -> Tree:
        groups = dict(obs.items()) if hasattr(obs, "keys") else {"policy": obs}
        if lost := [name for name in self._groups or () if name not in groups]:
            raise self.refusal(
                f"returns the groups {list(groups)}, but {self.profile.observe}() makes {lost}",
                self.advice("postprocess=lambda obs: ...", "a function that regroups them so"),
            )
        return {name: groups[name] for name in self._groups or groups}

    def learn_after_observe(self, names: list[str]) -> list[str]:
        """By convention, ``step`` ends by keeping each ``x`` as ``last_x``."""
        if self._declares_after_observe:
            return []
        env = self.env
        kept = [name for name in names if _is_kept(getattr(env, name, None), _source(env, name))]
        keep = functools.partial(_keep_last, sorted(kept, key=len, reverse=True)) if kept else None
        self.profile = dataclasses.replace(self.profile, after_observe=keep)
        return [name for name in names if name not in kept]

    def _observation(self, given: Any) -> Tree:
        """From what the env returned, or else from where it keeps it."""
        env = self.env
        if given is None and self._getter is not None:
            given = self._getter()
        elif given is None:
            given = getattr(env, "obs_buf_dict", None) or getattr(env, "obs_buf", None)
        obs: Any
        obs, second, *_ = (*given, None) if isinstance(given, tuple | list) else (given, None)
        if hasattr(obs, "keys"):  # RSL-RL 3 has a TensorDict.
            return dict(obs.items())
        if not is_per_row(obs, self.num_envs):
            raise UnsupportedError(
                f"{type(env).__name__} has no observation of {self.num_envs} rows in obs_buf. "
                + self.advice("read_observation=lambda env: ...", "a function that returns it")
            )
        extras = second if isinstance(second, dict) else self.extras
        critic = second if isinstance(second, torch.Tensor) else None
        critic = getattr(env, "privileged_obs_buf", None) if critic is None else critic
        critic = extras.get("observations", {}).get("critic") if critic is None else critic
        return obs if critic is None else {"policy": obs, "critic": critic}


def _examine_getter(env: Any, user_profile: Profile, scope: Scope) -> tuple[bool, bool]:
    """Whether ``get_observations`` is safe to call at any time, and whether it computes."""
    if first_of(env, "get_observations") is None:
        return False, False
    observe, passes = user_profile.observe or first_of(env, *_PASSES), list[Any]()
    owner = getattr(env.get_observations, "__self__", env)
    hooks = [(owner, observe, lambda *args, **kwargs: passes.append(args))] if observe else []
    journal = WatchingJournal(scope, is_repeatable=False)
    draws = GeneratorStates(journal.generators(torch.device("cpu")))
    try:
        with journal, Hooks(hooks):
            result = env.get_observations()
    except Exception:  # It needs a reset first, or the result of the pass.
        return False, False
    finally:
        has_drawn = bool(draws.moved())
        journal.undo()
        draws.restore()
    obs = result[0] if isinstance(result, tuple | list) else result
    leaves = [each for each in tree_leaves(obs) if isinstance(each, torch.Tensor)]
    computes = not {*map(address_of, leaves)} <= {*map(address_of, journal.state.tensors)}
    extras = getattr(env, "extras", None)
    has_state = any(container is not extras for container, _, _ in journal.changes())
    return not (passes or has_drawn or has_state or (computes and not observe)), computes


def _source(env: Any, name: str) -> Any:
    if name == "last_root_vel" and hasattr(env, "root_states"):
        return env.root_states[:, 7:13]
    return getattr(env, name.removeprefix("last_"), None) if name.startswith("last_") else None


def _is_kept(last: Any, source: Any) -> bool:
    return all(map(torch.is_tensor, (last, source))) and torch.equal(last, source)


def _keep_last(names: list[str], env: Any) -> None:
    for name in names:
        getattr(env, name)[:] = _source(env, name)


class _WithStepDt:
    """The env, whose ``dt`` is called ``step_dt`` too."""

    def __init__(self, env: Any) -> None:
        self._env = env

    def __getattr__(self, name: str) -> Any:
        env = object.__getattribute__(self, "_env")
        return getattr(env, "dt" if name == "step_dt" and not hasattr(env, name) else name)
