"""Ending episodes that the env believes to be running, by means of masked resets."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from gymnasium.vector import VectorEnv

from gymvec_compat.arrays.final_obs import FinalObs, format_final_obs, read_final_obs
from gymvec_compat.arrays.info import (
    FINAL_KEYS,
    Info,
    copy_info,
    episode_entries,
    log_entries,
    merge_rows,
    select_rows,
)
from gymvec_compat.arrays.rows import Rows, choose
from gymvec_compat.arrays.transfer import as_tensor, as_tensors, like, to_numpy
from gymvec_compat.arrays.trees import copy_tree, holds_tensors, tree_map
from gymvec_compat.core.actions import ActionReader
from gymvec_compat.core.describe import Envs
from gymvec_compat.core.env import ConvertedEnv
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.wrappers._step import Step

ResetRows: TypeAlias = Callable[[torch.Tensor], tuple[Any, Info]]


def restart_in_same_step(step: Step, mask: torch.Tensor, reset: ResetRows, dense: bool) -> None:
    """Reset ``mask``'s rows now, and make ``step`` read as if the env had done so."""
    model, device = step.reward, mask.device
    obs = copy_tree(as_tensors(step.obs))
    own_final = read_final_obs(step.info, obs)
    info = _plain_info(step.info, device)
    final_info = copy_info(step.info.get("final_info", {}), device)

    first_obs, reset_info = _reset_exactly(reset, mask)
    obs_now = choose(mask, as_tensors(first_obs), obs)
    final = FinalObs(obs, mask)
    if own_final is not None:
        final = FinalObs(choose(own_final.mask, own_final.batch, obs), mask | own_final.mask)
    merged = merge_rows(info, reset_info, mask) | episode_entries(info)
    merged["final_info"] = merge_rows(final_info, select_rows(info, mask), mask)
    merged["_final_obs"], merged["_final_info"] = final.mask.clone(), final.mask.clone()
    step.info = like(merged, model)
    step.info["final_obs"] = format_final_obs(final, holds_tensors(step.obs), dense)
    step.obs = like(obs_now, step.obs)


class FillerSteps:
    """Next-Step's filler step, for rows that the env would not restart by itself."""

    def __init__(self, envs: Envs, device: torch.device, is_numpy: bool) -> None:
        self.rows: Rows | None = None
        self._is_numpy, base = is_numpy, envs.unwrapped
        self._read_actions = None
        self._logs_at_resets = False
        if isinstance(base, ConvertedEnv):
            self._read_actions = ActionReader(envs.single_action_space, envs.num_envs, device, None)
            self._logs_at_resets = not isinstance(base.native, VectorEnv)

    def add(self, mask: torch.Tensor) -> None:
        self.rows = Rows.where(mask if self.rows is None else mask | self.rows.mask)

    def cancel(self, mask: torch.Tensor | None) -> None:
        """The caller has reset ``mask``'s rows; ``None`` means all."""
        if self.rows is not None:
            self.rows = None if mask is None else Rows.where(self.rows.mask & ~mask)

    def step(self, envs: Envs, actions: Any, filler: torch.Tensor, reset: ResetRows) -> Step:
        """``filler`` masks :attr:`rows` and those that the env restarts by itself."""
        assert self.rows is not None
        mask, episode_log = self.rows.mask, None
        if self._read_actions is not None:
            # Bad actions must raise before the first reset. The rows get a neutral action.
            actions = self._read_actions(actions, Rows.where(filler))
            actions = tree_map(to_numpy, actions) if self._is_numpy else actions
        if self._logs_at_resets:
            # A simulator logs an episode as it resets it, and must not count the step between.
            episode_log = log_entries(_reset_exactly(reset, mask)[1])
        step = Step(*envs.step(actions))
        obs, info = copy_tree(as_tensors(step.obs)), _plain_info(step.info, mask.device)
        step.reward, step.terminated, step.truncated = (
            like(as_tensor(values).masked_fill(mask, 0), values)
            for values in (step.reward, step.terminated, step.truncated)
        )

        first_obs, reset_info = _reset_exactly(reset, mask)
        if episode_log is not None:
            reset_info.pop("log", None)
            reset_info |= episode_log
        step.obs = like(choose(mask, as_tensors(first_obs), obs), step.obs)
        step.info = like(merge_rows(info, reset_info, mask), step.reward)
        self.rows = None
        return step


def _plain_info(info: Info, device: torch.device) -> Info:
    return copy_info({key: info[key] for key in info if key not in FINAL_KEYS}, device)


def _reset_exactly(reset: ResetRows, mask: torch.Tensor) -> tuple[Any, Info]:
    obs, info = reset(mask)
    if not torch.equal(as_tensor(info.get("_final_obs", mask)), mask):
        raise UnsupportedError(
            "The TimeLimit wrapper resets rows alone, but this env reset them all. Pass "
            "max_episode_steps= to wrap() or make_vec() instead."
        )
    return obs, _plain_info(info, mask.device)
