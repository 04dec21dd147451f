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
from gymvec_compat.simulators.reset_point.base import TaskSimulator
from gymvec_compat.simulators.reset_point.calls import PassCall, ResetCall
from gymvec_compat.simulators.reset_point.own_step import checks, refusals
from gymvec_compat.simulators.reset_point.own_step.changes import names_of
from gymvec_compat.simulators.reset_point.own_step.held import HeldStarts
from gymvec_compat.simulators.reset_point.own_step.looks import Looks
from gymvec_compat.simulators.reset_point.own_step.results import Results
from gymvec_compat.simulators.reset_point.reset_buf import ResetBufTask
from gymvec_compat.simulators.reset_point.task import Task
from gymvec_compat.state.hooks import Hook, Hooks


@dataclasses.dataclass(slots=True)
class _Progress:
    """How far the step under way has come."""

    plan: ResetPlan
    #: The rows that we have yet to reset, whether or not the env asks for it.
    due: Rows | None
    #: The rows that have been reset, or whose reset has been held back.
    handled: torch.Tensor
    #: The env's calls of its reset so far, and those of them that wait for its pass.
    calls: list[ResetCall] = dataclasses.field(default_factory=list)
    postponed: list[ResetCall] = dataclasses.field(default_factory=list)
    has_reached_reset_point: bool = False
    ended: Rows | None = None
    #: In Same-Step, once rows have ended: their observation, and the info of all rows.
    final_obs: Tree = None
    final_info: Info | None = None


