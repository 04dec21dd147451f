"""After a task's own ``step``: refusing one whose flags or later code the plan would upset."""

import functools

import torch

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.core.autoreset import ResetPlan
from gymvec_compat.simulators.reset_point.calls import ResetCall
from gymvec_compat.simulators.reset_point.own_step import refusals
from gymvec_compat.simulators.reset_point.own_step.watch import Watch
from gymvec_compat.simulators.reset_point.task import Task


def checked_flags(
    task: Task, plan: ResetPlan, calls: list[ResetCall], *returned: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The flags with the plan applied. They must mark just the rows that the env asked to reset."""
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


def check_code_after_reset(
    task: Task, watch: Watch, flags: list[torch.Tensor], ids: list[torch.Tensor], must_not_act: bool
) -> None:
    """Code that acts on the step's ``flags`` or ``ids`` knows nothing of a reset that we move."""
    hidden = ["state out of torch's sight"] if watch.trace.hands_over(ids) else []
    watch.note_between(hidden)
    flags = watch.trace.sources_of(flags)
    if fields := watch.fields_that_read(flags):
        raise refusals.profile_reads_flags(task, fields[0])
    if must_not_act and (names := hidden or watch.state_derived_from([*ids, *flags])):
        raise refusals.acts_on_ended_rows(task, names)
