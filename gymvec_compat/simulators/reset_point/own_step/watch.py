"""Watching what a task's own ``step`` or ``reset`` does after its reset, to verify the profile."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gymvec_compat.arrays.compare import difference
from gymvec_compat.arrays.trees import Tree, copy_tree, holds_tensors, tree_leaves
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.reset_point.calls import PassCall, ResetCall
from gymvec_compat.simulators.reset_point.own_step import refusals
from gymvec_compat.simulators.reset_point.own_step.changes import Changes, names_of, outside_info
from gymvec_compat.simulators.reset_point.own_step.passes import PassCalls
from gymvec_compat.simulators.reset_point.own_step.trace import Trace
from gymvec_compat.simulators.reset_point.task import Task
from gymvec_compat.state.extras import LateEntries
from gymvec_compat.state.hooks import Hook, do_nothing
from gymvec_compat.state.rng import drawing_from
from gymvec_compat.state.tensors import address_of
from gymvec_compat.state.torch_modes import PythonCalls

Postprocess = Callable[[Tree], Tree]


class Watch:
    """Watches two stretches of the task's code: from its reset to its pass, and after its pass."""

    def __init__(self, task: Task) -> None:
        self._task, self.passes = task, PassCalls(task)
        self.has_stepped = False
        #: Whether the mode observes ahead of a reset. Next-Step never does.
        self.takes_looks = False
        #: Whether to see what ``step`` changes after its pass. Only Disabled needs to know.
        self.watches_after_pass = False
        #: What ``step`` does to the observation after the pass, or why that is unknown.
        self.postprocess: Postprocess = task.profile.postprocess or (lambda obs: obs)
        self.why_no_postprocess: UnsupportedError | None = None
        # The names of what undeclared code has been seen to change:
        self._between_in_reset: list[str] = []
        self._between_in_step: list[str] = []
        self.after_pass_in_reset: list[str] = []
        self._after_pass_in_step: list[str] = []
        self._has_seen_step_reset = False
        self._start(is_step=False)

    @property
    def undeclared_between(self) -> list[str]:
        """What ``step`` changes there. Until it has reset a row, what ``reset`` does counts."""
        return self._between_in_step + ([] if self._has_seen_step_reset else self._between_in_reset)

    @property
    def undeclared_after_reset(self) -> list[str]:
        return [*self.undeclared_between, *self.after_pass_in_reset, *self._after_pass_in_step]

    # During one call of the env.

    def call(
        self,
        method: Callable[[], Any],
        is_step: bool,
        on_reset: Callable[[ResetCall], Any],
        before_pass: Callable[[PassCall], None] = do_nothing,
        other_hooks: Iterable[Hook] = (),
    ) -> Any:
        """As :meth:`Task.call_hooked`. ``on_reset`` ends by calling :meth:`resume_after_reset`."""
        task = self._task

        def reset_hook(call: ResetCall) -> Any:
            self.pause()
            _ = call.mask  # Read now, since the reset may overwrite the ids that it is given.
            return on_reset(call)

        def pass_hook(call: PassCall) -> Any:
            self.pause()
            before_pass(call)
            return self._observe(call)

        def unwatched(update: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            with self.paused():
                return update(*args, **kwargs)

        def method_then_pause() -> Any:
            result = method()
            self.pause()
            return result

        hooks = [*other_hooks]
        for owner, name, update in task.updates_after_reset():
            hooks.append((owner, name, functools.partial(unwatched, update)))
        self._start(is_step)
        result = task.call_hooked(method_then_pause, reset_hook, pass_hook, hooks)
        self._finish(result[0])
        return result

    def _start(self, is_step: bool) -> None:
        self.passes.start()
        self._is_step, self._is_watching = is_step, False
        #: Raised once the step has ended, unless its flags show a likelier cause.
        self.refusal: UnsupportedError | None = None
        self.trace, self.late_entries = Trace(), LateEntries()
        self.between: Changes | None = None
        self._after_pass: Changes | None = None
        #: Whether the call has reached a reset of at least one row, and a pass after that.
        self.has_reset = self.has_observed_since_reset = False
        #: The last pass's observation, what the profile makes of it, and what the call returned.
        self._obs: Tree = None
        self._expected: Tree = None
        self._returned: Tree = None
        self._read_by_profile: dict[str, list[torch.Tensor]] = {}
        self.attributes_before_pass: dict[str, Any] = {}
        self._stored: dict[str, Postprocess] | None = None

    def resume_after_reset(self, has_rows: bool) -> None:
        self.has_reset |= has_rows
        self.has_observed_since_reset &= not has_rows
        self._after_pass = None
        is_verified = self.has_reset or not (self._is_step and self.has_stepped)
        if is_verified and self._task.pass_method is not None:
            self.between = self.between or Changes(self._task)
        self._resume()

    def note_reset_of_ours(self) -> None:
        """Rows were reset just before the pass, so no code of the env's lies between the two."""
        self.has_reset, self.has_observed_since_reset, self.between = True, False, None

    def pause(self) -> None:
        """Call where the env's code hands over to ours."""
        if self._is_watching:
            self._is_watching = False
            self.trace.pause()
            for changes in filter(None, (self.between, self._after_pass)):
                changes.pause()
            self.late_entries.pause(self._task.extras)

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_watching = self._is_watching
        self.pause()
        yield
        if was_watching:
            self._resume()

    def _observe(self, call: PassCall) -> Any:
        """Run the env's own pass. Judge the code before it, and begin to watch that after it."""
        task, observer = self._task, self._task.observer
        self.passes.add(call)
        if self.has_reset and self.has_observed_since_reset and self._is_step:
            self.refusal = refusals.two_passes(task)
        between, self.between = self.between, None
        predicted = self._predict(between, call)
        observer.forget()
        self.attributes_before_pass = dict(vars(task.env))
        result = observer.observe(call, notes_reads=predicted is not None)
        self._obs, self.has_observed_since_reset = task.read_observation(result), self.has_reset
        if between is not None:
            self._verify_between(between, predicted)

        is_verified = self.has_reset or not self.has_stepped
        self._expected = self.last_observation() if is_verified else None
        self.trace.follow(self._obs)
        is_watched = not self._is_step or (is_verified and self.watches_after_pass)
        self._after_pass = Changes(task) if is_watched else None
        self._resume()
        return result

    def _finish(self, returned: Tree) -> None:
        task, self._returned = self._task, returned
        if self._is_step:
            self.passes.learn_from_step(not self.has_stepped, self.has_reset)
        elif not self.has_stepped:
            self.passes.learn_from_reset()
        if self._is_step or (self.has_observed and not self.has_stepped):
            self.why_no_postprocess = self._learn_postprocess(returned)
        if self._after_pass is not None:
            stored = [returned, *map(vars(task.env).get, self.stored_observations())]
            self._after_pass.ignore([*stored, *tree_leaves(stored)])
            if self._is_step:
                self._after_pass_in_step = self._after_pass.names()
            else:
                self.after_pass_in_reset = task.learn_after_observe(self._after_pass.names())
        self.has_stepped |= self._is_step

    def run_declared(self, field: str, argument: Any) -> Any:
        """Run that function of the profile, and note which tensors it reads."""
        with PythonCalls(do_nothing, self._read_by_profile.setdefault(field, []).append):
            return getattr(self._task.profile, field)(argument)

    def last_observation(self) -> Tree:
        """A copy of the last pass's, after any declared ``postprocess``."""
        if self._task.profile.postprocess is None:
            return copy_tree(self._obs)
        return self._task.observer.run_and_undo(
            lambda: copy_tree(self.run_declared("postprocess", copy_tree(self._obs)))
        )

    # What the call has shown.

    @property
    def has_observed(self) -> bool:
        """Whether the call made a new observation, through the pass or by code of its own."""
        return self._obs is not None or self.trace.has_made(next(tree_leaves(self._returned)))

    def note_between(self, names: list[str]) -> None:
        if self._task.profile.after_reset is None:
            known = self._between_in_step if self._is_step else self._between_in_reset
            known += [name for name in names if name not in known]

    def fields_that_read(self, tensors: list[torch.Tensor]) -> list[str]:
        """The functions of the profile that have read one of these."""
        addresses = set(map(address_of, tensors))
        reads = self._read_by_profile.items()
        return [field for field, read in reads if not addresses.isdisjoint(map(address_of, read))]

    def state_derived_from(self, sources: list[torch.Tensor]) -> list[str]:
        """The names of the task's tensors that the watched code computed from these."""
        if not (changed := self.trace.derived_from(sources)):
            return []
        held = outside_info(self._task, self._task.observer.scope.find().bindings())
        tensors = (each for each in held if isinstance(each[2], torch.Tensor))
        return names_of(each for each in tensors if address_of(each[2]) in changed)

    def stored_observations(self) -> dict[str, Postprocess]:
        """The attributes in which the call left its observation, with how each was made."""
        if self._stored is not None:  # A masked reset has replaced them since.
            return self._stored
        stored = self._stored = {}
        for name, value in vars(self._task.env).items() if self.attributes_before_pass else ():
            is_new = value is not self.attributes_before_pass.get(name)
            if value is self._returned:
                stored[name] = self.postprocess
            elif is_new and holds_tensors(value) and (made := self.trace.as_postprocess(value)):
                stored[name] = made
        return stored

    def _resume(self) -> None:
        if self.has_reset and self._is_step:
            self.late_entries.watch(self._task.extras)
        if changes := self.between or self._after_pass:
            changes.resume()
        self.trace.resume()
        self._is_watching = True

    def _predict(self, between: Changes | None, call: PassCall) -> Tree:
        """What the pass would give with the profile's code in place of the env's own."""
        task, after_reset = self._task, self._task.profile.after_reset
        if not (between and (between.places or after_reset) and self.takes_looks and self._is_step):
            return None

        def observe() -> Tree:
            between.undo()
            if after_reset is not None:
                with drawing_from(between.draws):
                    self.run_declared("after_reset", task.env)
            return copy_tree(task.observe(call))

        return task.observer.run_and_undo(observe, task.observer.watching(task.look_scope))

    def _verify_between(self, between: Changes, predicted: Tree) -> None:
        task = self._task
        self.note_between(between.names())
        self._has_seen_step_reset |= self._is_step and self.has_reset
        if predicted is None:
            return
        # If the pass reads a changed tensor, refuse now: the values may differ only much later.
        is_declared = task.profile.after_reset is not None
        read = [] if is_declared else between.names(task.observer.passes[-1].journal.reads)
        if (where := difference(self._obs, predicted)) or read:
            self.refusal = refusals.code_before_pass(task, between, read, where)

    def _learn_postprocess(self, returned: Tree) -> UnsupportedError | None:
        task = self._task
        if self._obs is None:
            return refusals.no_pass(task)
        if task.profile.postprocess is not None:
            # reset() need not do what step() does, and its own observation is passed on as it is.
            is_verified = self._is_step and self._expected is not None
            where = difference(returned, self._expected) if is_verified else None
            return refusals.wrong_postprocess(task, where) if where else self.why_no_postprocess
        if (postprocess := self.trace.as_postprocess(returned)) is None:
            where = difference(returned, self._obs if self._expected is None else self._expected)
            return refusals.code_after_pass(task, self._is_step, where)
        self.postprocess = postprocess
        return None
