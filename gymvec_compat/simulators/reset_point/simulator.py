"""Following a reset plan inside a ``step`` that resets ended rows by itself."""

import dataclasses
import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info, select_rows
from gymvec_compat.arrays.rows import Rows, copy_rows
from gymvec_compat.arrays.trees import Tree, copy_tree
from gymvec_compat.core.autoreset import ResetPlan, Step
from gymvec_compat.core.options import Approximations
from gymvec_compat.core.reset_arguments import Seed
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.reset_point import refusals
from gymvec_compat.simulators.reset_point.base import TaskSimulator
from gymvec_compat.simulators.reset_point.calls import PassCall, ResetCall
from gymvec_compat.simulators.reset_point.changes import names_of
from gymvec_compat.simulators.reset_point.held import HeldStarts
from gymvec_compat.simulators.reset_point.own_step import OwnStep
from gymvec_compat.simulators.reset_point.reset_buf import ResetBufTask
from gymvec_compat.simulators.reset_point.task import Task
from gymvec_compat.state.hooks import Hooks


@dataclasses.dataclass
class _Progress:
    """How far the step under way has come."""

    plan: ResetPlan
    #: The rows that are yet to be reset, though the env may not name them.
    due: Rows | None
    #: The rows that have been reset, or whose reset has been held back.
    handled: torch.Tensor
    has_reached_reset_point: bool = False
    #: Known at the reset point only where the task has a ``reset_buf``.
    ended: Rows | None = None
    calls: list[ResetCall] = dataclasses.field(default_factory=list)
    #: Calls that wait for the pass, since the look needs its arguments.
    postponed: list[ResetCall] = dataclasses.field(default_factory=list)


