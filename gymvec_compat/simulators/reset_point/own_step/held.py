"""Disabled as Same-Step: the env resets as it does bare, and the new start is shown later."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gymvec_compat.arrays.info import Info, copy_info, log_entries, merge_rows, with_logs
from gymvec_compat.arrays.rows import Rows, copy_rows, put_rows
from gymvec_compat.arrays.trees import Tree, copy_tree
from gymvec_compat.core.autoreset import ResetPlan, Step, WaitingRows
from gymvec_compat.simulators.reset_point.task import Task


class HeldStarts:
    """Keeps the first observations, info and episode logs of the rows that a step has reset."""

    def __init__(self, task: Task, read_info: Callable[[Info], Info]) -> None:
        self._task, self._read_info = task, read_info
        self._rows = WaitingRows()
        self._obs: Tree = None
        self._info: Info = {}
        #: What the step under way has logged before its resets, and what those resets have.
        self._step_logs: Info | None = None
        self._reset_logs: Info = {}

    def clear(self) -> None:
        self._rows.set(None)
        self._step_logs, self._reset_logs = None, {}

    def step(self, same_step: Callable[[ResetPlan], tuple[Step, Info]], plan: ResetPlan) -> Step:
        resetting = dataclasses.replace(plan, reset_ended=True)
        self._step_logs, self._reset_logs = {}, {}
        step, final_info = same_step(resetting)
        plan.own_time_outs = resetting.own_time_outs
        logs, self._step_logs = _merged(self._step_logs, log_entries(step.info)), None
        self._rows.set(step.ended)
        if step.ended is not None:
            self._obs, self._info = copy_tree(step.obs), with_logs(step.info, {})
            step.obs = put_rows(copy_tree(step.obs), step.ended.ids, step.final_obs)
            step.info = merge_rows(self._info, final_info, step.ended.mask)
            step.final_obs, step.final_info = None, {}
        step.info = with_logs(step.info, logs)
        return step

    @contextmanager
    def keeping_logs(self) -> Iterator[None]:
        """Within this, the env resets. What that logs belongs to the masked reset."""
        if self._step_logs is not None:
            self._step_logs = _merged(self._step_logs, self._new_logs())
        yield
        if self._step_logs is not None:
            self._reset_logs = _merged(self._reset_logs, self._new_logs())

    def not_held(self, rows: Rows) -> Rows | None:
        held = self._rows.mask
        if held is None:
            return rows
        return None if held is rows.mask else Rows.where(rows.mask & ~held)

    def release(
        self, rows: Rows, fresh: Rows | None, reset: tuple[Tree, Info] | None
    ) -> tuple[Tree, Info]:
        """The starts of ``rows``. Those of ``fresh`` come from a ``reset`` made just now."""
        running = self.not_held(rows)
        if reset is not None and running is not None and len(running.ids) == len(rows.ids):
            return reset
        obs, info = self._obs, self._info
        if fresh is not None and reset is not None:
            obs = copy_rows(copy_tree(obs), fresh.ids, reset[0])
            # A second reset of a held row logs an episode without a step.
            info = with_logs(reset[1], {}) if running is None else reset[1]
        # One log speaks of all the step's episodes, so it comes with the first of them.
        info, self._reset_logs = with_logs(info, _merged(log_entries(info), self._reset_logs)), {}
        self._rows.remove(rows.mask)
        return obs, copy_info(info, self._task.device)

    def _new_logs(self) -> Info:
        return log_entries(self._read_info(log_entries(self._task.extras)))


def _merged(logs: Info, newer: Info) -> Info:
    return logs | {key: logs.get(key, {}) | entries for key, entries in newer.items()}
