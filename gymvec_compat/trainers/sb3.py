"""Stable-Baselines3."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

from gymvec_compat.arrays.final_obs import is_object_array
from gymvec_compat.arrays.final_obs import split_rows as split_batch
from gymvec_compat.arrays.info import FINAL_KEYS, Info, split_rows
from gymvec_compat.arrays.rows import take_rows
from gymvec_compat.arrays.transfer import CPU, Transfer, as_tensor, as_tensors, to_numpy
from gymvec_compat.arrays.trees import Tree, tree_map
from gymvec_compat.core.attributes import Attribute
from gymvec_compat.core.layers import find_attribute
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.trainers.common import (
    BOUND_ACTIONS,
    Groups,
    Source,
    TaskAccess,
    check_actions,
    named,
    needs_extra,
)
from gymvec_compat.trainers.endings import DivergenceGuard, is_plain, task_log
from gymvec_compat.trainers.sb3_cnn import ChannelsLastCNN
from gymvec_compat.trainers.sb3_episodes import EpisodeLog

with needs_extra("sb3"):
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import VecEnv

__all__ = ["ChannelsLastCNN", "Sb3Env"]

_NOT_FOR_ROWS = FINAL_KEYS | {"log", "episode", "_episode", "cut_short", "_cut_short"}
#: Of a goal env. They take any number of goals and change nothing, so they belong to no row.
_GOAL_METHODS = ("compute_reward", "compute_terminated", "compute_truncated")


class Sb3Env(TaskAccess, VecEnv):  # type: ignore[misc]
    """What :func:`~gymvec_compat.trainers.to_sb3` returns. It does ``Monitor``'s work too."""

    def __init__(
        self, envs: Any, *, all_info: bool = False, monitor: bool = True, **options: Any
    ) -> None:
        self._source = source = Source(envs, options, numpy=True)
        self._groups = Groups(source.envs.single_observation_space)
        _check_spaces(self._groups.policy_space, source.envs.single_action_space)
        super().__init__(
            source.num_envs, self._groups.policy_space, source.envs.single_action_space
        )
        self._all_info = all_info
        self._episodes = EpisodeLog(source.envs, monitor)
        self._guard = DivergenceGuard()
        self._download = None if source.device == CPU else Transfer(CPU)
        self._actions: Any = None

    def reset(self) -> Any:
        options = self._options[0]
        if any(each != options for each in self._options):
            raise UnsupportedError(
                "set_options was given other options for some rows, but all rows are reset by "
                "one call. Pass one dict."
            )
        obs, info = self._source.envs.reset(seed=self._seeds[0], options=options or None)
        self._reset_seeds()
        self._reset_options()
        self._episodes.restart()
        obs, info = self._on_host((self._groups.policy(obs), _row_entries(info)))
        self._guard.see(obs)
        self.reset_infos: list[Info] = self._split(info)
        return obs

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, Any, Any, list[Info]]:
        obs, reward, terminated, truncated, info = self._source.step(self._actions)
        statistics = self._episodes.find_statistics(info)
        ending = self._ending(info) | {"statistics": statistics} if "final_obs" in info else {}
        entries = _row_entries(info if self._all_info else _objects(info))
        obs, reward, terminated, truncated, ending, entries = self._on_host(
            (self._groups.policy(obs), reward, terminated, truncated, ending, entries)
        )
        self._guard.see(obs)
        self._episodes.add_step(reward)
        dones = terminated | truncated
        # One shared dict would be faster, but wrappers and callbacks write into these.
        infos: list[Info] = [{} for _ in itertools.repeat(None, self.num_envs)]
        if entries:
            self._fill(infos, (~dones).nonzero()[0], entries)
        if ending:
            self._describe_endings(infos, dones.nonzero()[0], obs, terminated, ending)
        return obs, reward.astype(np.float32, copy=False), dones, infos

    def close(self) -> None:
        self._source.envs.close()

    def get_images(self) -> Sequence[Any]:
        frames: Any = self._on_host(self._source.envs.render())
        return [frames] if getattr(frames, "ndim", None) == 3 else list(frames)

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        """Each row's part of a per-row array, and any other value once for each row."""
        attribute = find_attribute(self._source.envs, attr_name)
        is_plain = attribute.exists and not attribute.in_single_envs
        value = getattr(attribute.owner, attribute.name) if is_plain else attribute.call()
        values = attribute.for_each_row(value, numpy=True)
        return [values[row] for row in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        attribute, rows = find_attribute(self._source.envs, attr_name), self._get_indices(indices)
        try:
            attribute.write([value] * len(rows), rows)
        except UnsupportedError as error:
            raise UnsupportedError(f"{error} Leave indices out.") from None

    def env_method(
        self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any
    ) -> list[Any]:
        """Calls a batched env's method once, for all rows."""
        method, rows = find_attribute(self._source.envs, method_name), self._get_indices(indices)
        if method.in_single_envs and isinstance(method.owner, SyncVectorEnv):
            singles = (method.owner.envs[row] for row in rows)
            return [each.get_wrapper_attr(method_name)(*args, **kwargs) for each in singles]
        if method_name in _GOAL_METHODS and not method.in_single_envs:
            return [_call_on_goals(method, *args, **kwargs)] * len(rows)
        if method_name not in _GOAL_METHODS and set(rows) != set(range(self.num_envs)):
            raise UnsupportedError(
                f"env_method({method_name!r}) was asked for the rows {list(rows)}, but it reaches "
                f"all {self.num_envs} rows of a batched env. Leave indices out."
            )
        results = method.for_each_row(method.call(*args, **kwargs), numpy=True)
        return [results[row] for row in rows]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _ending(self, info: Info) -> Info:
        """What ended rows need of ``info``. Only their final observations leave a GPU."""
        final_info = info.get("final_info", {})
        ending: Info = {"log": task_log(info), "final_info": _row_entries(final_info)}
        final_obs, ended = info["final_obs"], info["_final_obs"]
        if is_object_array(final_obs):
            each_row = map(self._groups.policy, final_obs[self._on_host(ended)])
            ending["final_obs"] = tree_map(_stack, *each_row)
        elif self._download is None:
            ids = to_numpy(ended).nonzero()[0]
            ending["final_obs"] = tree_map(
                lambda leaf: to_numpy(leaf)[ids], self._groups.policy(final_obs)
            )
        else:
            ending["final_obs"] = take_rows(
                self._groups.policy(final_obs), self._source.ended_ids(info)
            )
        return ending

    def _describe_endings(
        self, infos: list[Info], ids: Any, obs: Tree, terminated: Any, ending: Info
    ) -> None:
        last, terminal = ending["final_obs"], terminated[ids]
        if not is_plain(last):
            rows = as_tensors((last, tree_map(lambda leaf: leaf[ids], obs), np.arange(len(ids))))
            last, diverged = tree_map(to_numpy, self._guard.replace(*rows))
            terminal |= diverged
        ended = self._fill(infos, ids, ending["final_info"])
        episodes, log = self._episodes.finish(ids, ending["statistics"]), ending["log"]
        rows = (ended, split_batch(last, len(ids)), terminal.tolist(), episodes)
        for info, final_obs, is_terminal, episode in zip(*rows, strict=True):
            info["terminal_observation"] = final_obs
            info["TimeLimit.truncated"] = not is_terminal
            if episode is not None:
                info["episode"] = episode
            if log:
                info["log"] = dict(log)

    def _fill(self, infos: list[Info], ids: Any, entries: Info) -> list[Info]:
        """Give the rows ``ids`` their own parts of ``entries``, and return their dicts."""
        rows = ids.tolist()
        parts = self._split(entries, rows)
        for row, part in zip(rows, parts, strict=True):
            infos[row] = part
        return parts

    def _split(self, info: Info, rows: list[int] | None = None) -> list[Info]:
        return split_rows(info, self.num_envs, rows, keep_shared=False, split_lists=True)

    def _on_host(self, tree: Tree) -> Tree:
        return tree_map(to_numpy, tree if self._download is None else self._download(tree))


def _call_on_goals(method: Attribute, *args: Any, **kwargs: Any) -> Any:
    """A task on a torch device gets the replay buffer's arrays as tensors."""
    device = getattr(method.owner, "device", None)

    def convert(value: Any) -> Any:
        is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        return as_tensor(value).to(device) if is_numeric and device is not None else value

    result = method.call(*map(convert, args), **{k: convert(v) for k, v in kwargs.items()})
    return to_numpy(result.detach().cpu()) if isinstance(result, torch.Tensor) else result


def _objects(info: Info) -> Info:
    """The entries of text and other objects, which are on the host already, with their masks."""
    kept: Info = {}
    for key, value in info.items():
        if isinstance(value, torch.Tensor) or key in _NOT_FOR_ROWS:
            continue
        if isinstance(value, dict):
            if nested := _objects(value):
                kept[key] = nested
        elif isinstance(value, list | tuple) or (
            isinstance(value, np.ndarray) and value.dtype.kind in "OSU"
        ):
            kept[key] = value
    return kept | {f"_{key}": info[f"_{key}"] for key in kept if f"_{key}" in info}


def _stack(*rows: Any) -> Any:
    return torch.stack(rows) if isinstance(rows[0], torch.Tensor) else np.array(rows)


def _row_entries(info: Info) -> Info:
    return {key: value for key, value in info.items() if key not in _NOT_FOR_ROWS}


def _check_spaces(observations: Any, actions: Any) -> None:
    kinds = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    check_actions(actions, "Stable-Baselines3", *kinds)
    if isinstance(actions, spaces.Box) and not actions.is_bounded():
        raise UnsupportedError(
            f"Stable-Baselines3 needs finite action bounds, but this env's actions are {actions}. "
            + BOUND_ACTIONS
        )
    parts = observations.values() if isinstance(observations, spaces.Dict) else [observations]
    if any(named(part) is not None for part in parts):
        raise UnsupportedError(
            f"Stable-Baselines3 takes an array or a flat Dict, but the policy's observation is "
            f"{observations}. Pass obs_group, or use gymvec_compat.wrappers.FlattenObservation."
        )
