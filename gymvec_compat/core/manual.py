"""The shared way to follow a reset plan: step, then reset."""

from abc import abstractmethod
from typing import TypeAlias

import torch

from gymvec_compat.core.info import Info, episode_entries, log_entries, merge_rows, select_rows
from gymvec_compat.core.rows import Rows, copy_rows, take_rows
from gymvec_compat.core.simulator import PlannedSimulator, ResetPlan, Step
from gymvec_compat.core.trees import Tree, copy_tree

Transition: TypeAlias = tuple[Tree, torch.Tensor, torch.Tensor, torch.Tensor, Info]


class ManualResetSimulator(PlannedSimulator):
    """A simulator that never resets by itself, or whose adapter makes it look so."""

    #: Whether a row that has ended may take one more step before its reset.
    steps_ended_rows: bool = False

    @abstractmethod
    def advance(self, actions: Tree) -> Transition:
        """Step every row. Those that end show their final observation."""

    def reset_within_step(self, rows: Rows, obs: Tree) -> tuple[Tree, Info]:
        """Reset ``rows`` just after :meth:`advance` gave ``obs``, and give the whole batch."""
        obs = copy_tree(obs)
        first_obs, info = self.reset_rows(rows, None, {})
        return copy_rows(obs, rows.ids, first_obs), info

    def step(self, actions: Tree, plan: ResetPlan) -> Step:
        episode_log = None
        if plan.restart is not None and not self.steps_ended_rows:
            episode_log = log_entries(self.reset_rows(plan.restart, None, {})[1])

        obs, reward, terminated, truncated, info = self.advance(actions)
        terminated, truncated = plan.flags(terminated, truncated)
        ended = Rows.where(terminated | truncated)
        step = Step(obs, plan.reward(reward), terminated, truncated, info, ended)

        if plan.reset_ended and ended is not None:
            step.final_obs = take_rows(obs, ended.ids)
            step.final_info = select_rows(info, ended.mask)
            step.obs, reset_info = self.reset_within_step(ended, obs)
            step.info = merge_rows(info, reset_info, ended.mask) | episode_entries(info)
        elif plan.restart is not None:
            step.obs, reset_info = self.reset_within_step(plan.restart, obs)
            if episode_log is not None:
                # The second reset logged the filler step as an episode of its own.
                reset_info.pop("log", None)
                reset_info |= episode_log
            step.info = merge_rows(info, reset_info, plan.restart.mask)
        return step