class ResetPointSimulator(TaskSimulator):
    """Calls the env's own ``step``, with hooks on its reset and on its observation pass.

    The *reset point* is where the step's flags and rewards are final, and its reset is next.

    - Same-Step takes a look at the final observation there, and changes nothing else.
    - Next-Step holds the reset back, and runs it at the same point of the next step.
    - Disabled holds it back until the masked reset. If ``step`` runs more code after its reset,
      Disabled is Same-Step with the first observation held back, so that none is left out.
    """

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        #: ``task`` itself, if its ``step`` resets the rows of ``reset_buf``, as a stock one does.
        self._as_reset_buf_task = task if isinstance(task, ResetBufTask) else None
        # These serve a step of the task's own:
        self._results = Results(task, self._watch)
        self._held = HeldStarts(task, self.info_from_extras)
        self._sets_state = self._holds_starts = False
        #: Whether a row has been reset in the step that ended it, though the mode is Disabled.
        self.has_held_starts = False

    # One step, in the order in which things happen.

    def step_and_reset(self, actions: Tree, plan: ResetPlan) -> Step:
        self.task.find_methods()
        if self._mode is AutoresetMode.DISABLED and not self.task.is_stock:
            return self._own_step_in_disabled(actions, plan)
        return self._step(actions, plan)

    def _step(self, actions: Tree, plan: ResetPlan) -> Step:
        task, restart = self.task, plan.restart
        handled = restart.mask if restart else task.no_rows
        progress = self._progress = _Progress(plan, due=restart, handled=handled)
        call_step = functools.partial(task.step, actions)
        # In plain Same-Step these hooks only copy the flags, and _on_reset reaches the reset point.
        hooks = task.step_hooks(plan, self._reach_reset_point)
        if task.is_stock:
            # For this one call of its step, the env's reset method is replaced by _on_reset. Its
            # pass runs unchanged, but under a journal, in case a masked reset has to take it back.
            obs, reward, _, _, extras = task.call_hooked(
                call_step, on_reset=self._on_reset, on_pass=task.run_native_pass, other_hooks=hooks
            )
            assert self._as_reset_buf_task is not None
            # The reset may have cleared the flags that step returned. These are copies from before.
            flags = self._as_reset_buf_task.recorded_flags()
        else:
            obs, reward, flags, extras = self._call_own_step(call_step, hooks)
        if restart is not None:
            self._verify_restart(restart)

        info = self.info_from_extras(extras)  # a copy, as the reward and the flags are
        step = Step(task.as_groups(obs), plan.reward(reward), *flags, info, progress.ended)
        with task.inference_context():  # Isaac Lab observes here after the first step only.
            task.end_step(plan, self._observe, info, progress.final_info)
        if progress.ended is not None and progress.final_info is not None:
            step.final_obs = task.as_groups(progress.final_obs)
            step.final_info = select_rows(progress.final_info, progress.ended.mask)
        return step

    def _on_reset(self, call: ResetCall) -> Any:
        """A hook, in place of the env's reset. In Same-Step: take the look, then run that reset."""
        task, progress = self.task, self._progress
        task.reset_call = call
        if call.is_empty and progress.due is None:
            return task.run_reset(call)
        progress.calls.append(call)
        if self._as_reset_buf_task is not None:
            self._as_reset_buf_task.check_call(call, is_first=len(progress.calls) == 1)
        elif progress.plan.reset_ended and self._must_wait_for_pass():
            progress.postponed.append(call)
            return None
        self._reach_reset_point(call)
        return self._reset_now(call) if progress.plan.reset_ended else self._reset_waiting_rows()

    def _reach_reset_point(self, call: ResetCall | None = None) -> None:
        """Take the final observation, or save the ended rows for a later reset.

        A step that calls its reset several times gets here each time.
        """
        progress = self._progress
        is_first, progress.has_reached_reset_point = not progress.has_reached_reset_point, True
        if self._as_reset_buf_task is None:
            self._reach_without_reset_buf(call, is_first)
        elif is_first:
            progress.ended = self._as_reset_buf_task.ended_rows(call, progress.plan)
            if not progress.plan.reset_ended:  # Next-Step and Disabled
                self.task.hold_resets(progress.plan.restart, progress.ended)
            elif progress.ended is not None:
                self._look(progress.ended)

    def _look(self, ended: Rows) -> None:
        """Same-Step: observe as the step would without its reset, and leave no trace."""
        task, progress = self.task, self._progress
        if task.is_stock:
            # In a manager-based env this calls observation_manager.compute(update_history=True).
            progress.final_obs, progress.final_info = task.look(ended, task.observe_as_stock_step)
        else:
            self._looks.take(ended)

    def _reset_now(self, call: ResetCall | None) -> Any:
        """Same-Step: the env's own call, untouched unless we have to add rows to it."""
        task, progress = self.task, self._progress
        # With a reset_buf, the call already names the rows that our time limit ends.
        if call is not None and (progress.plan.cut is None or self._as_reset_buf_task is not None):
            return self._keeping_results(task.run_reset, call)
        named = task.no_rows if call is None else call.mask
        named = named if progress.due is None else named | progress.due.mask
        rows = Rows.where(named & ~progress.handled)
        progress.due, progress.handled = None, progress.handled | named
        return rows and self._keeping_results(task.reset_rows, rows, call)

    def _reset_waiting_rows(self) -> Any:
        """Next-Step: reset the rows that ended a step ago, for which this step is filler."""
        rows, self._progress.due = self._progress.due, None
        return rows and self._keeping_results(self.task.reset_late, rows)

    def _keeping_results(self, reset: Callable[..., Any], *arguments: Any) -> Any:
        """Run ``reset``. A task's own step may go on to return buffers that it clears."""
        if self.task.is_stock:
            return reset(*arguments)
        with self._results.resetting(), self._held.keeping_logs():
            return reset(*arguments)

    def _verify_restart(self, rows: Rows) -> None:
        task = self.task
        if self._progress.due is not None or not (task.is_stock or self._watch.has_observed):
            raise refusals.no_first_observation(task, rows)
        if rows.is_partial and (reason := task.why_no_partial_reset()):
            raise UnsupportedError(reason)

    # A step of the task's own is watched, and may have no reset_buf to tell it which rows to reset.

    def _call_own_step(self, call_step: Callable[[], Any], hooks: list[Hook]) -> tuple[Any, ...]:
        task, watch, progress, plan = self.task, self._watch, self._progress, self._progress.plan
        if self._as_reset_buf_task is None and plan.reset_ended and plan.cut is not None:
            progress.due = Rows.where(plan.cut)

        def on_reset(call: ResetCall) -> Any:
            has_rows = not call.is_empty or progress.due is not None
            result = self._on_reset(call)
            watch.resume_after_reset(has_rows)
            return result

        is_first, self._looks = not watch.has_stepped, Looks(task, watch)
        hooks = [*hooks, *self._results.start_step()]
        obs, reward, *flags, extras = watch.call(call_step, True, on_reset, self._on_pass, hooks)
        terminated, truncated = self._read_flags(*flags)
        self._verify_own_step(is_first)
        if plan.reset_ended and progress.ended is not None:
            with task.inference_context():
                # Without a reset_buf, the look came before the ended rows were known.
                progress.final_obs, info = self._looks.final(
                    None if self._as_reset_buf_task else progress.ended
                )
                if not watch.has_observed_since_reset:
                    # This env observes first, and so shows no new episode's start.
                    obs = copy_rows(copy_tree(obs), progress.ended.ids, self._look_now())
                progress.final_info = self._results.final_info(info, extras, truncated)
        return obs, reward, (terminated, truncated), extras

    def _must_wait_for_pass(self) -> bool:
        """Whether the look, and so the reset, has to wait to see how the step calls its pass."""
        if self.task.profile.after_reset is not None:
            return False
        passes = self._watch.passes
        return not (passes.are_known or passes.count or self._progress.has_reached_reset_point)

    def _reach_without_reset_buf(self, call: ResetCall | None, is_first: bool) -> None:
        """Here only the env's calls of its reset tell which rows have ended."""
        task, progress, plan = self.task, self._progress, self._progress.plan
        if plan.reset_ended and is_first:
            self._looks.take(None)
        elif self._mode is AutoresetMode.NEXT_STEP:
            mask = task.no_rows if call is None else call.mask
            mask = mask if plan.cut is None else mask | plan.cut
            ended, progress.handled = Rows.where(mask & ~progress.handled), progress.handled | mask
            task.hold_resets(plan.restart if is_first else None, ended)

    def _on_pass(self, call: PassCall) -> None:
        """A hook before the pass. Rows that are still due or postponed are reset here."""
        task, watch, progress = self.task, self._watch, self._progress
        is_last_pass = watch.passes.count + 1 >= (watch.passes.usual_count or 0)
        if self._as_reset_buf_task is not None or not is_last_pass:
            return
        if not progress.plan.reset_ended and (
            progress.due is not None or progress.plan.cut is not None
        ):
            self._reach_reset_point()
        rows, postponed, progress.postponed = progress.due, progress.postponed, []
        if rows is None and not postponed:
            return
        # What the env ran between its reset and here would now come before the reset.
        passed_over = watch.between.places if watch.between else ()
        if names := names_of(passed_over) if postponed else watch.undeclared_between:
            raise refusals.code_after_moved_reset(task, names)

        if progress.plan.reset_ended:
            progress.has_reached_reset_point = True
            self._looks.take(None, call)
            for each in postponed:
                self._reset_now(each)
            if progress.due is not None:
                self._reset_now(None)
        else:
            self._reset_waiting_rows()
        if rows is not None and not postponed:
            self._run_for_rows("after_reset", rows, task.env)
            watch.note_reset_of_ours()

    def _read_flags(self, *returned: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The step's flags with the plan applied."""
        task, progress, plan = self.task, self._progress, self._progress.plan
        if self._as_reset_buf_task is not None:
            return self._as_reset_buf_task.checked_flags(plan, progress.calls, *returned)
        if not plan.reset_ended:
            if plan.cut is not None:  # The env calls its reset only if its own rows end.
                self._reach_reset_point()
            task.held_calls = progress.calls or task.held_calls
        terminated, truncated = checks.checked_flags(task, plan, progress.calls, *returned)
        if (
            progress.calls or plan.cut is not None
        ):  # Otherwise no row has ended, and no GPU is asked.
            progress.ended = Rows.where(terminated | truncated)
        return terminated, truncated

    def _verify_own_step(self, is_first: bool) -> None:
        watch, progress, plan = self._watch, self._progress, self._progress.plan
        if refusal := watch.refusal or (plan.reset_ended and watch.why_no_postprocess):
            raise refusal
        moves_resets, ids = self._mode is AutoresetMode.NEXT_STEP, []
        if self._as_reset_buf_task is None:  # With one, the step's own ids are those of the plan.
            moves_resets |= plan.cut is not None
            ids = [each.given for each in progress.calls if isinstance(each.given, torch.Tensor)]
        must_not_act = moves_resets and (is_first or bool(progress.calls))
        checks.check_code_after_reset(self.task, watch, self._results.own_flags, ids, must_not_act)

    def _own_step_in_disabled(self, actions: Tree, plan: ResetPlan) -> Step:
        """The first step shows whether code follows the reset, so it is made as if some did."""
        task, watch = self.task, self._watch
        is_declared = task.profile.after_reset or task.profile.after_observe
        self._holds_starts |= bool(is_declared or watch.undeclared_after_reset)
        watch.watches_after_pass = not self._holds_starts
        if self._holds_starts or not watch.has_stepped:
            step = self._held.step(
                lambda resetting: (self._step(actions, resetting), self._progress.final_info or {}),
                plan,
            )
            self.has_held_starts |= step.ended is not None
            return step
        step = self._step(actions, plan)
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
            if self._as_reset_buf_task is None:  # Isaac Lab and mjlab verify it themselves.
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
        # Without a postprocess, a full reset would be wrong too. So check_reset() raises for that.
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
        # A seed, a state or options have to reach a reset, so the row is reset anew then.
        is_plain = seed is None and not options and not self._sets_state
        fresh = self._held.not_held(rows) if is_plain else rows
        result = self._reset_from_outside(fresh, seed, options) if fresh else None
        if fresh and fresh.is_partial and (reason := self.task.why_no_partial_reset()):
            raise UnsupportedError(reason)
        return self._held.release(rows, fresh, result)
