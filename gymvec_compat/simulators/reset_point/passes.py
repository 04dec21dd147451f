"""The observation passes of a ``step`` or ``reset``, and the look for a final observation."""

import functools
from typing import Any

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows, take_rows
from gymvec_compat.arrays.trees import Tree, copy_tree
from gymvec_compat.simulators.reset_point import refusals
from gymvec_compat.simulators.reset_point.calls import PassCall, has_plain_arguments, same_arguments
from gymvec_compat.simulators.reset_point.task import Task
from gymvec_compat.simulators.reset_point.watch import Watch
from gymvec_compat.state.extras import ExtrasReader, without_logs


class Passes:
    """Follows one call of the env at a time, from :meth:`start` to :meth:`finish`."""

    def __init__(self, task: Task) -> None:
        self._task = task
        #: Sees what a task's own ``step`` does after its reset. A stock one needs no watching.
        self.watch = Watch(task)
        #: The ways in which the next step may call its pass, and whether it is sure to use one.
        self.expected_calls = task.first_pass_calls(None)
        self.knows_arguments = not (task.pass_method and task.pass_method.has_parameters)
        self._arguments_vary = False
        #: How many passes a step without a reset makes before the one that it returns.
        self.early_passes: int | None = None
        self.start(is_step=False)

    def start(self, is_step: bool) -> None:
        self._task.observer.forget()
        self.watch.start(is_step)
        self._is_step, self.count = is_step, 0
        self._call: PassCall | None = None
        self._looks: list[tuple[PassCall, Tree, Info]] = []
        #: What a pass just before the reset gave, and whether only a step with a reset makes it.
        self._own_final: tuple[Tree, bool] | None = None

    def take_final_obs(
        self, ended: Rows | None, calls: list[PassCall], runs_after_reset: bool
    ) -> None:
        """Just before a reset, keep the ``ended`` rows of the final observation, or else all."""
        task, profile, watch = self._task, self._task.profile, self.watch

        def observe(call: PassCall) -> Tree:
            if runs_after_reset and profile.after_reset is not None:
                watch.run_declared("after_reset", task.env)
            obs = task.observe(call)
            return obs if profile.postprocess is None else watch.run_declared("postprocess", obs)

        def keep(obs: Tree) -> tuple[Tree, Info]:
            info = ExtrasReader(task.device)(without_logs(task.extras))
            return copy_tree(obs) if ended is None else take_rows(obs, ended.ids), info

        if ended is None and self._call is not None:
            # The env may have taken the final observation itself, and a look would advance it.
            is_extra = self.early_passes is not None and self.count > self.early_passes
            is_alike = profile.after_reset is None and self._is_last_call(calls[0])
            self._own_final = watch.last_observation(), is_extra and is_alike
        for call in calls:
            obs, info = task.observe_without_reset(ended, functools.partial(observe, call), keep)
            self._looks.append((call, obs, info))
        task.observer.require_repeatable()

    def observe(self, call: PassCall) -> Any:
        """Run the env's own pass, ready to be taken back by a masked reset."""
        task = self._task
        self._call, self.count = call, self.count + 1
        if not task.is_stock:
            return self.watch.observe(call)
        task.observer.forget()
        return task.observer.observe(call, is_read_only=task.is_read_only_pass())

    def finish(self, returned: Tree) -> None:
        """``returned`` is the observation that ``step`` or ``reset`` gave."""
        call, watch = self._call, self.watch
        if call is not None and self._is_step:
            if not self._task.is_stock:
                was_expected = not watch.has_stepped or self._is_last_call(self.expected_calls[0])
                self._arguments_vary |= not was_expected
                self.knows_arguments = has_plain_arguments(call) and not self._arguments_vary
                self.early_passes = self.early_passes if watch.has_reset else self.count - 1
            self.expected_calls = [call]
        elif not watch.has_stepped:
            self.expected_calls = self._task.first_pass_calls(call)
        watch.finish(returned)

    def final(self, ended: Rows, is_whole: bool) -> tuple[Tree, Info]:
        """After the step: the ``ended`` rows of its final observation, and the look's info."""
        looks = [each for each in self._looks if self._is_last_call(each[0])]
        if not looks:
            raise refusals.other_arguments(self._task)
        _, obs, info = looks[0]
        if self._own_final and (self._own_final[1] or not self.watch.has_observed_since_reset):
            obs = self._own_final[0]
        obs = take_rows(obs, ended.ids) if is_whole else obs
        return obs if self._task.profile.postprocess else self.watch.postprocess(obs), info

    def observe_as_step_does(self) -> Tree:
        return self.watch.postprocess(self._task.observe(self.expected_calls[0]))

    def look_now(self) -> Tree:
        return self._task.observer.look(lambda: copy_tree(self.observe_as_step_does()))

    def _is_last_call(self, call: PassCall) -> bool:
        last = self._call
        return last is not None and (same_arguments(call, last) or self._task.same_pass(call, last))
