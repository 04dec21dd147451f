"""The observation of a ``step`` or ``reset``: looking ahead, and verifying the profile.

A stock step is known, so only the looks apply to it. In a task's own step, the code after the reset
is watched, and whatever of it the profile leaves out is refused.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gymvec_compat.arrays.compare import difference
from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows, take_rows
from gymvec_compat.arrays.trees import Tree, copy_tree, holds_tensors, tree_leaves
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.reset_point import refusals
from gymvec_compat.simulators.reset_point.calls import PassCall, has_plain_arguments, same_arguments
from gymvec_compat.simulators.reset_point.changes import Changes, names_of, outside_info
from gymvec_compat.simulators.reset_point.task import Task
from gymvec_compat.simulators.reset_point.trace import Trace
from gymvec_compat.state.extras import ExtrasReader, LateEntries, without_logs
from gymvec_compat.state.hooks import do_nothing
from gymvec_compat.state.tensors import address_of
from gymvec_compat.state.torch_modes import PythonCalls

Postprocess = Callable[[Tree], Tree]


class Passes:
    """Follows one call of the env at a time, from :meth:`start` to :meth:`finish`."""

    def __init__(self, task: Task) -> None:
        self._task = task
        #: How the next step may call its pass.
        self.expected_calls = task.first_pass_calls(None)
        #: Whether it is sure to call it in one of these ways.
        self.knows_arguments = not (task.pass_method and task.pass_method.has_parameters)
        self._arguments_vary = False
        #: How many passes a step without a reset makes before the one that it returns.
        self.early_passes: int | None = None
        self.has_stepped = False
        #: Whether the mode observes ahead of a reset. Next-Step never does.
        self.takes_looks = False
        #: What ``step`` does to the observation after the pass, or why that is unknown.
        self.postprocess: Postprocess = task.profile.postprocess or _unchanged
        self.why_no_postprocess: UnsupportedError | None = None
        #: The names of what undeclared code has changed between a reset and the pass.
        self._between_in_reset: list[str] = []
        self._between_in_step: list[str] = []
        self._has_seen_step_reset = False
        #: The same for code after the pass of ``reset``.
        self.after_pass_in_reset: list[str] = []
        self._after_pass_in_step: list[str] = []
        #: Whether to watch that of ``step`` too. Only Disabled needs to know.
        self.watches_after_pass = False
        self.start(is_step=False)

    @property
    def undeclared_between(self) -> list[str]:
        """A step that has reset rows shows best what a reset needs. Until then ``reset`` does."""
        return self._between_in_step + ([] if self._has_seen_step_reset else self._between_in_reset)

    @property
    def undeclared_after_reset(self) -> list[str]:
        return [*self.undeclared_between, *self.after_pass_in_reset, *self._after_pass_in_step]

    def start(self, is_step: bool) -> None:
        self._task.observer.forget()
        self._is_step, self.count, self._is_watching = is_step, 0, False
        self._call: PassCall | None = None
        #: Raised once the step has ended, unless its flags show a likelier cause.
        self.refusal: UnsupportedError | None = None
        self.trace, self.late_entries = Trace(), LateEntries()
        #: The code since the first reset, until a pass comes. In ``reset``, also that after it.
        self._between: Changes | None = None
        self._after_pass: Changes | None = None
        #: Whether this call has reached a reset of at least one row, and a pass after that.
        self._has_reset = self.has_observed_since_reset = False
        #: The last pass's observation, and what ``step`` must then return by the profile.
        self._obs: Tree = None
        self._expected: Tree = None
        self._looks: list[tuple[PassCall, Tree, Info]] = []
        self._read_by_profile: dict[str, list[torch.Tensor]] = {}
        self._extra_pass: tuple[Tree, bool] | None = None
        #: The env's attributes just before the pass, and the observation that the call returned.
        self.attributes_before_pass: dict[str, Any] = {}
        self.returned: Tree = None

    def take_final_obs(
        self, ended: Rows | None, calls: list[PassCall], runs_after_reset: bool
    ) -> None:
        """Just before a reset, keep the ``ended`` rows of the final observation, or else all."""
        task, profile = self._task, self._task.profile

        def observe(call: PassCall) -> Tree:
            if runs_after_reset and profile.after_reset is not None:
                self._run_declared("after_reset", task.env)
            obs = task.observe(call)
            return obs if profile.postprocess is None else self._run_declared("postprocess", obs)

        def keep(obs: Tree) -> tuple[Tree, Info]:
            info = ExtrasReader(task.device)(without_logs(task.extras))
            return copy_tree(obs) if ended is None else take_rows(obs, ended.ids), info

        if ended is None and self._obs is not None:
            # A pass that a step without a reset does not make here already is the final one.
            is_extra = self.early_passes is not None and self.count > self.early_passes
            is_alike = profile.after_reset is None and self._is_same(self._call, calls[0])
            self._extra_pass = self._postprocessed(), is_extra and is_alike
        for call in calls:
            self._looks.append(
                (call, *task.observe_without_reset(ended, functools.partial(observe, call), keep))
            )
        task.observer.require_repeatable()

    def resume_after_reset(self, has_rows: bool) -> None:
        """The env's code goes on after a call of its reset."""
        if self._task.is_stock:
            return
        self._has_reset |= has_rows
        self.has_observed_since_reset &= not has_rows
        self._after_pass = None
        is_telling = self._has_reset or not (self._is_step and self.has_stepped)
        if is_telling and self._task.pass_method is not None:
            self._between = self._between or Changes(self._task)
        self.resume()

    def pause(self) -> None:
        """Call where the env's code hands over to ours."""
        if self._is_watching:
            self._is_watching = False
            self.trace.pause()
            for changes in filter(None, (self._between, self._after_pass)):
                changes.pause()
            self.late_entries.pause(self._task.extras)

    def resume(self) -> None:
        if self._has_reset and self._is_step:
            self.late_entries.watch(self._task.extras)
        if changes := self._between or self._after_pass:
            changes.resume()
        self.trace.resume()
        self._is_watching = True

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_watching = self._is_watching
        self.pause()
        yield
        if was_watching:
            self.resume()

    def note_reset_of_ours(self) -> None:
        """Rows were reset just before the pass, so no code of the env's lies between the two."""
        self._has_reset, self.has_observed_since_reset, self._between = True, False, None

    @property
    def changed_since_reset(self) -> Changes | None:
        return self._between if self._between and self._between.places else None

    def observe(self, call: PassCall) -> Any:
        """Run the env's own pass, and give its result."""
        task, observer = self._task, self._task.observer
        self._call, self.count = call, self.count + 1
        if task.is_stock:
            observer.forget()
            return observer.observe(call, is_read_only=task.is_read_only_pass())
        if self._has_reset and self.has_observed_since_reset and self._is_step:
            self.refusal = refusals.two_passes(task)

        between, self._between = self._between, None
        predicted = self._predict(between, call)
        observer.forget()
        self.attributes_before_pass = dict(vars(task.env))
        result = observer.observe(call, notes_reads=predicted is not None)
        self._obs, self.has_observed_since_reset = task.read_observation(result), self._has_reset
        if between is not None:
            self._verify_between(between, predicted)

        is_verified = self._has_reset or not self.has_stepped
        self._expected = self._postprocessed() if is_verified else None
        self.trace.follow(self._obs)
        is_watched = not self._is_step or (is_verified and self.watches_after_pass)
        self._after_pass = Changes(task) if is_watched else None
        self.resume()
        return result

    def finish(self, returned: Tree) -> None:
        """``returned`` is the observation that ``step`` or ``reset`` gave."""
        task, call, self.returned = self._task, self._call, returned
        if task.is_stock and call is not None and self._is_step:
            self.expected_calls, self.has_stepped = [call], True
            return
        if call is not None and self._is_step:
            self._arguments_vary |= self.has_stepped and not self._is_same(
                call, self.expected_calls[0]
            )
            self.knows_arguments = has_plain_arguments(call) and not self._arguments_vary
            self.expected_calls = [call]
            if not self._has_reset:
                self.early_passes = self.count - 1
        elif not self.has_stepped:
            self.expected_calls = task.first_pass_calls(call)

        if not task.is_stock and (self._is_step or (self.has_observed and not self.has_stepped)):
            self.why_no_postprocess = self._learn_postprocess(returned)
        if self._after_pass is not None:
            stored = [returned, *map(vars(task.env).get, self.stored_observations())]
            self._after_pass.ignore([*stored, *tree_leaves(stored)])
            if self._is_step:
                self._after_pass_in_step = self._after_pass.names()
            else:
                self.after_pass_in_reset = task.learn_after_observe(self._after_pass.names())
        self.has_stepped |= self._is_step

    @property
    def has_observed(self) -> bool:
        """Whether the call made its observation anew, be it without the pass."""
        return self._call is not None or self.trace.has_made(next(tree_leaves(self.returned)))

    def final(self, ended: Rows, is_whole: bool) -> tuple[Tree, Info]:
        """After the step: the ``ended`` rows of its final observation, and the look's info."""
        looks = [each for each in self._looks if self._is_same(each[0], self._call)]
        if not looks:
            raise refusals.other_arguments(self._task)
        _, obs, info = looks[0]
        if self._extra_pass and (self._extra_pass[1] or not self.has_observed_since_reset):
            obs = self._extra_pass[0]
        obs = take_rows(obs, ended.ids) if is_whole else obs
        return obs if self._task.profile.postprocess else self.postprocess(obs), info

    def note_between(self, names: list[str]) -> None:
        """The env's code has changed these after a reset."""
        if self._task.profile.after_reset is None:
            known = self._between_in_step if self._is_step else self._between_in_reset
            known += [name for name in names if name not in known]

    def fields_that_read(self, tensors: list[torch.Tensor]) -> list[str]:
        """The functions of the profile that have read one of these in this step."""
        addresses = set(map(address_of, tensors))
        reads = self._read_by_profile.items()
        return [field for field, read in reads if not addresses.isdisjoint(map(address_of, read))]

    def state_derived_from(self, sources: list[torch.Tensor]) -> list[str]:
        """The names of the task's tensors that the code after the reset computed from these."""
        if not (changed := self.trace.derived_from(sources)):
            return []
        held = outside_info(self._task, self._task.observer.scope.find().bindings())
        tensors = (each for each in held if isinstance(each[2], torch.Tensor))
        return names_of(each for each in tensors if address_of(each[2]) in changed)

    def look_now(self) -> Tree:
        """The observation as the env would return it now."""
        task, call = self._task, self.expected_calls[0]
        return task.observer.look(lambda: copy_tree(self.postprocess(task.observe(call))))

    def stored_observations(self) -> dict[str, Postprocess]:
        """The attributes in which the last call left its observation, with how each was made."""
        stored = {}
        for name, value in vars(self._task.env).items() if self.attributes_before_pass else ():
            is_new = value is not self.attributes_before_pass.get(name, None)
            if value is self.returned:
                stored[name] = self.postprocess
            elif is_new and holds_tensors(value) and (made := self.trace.as_postprocess(value)):
                stored[name] = made
        return stored

    def _predict(self, between: Changes | None, call: PassCall) -> Tree:
        """What the pass would give with the profile's code in place of the env's own."""
        task, after_reset = self._task, self._task.profile.after_reset
        if not (between and (between.places or after_reset) and self.takes_looks and self._is_step):
            return None

        def observe() -> Tree:
            between.undo()
            if after_reset is not None:
                with task.observer.drawing_from(between.draws):
                    self._run_declared("after_reset", task.env)
            return copy_tree(task.observe(call))

        return task.observer.look(observe, task.look_scope)

    def _verify_between(self, between: Changes, predicted: Tree) -> None:
        task = self._task
        is_declared = task.profile.after_reset is not None
        self.note_between(between.names())
        self._has_seen_step_reset |= self._is_step and self._has_reset
        if predicted is None:
            return
        # A tensor that the pass reads tells at once, though its value may show only much later.
        read = [] if is_declared else between.names(task.observer.passes[-1].journal.reads)
        if (where := difference(self._obs, predicted)) or read:
            self.refusal = refusals.code_before_pass(task, between, read, where)

    def _postprocessed(self) -> Tree:
        """A copy of the last pass's observation, after any declared ``postprocess``."""
        task, postprocess = self._task, self._task.profile.postprocess
        if postprocess is None:
            return copy_tree(self._obs)
        changed = functools.partial(self._run_declared, "postprocess")
        return task.observer.look(lambda: copy_tree(changed(copy_tree(self._obs))))

    def _run_declared(self, field: str, argument: Any) -> Any:
        """Run that function of the profile, and note which tensors it reads."""
        with PythonCalls(do_nothing, self._read_by_profile.setdefault(field, []).append):
            return getattr(self._task.profile, field)(argument)

    def _learn_postprocess(self, returned: Tree) -> UnsupportedError | None:
        task = self._task
        if self._call is None:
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

    def _is_same(self, one: PassCall | None, other: PassCall | None) -> bool:
        if one is None or other is None:
            return False
        return same_arguments(one, other) or self._task.same_pass(one, other)


def _unchanged(obs: Tree) -> Tree:
    return obs
