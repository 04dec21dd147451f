"""Stable-Baselines3."""

import itertools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.final_obs import is_object_array
from gymvec_compat.arrays.final_obs import split_rows as split_batch
from gymvec_compat.arrays.info import FINAL_KEYS, Info, is_per_row, split_rows
from gymvec_compat.arrays.rows import take_rows
from gymvec_compat.arrays.transfer import CPU, Transfer, to_numpy
from gymvec_compat.arrays.trees import Tree, tree_map
from gymvec_compat.core.describe import describe
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.trainers.common import (
    BOUND_ACTIONS,
    Groups,
    Source,
    check_actions,
    named,
    needs_extra,
)

with needs_extra("sb3"):
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import VecEnv

__all__ = ["Sb3Env"]

_NOT_FOR_ROWS = FINAL_KEYS | {"log", "episode", "_episode", "cut_short", "_cut_short"}


class Sb3Env(VecEnv):  # type: ignore[misc]
    """What :func:`~gymvec_compat.trainers.to_sb3` returns. It does ``Monitor``'s work too."""

    def __init__(self, envs: Any, *, all_info: bool = False, **options: Any) -> None:
        self._source = source = Source(envs, options, numpy=True)
        described = describe(source.envs)
        self._single_envs: Any = described.source if described.is_made_of_single_envs else None
        self._groups = Groups(source.envs.single_observation_space)
        _check_spaces(self._groups.policy_space, source.envs.single_action_space)
        super().__init__(
            source.num_envs, self._groups.policy_space, source.envs.single_action_space
        )
        self._all_info = all_info
        self._download = None if source.device == CPU else Transfer(CPU)
        self._actions: Any = None
        self._returns = np.zeros(source.num_envs)
        self._first_steps = np.zeros(source.num_envs, dtype=np.int64)
        self._steps = 0
        self._start_time = time.time()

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
        self._returns[:], self._first_steps[:] = 0, self._steps
        obs, info = self._on_host((self._groups.policy(obs), _row_entries(info)))
        self.reset_infos: list[Info] = split_rows(info, self.num_envs, keep_shared=False)
        return obs

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, Any, Any, list[Info]]:
        obs, reward, terminated, truncated, info = self._source.step(self._actions)
        ending = self._ending(info) if "final_obs" in info else {}
        entries = _row_entries(info) if self._all_info else {}
        obs, reward, terminated, truncated, ending, entries = self._on_host(
            (self._groups.policy(obs), reward, terminated, truncated, ending, entries)
        )
        self._steps += 1
        self._returns += reward
        dones = terminated | truncated
        # One shared dict would be faster, but wrappers and callbacks write into these.
        infos: list[Info] = [{} for _ in itertools.repeat(None, self.num_envs)]
        if entries:
            self._fill(infos, (~dones).nonzero()[0], entries)
        if ending:
            self._describe_endings(infos, dones.nonzero()[0], terminated, ending)
        return obs, reward.astype(np.float32, copy=False), dones, infos

    def close(self) -> None:
        self._source.envs.close()

    def get_images(self) -> Sequence[Any]:
        frames: Any = self._on_host(self._source.envs.render())
        return [frames] if getattr(frames, "ndim", None) == 3 else list(frames)

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        """Each row's part of a per-row array, and any other value once for each row."""
        if self._is_in_single_envs(attr_name):
            values = self._single_envs.get_attr(attr_name)
        else:
            value = getattr(self._source.owner_of(attr_name), attr_name)
            values = self._for_each_row(value)
        return [values[row] for row in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        rows = list(self._get_indices(indices))
        if self._is_in_single_envs(attr_name):
            old = enumerate(self.get_attr(attr_name))
            self._single_envs.set_attr(attr_name, [value if r in rows else v for r, v in old])
            return
        owner = self._source.owner_of(attr_name)
        if is_per_row(current := getattr(owner, attr_name), self.num_envs):
            is_tensor = isinstance(current, torch.Tensor)
            current[rows] = torch.as_tensor(value).to(current) if is_tensor else value
        else:
            self._check_all_rows(f"set_attr({attr_name!r})", rows)
            setattr(owner, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any
    ) -> list[Any]:
        """Calls a batched env's method once, for all rows."""
        self._check_all_rows(f"env_method({method_name!r})", list(self._get_indices(indices)))
        if self._is_in_single_envs(method_name):
            return list(self._single_envs.call(method_name, *args, **kwargs))
        method = getattr(self._source.owner_of(method_name), method_name)
        return self._for_each_row(method(*args, **kwargs))

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _ending(self, info: Info) -> Info:
        """What ended rows need of ``info``. Only their final observations leave a GPU."""
        ending: Info = {key: info[key] for key in ("log", "episode", "_episode") if key in info}
        ending["final_info"] = _row_entries(info.get("final_info", {}))
        final_obs, ended = info["final_obs"], info["_final_obs"]
        if is_object_array(final_obs):
            each_row = final_obs[self._on_host(ended)]
            ending["each_final_obs"] = [self._groups.policy(obs) for obs in each_row]
        elif self._download is None:
            ids = to_numpy(ended).nonzero()[0]
            ending["final_obs"] = tree_map(
                lambda leaf: to_numpy(leaf)[ids], self._groups.policy(final_obs)
            )
        else:
            ending["final_obs"] = take_rows(self._groups.policy(final_obs), ended.nonzero()[:, 0])
        return ending

    def _describe_endings(self, infos: list[Info], ids: Any, terminated: Any, ending: Info) -> None:
        ended = self._fill(infos, ids, ending["final_info"])
        returns, lengths = self._returns[ids], self._steps - self._first_steps[ids]
        self._returns[ids], self._first_steps[ids] = 0, self._steps
        if "_episode" in ending and {"r", "l"} <= ending["episode"].keys():
            # A wrapper's statistics are from beneath any reward scaling, as Monitor's would be.
            has, episode = ending["_episode"][ids], ending["episode"]
            returns = np.where(has, episode["r"][ids], returns)
            lengths = np.where(has, episode["l"][ids], lengths)
        now, log = round(time.time() - self._start_time, 6), ending.get("log")
        each_obs = ending.get("each_final_obs") or split_batch(ending["final_obs"], len(ids))
        rows = (ended, each_obs, terminated[ids].tolist(), returns.tolist(), lengths.tolist())
        for info, obs, is_terminal, total, length in zip(*rows, strict=True):
            info["terminal_observation"] = obs
            info["TimeLimit.truncated"] = not is_terminal
            info["episode"] = {"r": total, "l": length, "t": now}
            if log:
                info["log"] = dict(log)

    def _fill(self, infos: list[Info], ids: Any, entries: Info) -> list[Info]:
        """Give the rows ``ids`` their own parts of ``entries``, and return their dicts."""
        rows = ids.tolist()
        parts = split_rows(entries, self.num_envs, rows, keep_shared=False)
        for row, part in zip(rows, parts, strict=True):
            infos[row] = part
        return parts

    def _on_host(self, tree: Tree) -> Tree:
        return tree_map(to_numpy, tree if self._download is None else self._download(tree))

    def _is_in_single_envs(self, name: str) -> bool:
        owners = self._source.owners
        return self._single_envs is not None and not any(hasattr(each, name) for each in owners)

    def _for_each_row(self, value: Any) -> list[Any]:
        if not is_per_row(value, self.num_envs):
            return [value] * self.num_envs
        return list(np.array(value.detach().cpu() if isinstance(value, torch.Tensor) else value))

    def _check_all_rows(self, call: str, rows: list[int]) -> None:
        if set(rows) != set(range(self.num_envs)):
            raise UnsupportedError(
                f"{call} was asked for the rows {rows}, but it reaches all {self.num_envs} rows "
                "of a batched env. Leave indices out."
            )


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
