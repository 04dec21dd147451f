"""Making a masked reset read as the env's own autoreset, for episodes that a wrapper has cut."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from gymvec_compat.arrays.final_obs import FinalObs, format_final_obs, read_final_obs
from gymvec_compat.arrays.info import (
    Info,
    copy_info,
    episode_entries,
    log_entries,
    merge_rows,
    select_rows,
    with_logs,
    without_finals,
)
from gymvec_compat.arrays.rows import Rows, choose
from gymvec_compat.arrays.transfer import as_tensor, as_tensors, like
from gymvec_compat.arrays.trees import Tree, copy_tree, holds_tensors
from gymvec_compat.core.autoreset import ResetPlan
from gymvec_compat.core.describe import Envs, describe
from gymvec_compat.errors import UnsupportedError

ResetRows: TypeAlias = Callable[[torch.Tensor], tuple[Any, Info]]


def reset_in_same_step(
    obs: Tree, info: Info, mask: torch.Tensor, reset: ResetRows, dense: bool
) -> tuple[Tree, Info]:
    """A step's observation and info, had it reset ``mask``'s rows too. Info holds tensors."""
    last_obs, last_info = copy_tree(as_tensors(obs)), _without_finals(info, mask.device)
    final = FinalObs(last_obs, mask)
    if own := read_final_obs(info, last_obs):
        final = FinalObs(choose(own.mask, own.batch, last_obs), mask | own.mask)
    final_info = copy_info(info.get("final_info", {}), mask.device)

    first_obs, first_info = _reset_exactly(reset, mask)
    merged = merge_rows(last_info, first_info, mask) | episode_entries(last_info)
    merged["final_info"] = merge_rows(final_info, select_rows(last_info, mask), mask)
    merged["_final_obs"], merged["_final_info"] = final.mask.clone(), final.mask.clone()
    merged["final_obs"] = format_final_obs(final, holds_tensors(obs), dense)
    return like(choose(mask, first_obs, last_obs), obs), merged


def take_filler_step(
    envs: Envs, actions: Any, rows: Rows, reset: ResetRows
) -> tuple[Any, Any, Any, Any, Info]:
    """A step of Next-Step that restarts ``rows`` too."""
    episode_log = None
    if describe(envs).is_simulator:
        # A simulator logs an episode as it resets it, and must not count the step between.
        episode_log = log_entries(_reset_exactly(reset, rows.mask)[1])
    obs, reward, terminated, truncated, info = envs.step(actions)
    plan = ResetPlan(restart=rows)
    values = plan.reward(as_tensor(reward)), *plan.flags(*as_tensors((terminated, truncated)))
    last_obs, last_info = copy_tree(as_tensors(obs)), _without_finals(info, rows.mask.device)

    first_obs, first_info = _reset_exactly(reset, rows.mask)
    if episode_log is not None:
        first_info = with_logs(first_info, episode_log)
    obs = like(choose(rows.mask, first_obs, last_obs), obs)
    info = like(merge_rows(last_info, first_info, rows.mask), reward)
    reward, terminated, truncated = like(values, reward)
    return obs, reward, terminated, truncated, info


def _reset_exactly(reset: ResetRows, mask: torch.Tensor) -> tuple[Tree, Info]:
    obs, info = reset(mask)
    if not torch.equal(as_tensor(info.get("_final_obs", mask)), mask):
        raise UnsupportedError(
            "The TimeLimit wrapper resets rows alone, but this env reset them all. Pass "
            "max_episode_steps= to wrap() or make_vec() instead."
        )
    return as_tensors(obs), _without_finals(info, mask.device)


def _without_finals(info: Info, device: torch.device) -> Info:
    """A copy, as the env's next call may overwrite its buffers."""
    return copy_info(without_finals(info), device)