class ResetPointSimulator(TaskSimulator):
    """Calls the env's own ``step``, with hooks on its reset and on its observation pass.

    - Same-Step looks at the final observation just before the reset, and changes nothing else.
    - Next-Step holds the reset back, and runs it at the same point of the next step.
    - Disabled holds it back until the masked reset. If ``step`` runs more code after its reset,
      Disabled is Same-Step with the first observation held back, so that none is left out.
    """

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._reset_buf = task if isinstance(task, ResetBufTask) else None
        self._own_step = OwnStep(task, self._watch)
        self._held = HeldStarts(task, self.info_from_extras)
        self._now = _Progress(ResetPlan(), None, task.no_rows)
        self._mode = AutoresetMode.SAME_STEP
        self._sets_state = self._holds_starts = False
        #: Whether a row has been reset in the step that ended it, though the mode is Disabled.
        self.has_held_starts = False

    def step_and_reset(self, actions: Tree, plan: ResetPlan) -> Step:
        self.task.find_methods()
        if self._mode is AutoresetMode.DISABLED and not self.task.is_stock:
            return self._own_step_in_disabled(actions, plan)
        return self._step(actions, plan)[0]

    def _step(self, actions: Tree, plan: ResetPlan) -> tuple[Step, Info]:
        """The step, and the whole batch of its final info."""
        task, passes = self.task, self._passes
        self._now = _Progress(
            plan, self._due(plan), plan.restart.mask if plan.restart else task.no_rows
        )
        hooks = task.step_hooks(plan, self._reach_reset_point)
        hooks += [] if task.is_stock else self._own_step.start()
        obs, reward, terminated, truncated, extras = self._call_with_hooks(
            lambda: task.step(actions), self._on_reset, hooks, self._before_pass
        )
        passes.finish(obs)
        flags, ended = self._read_flags(terminated, truncated)
        self._verify_step()

        step = Step(obs, plan.reward(reward), *flags, self.info_from_extras(extras), ended)
        final_info: Info = {}
        with task.inference_context():
            if plan.reset_ended and ended is not None:
                final_info = self._add_final_observation(step, ended, extras)
                task.end_step(plan, passes.observe_as_step_does, step.info, final_info)
                step.final_info = select_rows(final_info, ended.mask)
            else:
                task.end_step(plan, passes.observe_as_step_does, step.info)
        step.obs = task.as_groups(step.obs)
        return step, final_info

    def _due(self, plan: ResetPlan) -> Rows | None:
        if plan.reset_ended and plan.cut is not None and self._reset_buf is None:
            return Rows.where(plan.cut)
        return plan.restart

    # During the env's step, in the order in which things happen.

    def _on_reset(self, call: ResetCall) -> Any:
        """A hook, in place of the env's method that resets rows."""
        task, now = self.task, self._now
        if not task.is_stock:
            _ = call.mask  # Now, since the reset may overwrite the ids that it is given.
        if call.is_empty and now.due is None:
            task.reset_call = call
            result = task.run_reset(call)
            self._watch.resume_after_reset(has_rows=False)
            return result
        if self._reset_buf is not None:
            self._reset_buf.check_call(call, is_first=not now.calls)
        task.reset_call, result = call, None
        now.calls.append(call)

        if not now.plan.reset_ended:
            self._reach_reset_point(call)
            result = self._restart()
        elif self._look_needs_arguments():
            now.postponed.append(call)
        else:
            self._reach_reset_point(call)
            result = self._reset_ended(call)
        self._watch.resume_after_reset(has_rows=True)
        return result

    def _reach_reset_point(self, call: ResetCall | None = None) -> None:
        """Flags and rewards are final. A step gets here again with each further reset."""
        now = self._now
        is_first, now.has_reached_reset_point = not now.has_reached_reset_point, True
        if is_first and self._reset_buf is not None:
            now.ended = self._reset_buf.ended_rows(call, now.plan)
        if not now.plan.reset_ended:
            self._save_ended_rows(call, is_first)
        elif is_first and (self._reset_buf is None or now.ended is not None):
            calls = self._passes.expected_calls
            self._passes.take_final_obs(now.ended, calls, runs_after_reset=True)

    def _save_ended_rows(self, call: ResetCall | None, is_first: bool) -> None:
        """Their reset comes later, and has to find them as they ended."""
        task, now, plan = self.task, self._now, self._now.plan
        if self._reset_buf is not None:
            if is_first:
                task.hold_resets(plan.restart, now.ended)
        elif self._mode is AutoresetMode.NEXT_STEP:
            mask = task.no_rows if call is None else call.mask
            mask = mask if plan.cut is None else mask | plan.cut
            ended, now.handled = Rows.where(mask & ~now.handled), now.handled | mask
            task.hold_resets(plan.restart if is_first else None, ended)

    def _reset_ended(self, call: ResetCall | None) -> Any:
        """The env's own call, untouched unless a time limit of ours adds rows."""
        task, now = self.task, self._now
        if call is not None and (now.plan.cut is None or self._reset_buf is not None):
            return self._run_reset(functools.partial(task.run_reset, call))
        named = task.no_rows if call is None else call.mask
        named = named if now.due is None else named | now.due.mask
        rows, now.due, now.handled = Rows.where(named & ~now.handled), None, now.handled | named
        return rows and self._run_reset(functools.partial(task.reset_rows, rows, call))

    def _restart(self) -> Any:
        """Reset the rows for which this step is filler."""
        rows, self._now.due = self._now.due, None
        return rows and self._run_reset(functools.partial(self.task.reset_late, rows))

    def _run_reset(self, reset: Callable[[], Any]) -> Any:
        if self.task.is_stock:
            return reset()
        self._own_step.buffers.before_reset()
        with self._held.keeping_logs():
            result = reset()
        self._own_step.buffers.after_reset()
        return result

    def _before_pass(self, call: PassCall) -> None:
        """A hook. If the env has not called its reset, the rows that are due are reset here."""
        task, passes, now = self.task, self._passes, self._now
        if self._reset_buf is not None or passes.count < (passes.early_passes or 0):
            return
        if not now.plan.reset_ended and (now.due is not None or now.plan.cut is not None):
            self._reach_reset_point()
        if not now.postponed and now.due is None:
            return
        watch = self._watch
        skipped = watch.undeclared_between
        if now.postponed:
            skipped = names_of(watch.between.places if watch.between else ())
        if skipped:
            raise refusals.code_after_moved_reset(task, skipped)

        rows, postponed, now.postponed = now.due, now.postponed, []
        if now.plan.reset_ended:
            now.has_reached_reset_point = True
            passes.take_final_obs(None, [call], runs_after_reset=False)
            for each in postponed:
                self._reset_ended(each)
            if now.due is not None:
                self._reset_ended(None)
        else:
            self._restart()
        if not postponed and rows is not None:
            self._run_for_rows("after_reset", rows, task.env)
            watch.note_reset_of_ours()

    def _look_needs_arguments(self) -> bool:
        """Whether the reset has to wait until the step has shown how it calls its pass."""
        passes = self._passes
        can_wait = self._reset_buf is None and self.task.profile.after_reset is None
        is_unknown = not (passes.knows_arguments or passes.count)
        return can_wait and is_unknown and not self._now.has_reached_reset_point

    # After the env's step.

    def _read_flags(
        self, terminated: torch.Tensor, truncated: torch.Tensor
    ) -> tuple[tuple[torch.Tensor, torch.Tensor], Rows | None]:
        """The flags under the plan, and their rows."""
        now, plan = self._now, self._now.plan
        if self._reset_buf is not None:
            return self._reset_buf.checked_flags(plan, now.calls, terminated, truncated), now.ended
        if not plan.reset_ended:
            if plan.cut is not None:  # The env calls its reset only if its own rows end.
                self._reach_reset_point()
            self.task.held_calls = now.calls or self.task.held_calls
        terminated, truncated = self._own_step.flags(plan, now.calls, terminated, truncated)
        may_have_ended = now.calls or plan.cut is not None  # Or asking would be a wait for nothing.
        return (terminated, truncated), Rows.where(
            terminated | truncated
        ) if may_have_ended else None

    def _verify_step(self) -> None:
        task, now, restart = self.task, self._now, self._now.plan.restart
        if not task.is_stock:
            self._own_step.verify(now.plan, now.calls, self._mode is AutoresetMode.NEXT_STEP)
        if restart is not None and (now.due is not None or not self._watch.has_observed):
            raise refusals.no_first_observation(task, restart)
        if restart is not None and restart.is_partial and (reason := task.why_no_partial_reset()):
            raise UnsupportedError(reason)

    def _add_final_observation(self, step: Step, ended: Rows, extras: Info) -> Info:
        final_obs, info = self._passes.final(ended, is_whole=self._reset_buf is None)
        step.final_obs = self.task.as_groups(final_obs)
        if self.task.is_stock:
            return info
        if not self._watch.has_observed_since_reset:
            # This env observes first, and so shows no new episode's start.
            step.obs = copy_rows(copy_tree(step.obs), ended.ids, self._passes.look_now())
        return self._own_step.final_info(info, extras, step.truncated)

    def _own_step_in_disabled(self, actions: Tree, plan: ResetPlan) -> Step:
        """The first step shows whether code follows the reset, so it is made as if some did."""
        task, watch = self.task, self._watch
        is_declared = task.profile.after_reset or task.profile.after_observe
        self._holds_starts |= bool(is_declared or watch.undeclared_after_reset)
        watch.watches_after_pass = not self._holds_starts
        if self._holds_starts or not watch.has_stepped:
            step = self._held.step(functools.partial(self._step, actions), plan)
            self.has_held_starts |= step.ended is not None
            return step
        step = self._step(actions, plan)[0]
        if watch.undeclared_after_reset and step.ended is not None:
            raise refusals.code_only_at_an_ending(task, watch.undeclared_after_reset)
        return step

    # Between steps.

    def prepare_mode(self, mode: AutoresetMode, approximations: Approximations) -> None:
        task, self._mode = self.task, mode
        self._watch.takes_looks = mode is not AutoresetMode.NEXT_STEP
        if self._watch.takes_looks:
            if task.pass_method is None:
                raise refusals.no_pass(task)
            if self._reset_buf is None:  # The others have been verified for their space.
                self._verify_pass()
            task.observer.require_repeatable()
        task.prepare_mode(mode, approximations)

    def expect_no_masked_resets(self) -> None:
        self.task.observer.keeps_passes = False

    def needs_masked_resets(self, mode: AutoresetMode, has_time_limit: bool) -> bool:
        moves_resets = has_time_limit or mode is not AutoresetMode.SAME_STEP
        return moves_resets and self.task.why_no_partial_reset() is not None

    def why_no_masked_reset(self, rows: Rows | None = None) -> str | None:
        if rows is not None and self._held.not_held(rows) is None:
            return None
        if self.task.pass_method is None:
            return str(refusals.no_pass(self.task))
        # A full reset is no stand-in where only step() changes the observation: check_reset raises.
        refusal = None if self._watch.why_no_postprocess else self.why_no_reset_from_outside()
        reason = self.task.why_no_partial_reset() or self.task.observer.refusal()
        return reason or (str(refusal) if refusal else None)

    def check_reset(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
        task = self.task
        task.check_reset(rows, seed, options)
        if rows is None or (seed is None and self._held.not_held(rows) is None):
            return
        if task.pass_method is not None and (refusal := self.why_no_reset_from_outside()):
            raise refusal

    def after_row_resets(self, call: Callable[[], None]) -> AbstractContextManager[None]:
        return Hooks([*self._hooks_after_reset(call), (self, "_sets_state", True)])

    def full_reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        self._held.clear()
        return super().full_reset(seed, options)

    def masked_reset(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        assert not isinstance(seed, list)
        if self.task.pass_method is None:  # Then rows holds all rows.
            return self.full_reset(seed, options)
        # A seed, a state or options have to reach a reset, so a held start will not do then.
        is_plain = seed is None and not options and not self._sets_state
        fresh = self._held.not_held(rows) if is_plain else rows
        result = self._reset_from_outside(fresh, seed, options) if fresh else None
        if fresh and fresh.is_partial and (reason := self.task.why_no_partial_reset()):
            raise UnsupportedError(reason)
        return self._held.release(rows, fresh, result)
