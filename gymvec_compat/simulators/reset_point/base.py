"""A task's spaces, and its resets between two steps: of all its rows, or of some."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows, copy_rows
from gymvec_compat.arrays.spaces import layout_mismatch
from gymvec_compat.arrays.trees import Tree, copy_tree, tree_leaves
from gymvec_compat.core.reset_arguments import Seed
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.reset_point.calls import PassCall, ResetCall
from gymvec_compat.simulators.reset_point.own_step import refusals
from gymvec_compat.simulators.reset_point.own_step.changes import names_of, outside_info
from gymvec_compat.simulators.reset_point.own_step.watch import Watch
from gymvec_compat.simulators.reset_point.task import Task
from gymvec_compat.state.hooks import Hook, Hooks, call_after
from gymvec_compat.state.journal import WatchingJournal


class TaskSimulator(Simulator):
    """What all tasks share, whether or not their ``step`` resets rows."""

    device: torch.device
    _mode = AutoresetMode.SAME_STEP

    def __init__(self, task: Task) -> None:
        super().__init__(task.native)
        self.task, self.num_envs, self.device = task, task.num_envs, task.device
        #: Sees what a task's own ``step`` and ``reset`` do. Stock ones run unwatched.
        self._watch = Watch(task)
        with task.inference_context():
            self.single_observation_space, self.single_action_space = task.spaces(self._observe)

    def find_task(self) -> Any:
        return self.task.attributes

    def attribute_owners(self) -> list[Any]:
        return [self.task.env, self.native]

    def after_row_resets(self, call: Callable[[], None]) -> AbstractContextManager[None]:
        return Hooks(hooks) if (hooks := self._hooks_after_reset(call)) else nullcontext()

    def full_reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        assert not isinstance(seed, list)
        task, watch = self.task, self._watch
        task.find_methods()
        task.forget_episodes()
        reset = functools.partial(task.reset, seed, options)
        if task.is_stock:
            obs, extras = task.call_hooked(reset, self._run_native_reset, task.run_native_pass)
            return obs, self.info_from_extras(extras)

        def step(*args: Any, **kwargs: Any) -> Any:
            watch.pause()  # legged_gym's reset() takes a step, with all its physics.
            return task.step_method.function(*args, **kwargs)

        hooks = task.step_method.hooks(step)
        obs, extras = watch.call(reset, False, self._run_native_reset, other_hooks=hooks)
        if not watch.has_observed and task.pass_method is not None:
            obs = task.first_observation(obs, self._look_now)
        obs, space = task.as_groups(obs), self.single_observation_space
        if watch.why_no_postprocess and layout_mismatch(space, obs, self.num_envs):
            raise watch.why_no_postprocess  # That undeclared change is why the space does not fit.
        return obs, self.info_from_extras(extras)

    def why_no_reset_from_outside(self) -> UnsupportedError | None:
        """Why the profile's parts, run between two steps, would start an episode wrongly."""
        task = self.task
        if task.is_stock:
            return None
        if self._watch.why_no_postprocess is not None:
            return self._watch.why_no_postprocess
        if names := self._watch.undeclared_between:
            return refusals.code_after_moved_reset(task, names)
        names = self._watch.after_pass_in_reset
        return refusals.code_after_pass_in_reset(task, names) if names else None

    def _reset_from_outside(
        self, rows: Rows, seed: int | None, options: dict[str, Any]
    ) -> tuple[Tree, Info]:
        """Run the profile's parts in order, for ``rows`` alone."""
        task, watch, attributes = self.task, self._watch, vars(self.task.env)
        task.find_methods()
        if refusal := self.why_no_reset_from_outside():
            raise refusal
        # The pass is made again, and may read the observation that the env kept of the one before.
        stored = {} if task.is_stock else watch.stored_observations()
        shown, before = {name: attributes[name] for name in stored}, watch.attributes_before_pass
        attributes.update({name: before[name] for name in stored if name in before})

        with task.inference_context():
            shown = copy_tree(shown)
            after_reset = functools.partial(self._run_for_rows, "after_reset", rows, task.env)
            made = task.reset_and_observe(rows, seed, options, self._pass_call, after_reset)
            if task.profile.postprocess is None:
                obs = watch.postprocess(made)
            else:
                obs = self._run_for_rows("postprocess", rows, copy_tree(made))
            for name, postprocess in stored.items():
                new = obs if postprocess is watch.postprocess else postprocess(made)
                if attributes[name] is not made or not _is_reused(made, before.get(name)):
                    attributes[name] = copy_rows(shown[name], rows.ids, new)
            self._run_for_rows("after_observe", rows, task.env)
        return task.as_groups(obs), self.info_from_extras(task.extras)

    def _run_for_rows(self, field: str, rows: Rows, argument: Any) -> Any:
        """Run that function of the profile, and take back what it did to the other rows."""
        task = self.task
        if (function := getattr(task.profile, field)) is None:
            return None
        if (others := rows.others()) is None:
            return function(argument)
        saved = task.observer.save_rows(others)
        journal = WatchingJournal(task.observer.scope, is_repeatable=False)
        with journal:
            result = function(argument)
        result = copy_tree(result) if field == "postprocess" else None
        changes = outside_info(task, journal.changes())
        shared = (each for each in changes if self.num_envs not in getattr(each[2], "shape", ()))
        if names := names_of(shared):
            raise refusals.shared_state(task, field, names)
        saved.put_back(assumes_rows_first=True)
        return result

    def _run_native_reset(self, call: ResetCall) -> Any:
        """Run a reset as the env calls it, and learn from it along which axes the rows lie."""
        task = self.task
        # A stock step needs the axes only for a late reset, which puts its episodes' state back.
        saver = task.deferred.save_rows if task.is_stock else task.observer.save_rows
        if task.reset_call is None or not task.reset_call.names_rows:
            task.reset_call = call
        needs_axes = self._mode is AutoresetMode.NEXT_STEP or not task.is_stock
        rows = Rows.where(call.mask) if needs_axes else None
        saver.axes.ids_are_plain = call.names_rows and not isinstance(call.given, torch.Tensor)
        with saver.learning_axes(rows, [call.given]) if rows else nullcontext():
            result = task.run_reset(call)
        if not task.is_stock:
            self._watch.resume_after_reset(has_rows=rows is not None)
        return result

    def _hooks_after_reset(self, call: Callable[[], None]) -> list[Hook]:
        method = self.task.reset_method
        return [call_after(method.owner, method.name, call)] if method else []

    def _verify_pass(self) -> None:
        with self.task.inference_context(), suppress(Exception):  # It may need a reset first.
            self.task.observer.verify(self._observe)

    @property
    def _pass_call(self) -> PassCall:
        """How ``step`` calls its pass."""
        task = self.task
        return (task.first_pass_calls(None) if task.is_stock else self._watch.passes.expected)[0]

    def _observe(self) -> Tree:
        """A pass of ours, which gives what ``step`` would return."""
        return self._watch.postprocess(self.task.observe(self._pass_call))

    def _look_now(self) -> Tree:
        return self.task.observer.run_and_undo(lambda: copy_tree(self._observe()))


def _is_reused(obs: Tree, before: Tree) -> bool:
    """Whether the pass writes into one buffer each time, which must then stay in its place."""
    return not {*map(id, tree_leaves(obs))}.isdisjoint(map(id, tree_leaves(before)))
