"""Envs whose ``step`` resets ended rows with ``_reset_idx``."""

from typing import Any

import torch

from gymvec_compat.core.info import Info
from gymvec_compat.core.manual import Transition
from gymvec_compat.core.rows import Rows
from gymvec_compat.core.simulator import ResetPlan, Seed, Step
from gymvec_compat.core.trees import Tree
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.instrument.saved_rows import SavedRows
from gymvec_compat.simulators.isaac_style.base import IsaacStyleSimulator


class SameStepStyleSimulator(IsaacStyleSimulator):
    """Swallows the env's reset, so that its step returns final observations, and resets after.

    The observation pass is taken back first, with its random draws. So the reset and the pass
    after it run from the state, and in the order, that they would have in the bare env.
    """

    steps_ended_rows = True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._step_hooks = [*self._pass_hooks, (env, "_reset_idx", self._swallow_reset)]
        self._asked_to_reset: list[Any] = []
        self._keeps_flags = True
        self._before_filler: SavedRows | None = None

    def step(self, actions: Tree, plan: ResetPlan) -> Step:
        self._before_filler = self._save_rows(plan.restart) if plan.restart else None
        self._keeps_flags = plan.cut is None and plan.restart is None and not plan.end_together
        step = super().step(actions, plan)
        if self._keeps_flags and not self._asked_for_just(step.ended):
            self._check_resets(step.terminated, step.truncated)
        return step

    def advance(self, actions: Tree) -> Transition:
        self._asked_to_reset = []
        transition = self._step(actions, self._step_hooks)
        if not self._keeps_flags:
            self._check_resets(transition[2], transition[3])
        return transition

    def reset_within_step(self, rows: Rows, obs: Tree) -> tuple[Tree, Info]:
        self._replay.rewind()
        if self._before_filler is not None:
            self._before_filler.put_back()
        return self._reset_by_index(rows)

    def reset_rows(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        assert not isinstance(seed, list)
        with self._replay.redo(seed):
            return self._reset_by_index(rows)

    def _swallow_reset(self, env_ids: Any = None) -> None:
        self._asked_to_reset.append(slice(None) if env_ids is None else env_ids)

    def _asked_for_just(self, ended: Rows | None) -> bool:
        """The usual case of :meth:`_check_resets`, in one comparison."""
        if ended is None or len(self._asked_to_reset) != 1:
            return ended is None and not self._asked_to_reset
        (ids,) = self._asked_to_reset
        is_alike = isinstance(ids, torch.Tensor) and ids.dtype == ended.ids.dtype
        return is_alike and ids.device == ended.ids.device and torch.equal(ids, ended.ids)

    def _check_resets(self, terminated: torch.Tensor, truncated: torch.Tensor) -> None:
        """The rows that the env asked to reset must be those that its flags report."""
        ended = torch.logical_or(terminated, truncated).reshape(self.num_envs)
        asked = torch.zeros_like(ended)
        for env_ids in self._asked_to_reset:
            asked[env_ids] = True
        if torch.equal(asked, ended):
            return
        name = type(self.native).__name__
        if missed := Rows.where(ended & ~asked):
            raise UnsupportedError(
                f"Rows {missed} ended, but {name}.step() did not call self._reset_idx() for them. "
                "If it never resets by itself, pass native_mode='Disabled'. If it resets in "
                "another way, have it call self._reset_idx(env_ids) instead."
            )
        if unflagged := Rows.where(asked & ~ended):
            raise UnsupportedError(
                f"{name}.step() resets rows {unflagged} without reporting them as terminated or "
                "truncated. Report every row that it resets, in the step that resets it."
            )
