"""Reading the results of a task's own ``step``, and refusing one that the plan would upset."""

import functools
from typing import Any

import torch

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.core.autoreset import ResetPlan
from gymvec_compat.simulators.reset_point import refusals
from gymvec_compat.simulators.reset_point.calls import ResetCall
from gymvec_compat.simulators.reset_point.reset_buf import ResetBufTask
from gymvec_compat.simulators.reset_point.results import ResultBuffers
from gymvec_compat.simulators.reset_point.task import Task
from gymvec_compat.simulators.reset_point.watch import Watch
from gymvec_compat.state.extras import entries, without_logs
from gymvec_compat.state.hooks import Hook


class OwnStep:
    def __init__(self, task: Task, watch: Watch) -> None:
        self._task, self._watch = task, watch
        self.buffers = ResultBuffers(task.observer.scope, task.num_envs)
        #: The flags as the env's ``step`` returned them, in whatever form.
        self._own_flags: list[torch.Tensor] = []
        self._is_first = True

    def start(self) -> list[Hook]:
        self.buffers.start_step()
        self._own_flags, self._is_first = [], not self._watch.has_stepped
        return self._task.step_method.hooks(self._step)

    def _step(self, *args: Any, **kwargs: Any) -> Any:
        """What the env's ``step`` returns, with the buffers that its reset cleared put back."""
        results = self._task.step_method.function(*args, **kwargs)
        if not isinstance(results, tuple | list):
            return results
        with self._watch.paused():
            arrays = [each for each in results[1:] if isinstance(each, torch.Tensor)]
            infos = [without_logs(each) for each in results[1:] if isinstance(each, dict)]
            self.buffers.learn([*arrays, *(each for info in infos for _, each in entries(info))])
            self._own_flags = [each for each in arrays if not each.is_floating_point()]
            return results[0], *map(self._restored, results[1:])

    def flags(
        self, plan: ResetPlan, calls: list[ResetCall], *returned: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """With the plan applied. They must mark just the rows that the env asked to reset."""
        task = self._task
        asked = functools.reduce(torch.logical_or, (each.mask for each in calls), task.no_rows)
        ignored = plan.restart.mask if plan.restart else task.no_rows
        if plan.cut is not None:  # A reset may raise the flags of the rows that our limit adds.
            ignored = ignored | (plan.cut & ~asked)
        terminated, truncated, asked = (
            each & ~ignored for each in (*ResetPlan().flags(*returned), asked)
        )
        if not torch.equal(ended := terminated | truncated, asked):
            if missed := Rows.where(ended & ~asked):
                raise refusals.unreset_rows(task, missed)
            raise refusals.unreported_rows(task, Rows(asked, (asked & ~ended).nonzero()[:, 0]))
        return plan.flags(terminated, truncated)

    def verify(self, plan: ResetPlan, calls: list[ResetCall], is_next_step: bool) -> None:
        task, watch = self._task, self._watch
        if refusal := watch.refusal or (plan.reset_ended and watch.why_no_postprocess):
            raise refusal
        # With a reset_buf, the step's own ids and flags are those of the plan.
        knows_plan = isinstance(task, ResetBufTask)
        ids = [c.given for c in calls if isinstance(c.given, torch.Tensor) and not knows_plan]
        hidden = ["state out of torch's sight"] if watch.trace.hands_over(ids) else []
        watch.note_between(hidden)
        flags = watch.trace.sources_of(self._own_flags)
        if fields := watch.fields_that_read(flags):
            raise refusals.profile_reads_flags(task, fields[0])
        # Code that follows the flags or the ids knows nothing of a reset that we move or add.
        moves_resets = is_next_step or (plan.cut is not None and not knows_plan)
        is_telling = moves_resets and (calls or self._is_first)
        if is_telling and (names := hidden or watch.state_derived_from([*ids, *flags])):
            raise refusals.acts_on_ended_rows(task, names)

    def final_info(self, looked: Info, returned: Info, truncated: torch.Tensor) -> Info:
        """The look's info, with the entries that the step wrote after its reset."""
        task, late = self._task, self._watch.late_entries
        info = late.added_to(looked, task.extras, returned, task.device, self._restored)
        if isinstance(old := info.get("time_outs"), torch.Tensor):  # legged_gym's reset writes it.
            info["time_outs"] = truncated.to(old.dtype, copy=True)
        return info

    def _restored(self, value: Any) -> Any:
        is_handed_on = isinstance(value, torch.Tensor) and not self._watch.trace.has_made(value)
        return self.buffers.as_before(value) if is_handed_on else value
