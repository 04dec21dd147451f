"""Envs that do not reset a row in the step that ends it."""

import functools
import inspect
from contextlib import suppress
from typing import Any

import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.autoreset import ResetPlan, Step
from gymvec_compat.core.options import Approximations
from gymvec_compat.core.reset_arguments import Seed
from gymvec_compat.core.simulator import Transition
from gymvec_compat.simulators.mask_check import MaskCheck
from gymvec_compat.simulators.reset_point.base import TaskSimulator
from gymvec_compat.simulators.reset_point.task import Task
from gymvec_compat.state.hooks import do_nothing
from gymvec_compat.state.tensors import address_of
from gymvec_compat.state.torch_modes import PythonCalls


class NeverResetsSimulator(TaskSimulator):
    """Resets rows the env's own way: by ``reset_mask``, by ``env_ids``, or as its profile says.

    Args:
        mode: The env's own: Disabled, or Next-Step.
        honours_mask: The user's word that its ``reset`` does, which is then not checked.
    """

    def __init__(self, task: Task, mode: AutoresetMode, honours_mask: bool) -> None:
        super().__init__(task)
        self._resets_in_next_step = mode is AutoresetMode.NEXT_STEP
        self._way = self._way_to_reset_rows()
        self._reset_observes = False
        self._mask_check = MaskCheck(task.env, self.num_envs, self.device, honours_mask)
        self._shown: Tree = None

    def prepare_mode(self, mode: AutoresetMode, approximations: Approximations) -> None:
        if self._way == "profile" and self.needs_masked_resets(mode, has_time_limit=False):
            self._verify_pass()
            self.task.observer.require_repeatable()

    def needs_masked_resets(self, mode: AutoresetMode, has_time_limit: bool) -> bool:
        is_own_mode = self._resets_in_next_step and mode is AutoresetMode.NEXT_STEP
        return has_time_limit or not is_own_mode

    def why_no_masked_reset(self, rows: Rows | None = None) -> str | None:
        if self._way is None:
            return (
                f"{type(self.native).__name__} cannot reset some rows alone, so no mode is exact. "
                "Give it reset(options={'reset_mask': ...}) or reset(env_ids=...), or name its "
                "methods with gymvec_compat.Profile(reset_rows='...', observe='...')."
            )
        return self.task.observer.refusal() if self._reset_observes else None

    def check_reset(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
        is_by_profile = rows is not None and self._way == "profile"
        self.task.check_reset(rows if is_by_profile else None, seed, options)
        if is_by_profile and (refusal := self.why_no_reset_from_outside()):
            raise refusal

    def full_reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        self._shown, info = super().full_reset(seed, options)
        self._reset_observes = self._watch.passes.count > 0
        return self._shown, info

    def step_and_reset(self, actions: Tree, plan: ResetPlan) -> Step:
        if not (self._resets_in_next_step and plan.restart is not None and plan.cut is None):
            return super().step_and_reset(actions, plan)
        obs, reward, *flags, extras = self.step(actions)
        terminated, truncated = plan.flags(*flags)
        ended, info = Rows.where(terminated | truncated), self.info_from_extras(extras)
        return Step(obs, plan.reward(reward), terminated, truncated, info, ended)

    def step(self, actions: Tree) -> Transition:
        task = self.task
        task.find_methods()
        obs, reward, terminated, truncated, extras = self._watch.call(
            lambda: task.step(actions), True, self._run_native_reset
        )
        if self._way == "profile" and self._watch.why_no_postprocess is not None:
            raise self._watch.why_no_postprocess
        self._shown = task.as_groups(obs)
        return self._shown, reward, terminated, truncated, extras

    def masked_reset(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        assert not isinstance(seed, list)
        if self._way == "profile":
            return self._reset_from_outside(rows, seed, options)
        task, observer = self.task, self.task.observer
        task.find_methods()
        # The env's reset observes all rows again, so the last pass is taken back first. Some resets
        # spare the running rows by themselves, so those rows' state is also put back afterwards.
        observed = {address for each in observer.passes for address in each.journal.writes}
        verify = self._mask_check.before_reset(rows, self._shown, observed)

        def reset() -> tuple[Tree, Info]:
            natively = functools.partial(self._reset_natively, rows, seed, options)
            return task.call_hooked(natively, task.run_reset, task.run_native_pass)

        with task.inference_context():
            if not (self._reset_observes and rows.is_partial):
                observer.forget()
            elif observer.passes:
                call = observer.passes[-1].call
                observer.check(lambda: task.read_observation(call()))
            obs, extras = observer.redo(rows, seed, do_nothing, reset)
        self._shown = task.as_groups(obs)
        verify(self._shown)
        return self._shown, self.info_from_extras(extras)

    def _reset_natively(
        self, rows: Rows, seed: int | None, options: dict[str, Any]
    ) -> tuple[Tree, Info]:
        if self._way == "reset_mask":
            return self.task.reset(seed, options | {"reset_mask": rows.mask.clone()})
        if self._way == "env_ids":
            return self.task.reset(seed, options, env_ids=rows.ids.clone())
        return self.task.reset(seed, options)

    def _way_to_reset_rows(self) -> str | None:
        task = self.task
        if task.reset_takes("options") and self._uses_reset_mask():
            return "reset_mask"
        has_own_reset = task.profile.reset is None
        if has_own_reset and "env_ids" in inspect.signature(self.native.reset).parameters:
            return "env_ids"
        return "profile" if task.reset_method and task.pass_method else None

    def _uses_reset_mask(self) -> bool:
        """Every Gymnasium env takes ``options`` and most ignore it, so try one, without a trace."""
        task, mask, uses = self.task, ~self.task.no_rows, list[torch.Tensor]()

        def reset_by_mask() -> None:
            task.reset(None, {})
            with PythonCalls(do_nothing, before_use=uses.append):
                task.reset(None, {"reset_mask": mask})

        with task.inference_context(), suppress(Exception):
            task.observer.run_and_undo(reset_by_mask)
            return address_of(mask) in map(address_of, uses)
        return False
