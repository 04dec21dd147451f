"""The rules on where one episode ends and the next begins."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from gymvec_compat.testing.checker import oracle
from gymvec_compat.testing.checker.batches import (
    Approximate,
    Array,
    Batch,
    NotExercised,
    Violation,
    difference,
    element_name,
    leaves,
    limits,
)
from gymvec_compat.testing.checker.outputs import Call, declared_mode
from gymvec_compat.testing.checker.runs import Refused, Subject, once

#: How many rows are judged one by one, and how many elements of each array are read.
MAX_ROWS, _MAX_ELEMENTS = 16, 512
#: A coincidence must be less likely than this before it counts.
_CHANCE = 1e-6
_MIN_RESTARTS, _MIN_STEPS = 3, 12

STARTS_DO_NOT_SHOW = "A first observation cannot be told from a later one"


class Elements:
    """What a run showed of each element of the observation, for envs that have no oracle.

    Observations are matrices here, with a line for each row and a column for each element.
    """

    def __init__(self, calls: list[Call], sample_resets: list[Call], space: Any) -> None:
        self._columns = {
            path: np.arange(0, array[0].size, -(-array[0].size // _MAX_ELEMENTS))
            for path, array in calls[0].obs.items()
            if array.dtype != object and array[0].size
        }
        self._calls, self._spaces = calls, dict(leaves(space))
        self._places = [(path, i) for path, columns in self._columns.items() for i in columns]
        starts = np.stack([self.matrix(call.obs) for call in (calls[0], *sample_resets)])
        self._low, self._high = starts.min(0), starts.max(0)
        self._margin = self._high - self._low + 1e-5 * (1 + np.abs(starts).max(0))
        if calls[0].native_actions is not None:
            # legged_gym's reset() takes a step, so it does not show how other episodes begin.
            self._margin = np.full_like(self._margin, np.inf)
        #: Whether a reset always gave a row another observation than it had.
        self.resets_always_show = bool((self._high > self._low).any()) and all(
            self.has_changed(call).all() for call in sample_resets
        )
        # From here on, the first axis is that of the calls.
        self._before = np.stack([self.matrix(call.before) for call in calls])
        self._obs = np.stack([self.matrix(call.obs) for call in calls])
        self._running = np.stack([call.running for call in calls])
        self._increments = self._find_increments()
        self.has_counter = bool(np.nan_to_num(self._increments).any())

    def matrix(self, batch: Batch) -> Array:
        size = len(next(iter(batch.values())))
        parts = [batch[path].reshape(size, -1)[:, i] for path, i in self._columns.items()]
        return np.concatenate([np.empty((size, 0)), *parts], axis=1)

    def has_changed(self, call: Call) -> Array:
        return np.asarray((self.matrix(call.obs) != self.matrix(call.before)).any(1))

    def is_underway(self, batch: Batch) -> Array:
        """The rows that show something which no reset gave."""
        return np.asarray(self._outside(self.matrix(batch)).any(1))

    def not_restarted(self, call: Call) -> Array:
        """The elements that are far from every first observation, before the call and after."""
        return self._outside(self.matrix(call.before)) & self._outside(self.matrix(call.obs))

    def not_a_start(self, what: str, call: Call, row: int, column: int) -> Violation:
        expected = f"{self._low[row, column]:.6g} to {self._high[row, column]:.6g}"
        got = f"{self.matrix(call.obs)[row, column]:.6g}"
        return Violation(f"{what}: {self._name(column)}", call.step, row, expected, got)

    def out_of_step(self, what: str, call: Call, rows: Array) -> Violation | None:
        """An element that changes by one amount on every running step must do so here too."""
        expected, got = self.matrix(call.before) + self._increments, self._own_matrix(call)
        wrong = np.abs(got - expected) > np.abs(self._increments) / 4
        for row, column in np.argwhere(wrong & rows[:, None]):
            seen = f"{self._name(column)} changes by {self._increments[column]:.6g} on other steps"
            values = f"{expected[row, column]:.6g}", f"{got[row, column]:.6g}"
            return Violation(f"{what}: {seen}", call.step, row, *values)
        return None

    def check_finals(self) -> bool:
        """Compare the endings with the other steps. Return whether a difference would show."""
        calls, before = self._calls, self._before
        ended = np.stack([call.ended & (call.final is not None) for call in calls])
        for call, rows in zip(calls, ended, strict=True):
            what = "The final observation does not follow the one before"
            if rows.any() and (violation := self.out_of_step(what, call, rows)):
                raise violation
        shown, next_start = np.stack([self._own_matrix(c) for c in calls]), self._next_starts()
        ended &= ~np.isnan(next_start).any(2)
        groups = list(_groups(ended, np.stack([call.terminated for call in calls])))
        would_show = self.has_counter
        for path in filter(self._has_unseen_values, self._columns):
            part = np.array([each == path for each, _ in self._places])
            was_underway, is_underway = (
                self._outside(m)[..., part].any(2) for m in (before, shown)
            )
            comparisons = {
                "equals the next episode's first": (shown == next_start)[..., part].all(2),
                "equals the one before": (shown == before)[..., part].all(2),
                "is back in the range that reset() gives": was_underway & ~is_underway,
            }
            chances = []
            for seen, holds in comparisons.items():
                chances.append((holds[self._running].sum() + 1) / (self._running.sum() + 2))
                for name, group in groups:
                    if holds[group].all() and chances[-1] ** group.sum() < _CHANCE:
                        index, row = np.argwhere(group)[0]
                        what = f"The final {path} {seen} at all {group.sum()} {name}"
                        got = (calls[index].final or {})[path][row]
                        raise Violation(what, calls[index].step, row, "the step's own", got)
            would_show |= max(chances) ** ended.sum() < _CHANCE
        return bool(would_show)

    def check_starts(self) -> bool:
        """Compare the autoresets with ``reset()``. Return whether a difference would show."""
        calls = self._calls
        restarted = np.stack([call.started & call.is_step for call in calls])
        # A row restarts on the step that ends it, or on the next.
        endings = zip(calls, [calls[0], *calls], strict=False)
        terminated = np.stack([np.where(a.ended, a.terminated, b.terminated) for a, b in endings])
        was_outside = self._outside(self._before)
        stayed_outside = was_outside & self._outside(self._obs)
        for name, group in _groups(restarted, terminated):
            if group.sum() >= _MIN_RESTARTS and (always := stayed_outside[group].all(0)).any():
                index, row = np.argwhere(group)[0]
                what = f"After all {group.sum()} {name}, an episode begins unlike after reset()"
                raise self.not_a_start(what, calls[index], row, int(always.argmax()))
        return bool(was_outside[restarted].any(1).sum() >= _MIN_RESTARTS)

    def _outside(self, matrix: Array) -> Array:
        return np.asarray(
            (matrix < self._low - self._margin) | (matrix > self._high + self._margin)
        )

    def _own_matrix(self, call: Call) -> Array:
        """The step's own observation, from before any reset."""
        final = self.matrix(call.final or call.obs)
        return np.where(call.ended[:, None], final, self.matrix(call.obs))

    def _name(self, column: int) -> str:
        path, index = self._places[column]
        shape = self._calls[0].obs[path].shape[1:]
        return element_name(path, np.unravel_index(index, shape) if shape else ())

    def _next_starts(self) -> Array:
        """At each call, each row's next first observation; NaN if none came."""
        starts = np.full((len(self._calls) + 1, *self._obs.shape[1:]), np.nan)
        for index, call in reversed(list(enumerate(self._calls))):
            starts[index] = np.where(call.started[:, None], self._obs[index], starts[index + 1])
        return starts[:-1]

    def _has_unseen_values(self, path: str) -> bool:
        """Once a discrete observation has taken all its values, a final one has to repeat one."""
        space = self._spaces.get(path)
        if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            return True
        seen, (low, high) = np.concatenate([call.obs[path] for call in self._calls]), limits(space)
        counts = 1 + (np.diff(np.sort(seen.astype(int), axis=0), axis=0) != 0).sum(0)
        return bool(np.any(counts < high - low + 1))

    def _find_increments(self) -> Array:
        """What every running step adds to each counter, and 0 for a row's own constant; or NaN."""
        before, after, first = self._before[self._running], self._obs[self._running], self._obs[0]
        if len(before) < _MIN_STEPS:
            return np.full(len(self._places), np.nan)
        changes = after - before
        is_counter = np.isclose(changes, changes[0], rtol=1e-3, atol=0).all(0) & (changes[0] != 0)
        has_room = {path: self._has_unseen_values(path) for path in self._columns}
        is_counter &= np.ptp(before, axis=0) > 0
        is_counter &= np.array([has_room[path] for path, _ in self._places], dtype=bool)
        is_constant = (self._obs == first)[self._running].all(0) & (np.ptp(first, axis=0) > 0)
        return np.where(is_counter, changes[0], np.where(is_constant, 0, np.nan))


def _groups(events: Array, terminated: Array) -> Iterator[tuple[str, Array]]:
    """Masks over calls and rows: all events, those of each way to end, and those of each row."""
    yield "endings", events
    yield "terminations", events & terminated
    yield "time-outs", events & ~terminated
    rows = np.arange(events.shape[1])
    for row in rows[:MAX_ROWS]:
        yield "endings of this row", events & (rows == row)


@once
def baseline_elements(subject: Subject) -> Elements:
    space = subject.baseline.envs.single_observation_space
    return Elements(subject.calls, subject.sample_resets, space)


def always_rewards(subject: Subject) -> bool:
    """Whether no real step had the reward 0, so that a filler step stands out."""
    rewards = np.concatenate([call.reward[call.running | call.ended] for call in subject.steps])
    return len(rewards) >= _MIN_STEPS and bool(rewards.all())


def final_masks(subject: Subject) -> str:
    return f"The final keys came on just the {len(subject.endings)} steps where a row ended"


def final_obs(subject: Subject) -> str:
    baseline, count = subject.baseline, sum(int(call.ended.sum()) for call in subject.endings)
    calls, resets = (_inner_calls(subject, each) for each in (subject.calls, subject.sample_resets))
    if calls and resets:
        has_sub_envs = oracle.check_sub_envs(
            subject,
            "The final observation is not the one that the sub-env gave",
            lambda outer, inner: (inner.ended, outer.sub_steps, inner.final),
        )
        if baseline.envs is not baseline.base:
            oracle.check_wrapped_finals(subject)
        if has_sub_envs:
            return f"{count} final observations are those that the sub-envs gave"
        with contextlib.suppress(NotExercised):
            with contextlib.suppress(Approximate):
                oracle.oracle(subject)
            return f"{count} final observations, of which the oracle replayed some"
        elements = Elements(calls, resets, baseline.base.single_observation_space)
    else:
        elements = baseline_elements(subject)
    if not elements.check_finals():
        raise NotExercised("The observations vary too little, or too few episodes ended, to tell")
    return f"{count} final observations are plausible: neither stale nor of the next episode"


def first_obs(subject: Subject) -> str:
    _check_restarts_are_flagged(subject)
    restarts = [call for call in subject.steps if call.started.any()]
    if not subject.endings or not restarts:
        raise NotExercised("No episode began after another")
    if _inner_calls(subject, subject.calls):
        has_sub_envs = oracle.check_sub_envs(
            subject,
            "The first observation is not the one that the sub-env's reset() gave",
            lambda outer, inner: (inner.started, outer.sub_resets, inner.obs),
        )
        if _wrappers_pass_on_starts(subject, restarts):
            if has_sub_envs:
                return "New episodes begin with what the sub-envs' reset() gave"
            with contextlib.suppress(NotExercised):
                found = oracle.replay_findings(subject)
                if found.saw_restart and not found.while_running:
                    return "New episodes begin as they do in the bare env"
    if not baseline_elements(subject).check_starts():
        raise NotExercised(STARTS_DO_NOT_SHOW)
    return "New episodes begin as they do after reset()"


def reset_step(subject: Subject) -> str:
    calls = [call for call in subject.steps if call.started.any()]
    if not subject.endings or not calls:
        raise NotExercised("No step followed an ending")
    what = "On the step after its ending, a row must only be reset"
    for call in calls:
        nothing = {name: np.zeros_like(array) for name, array in call.outcome.items()}
        if violation := difference(what, call.step, nothing, call.outcome, 0, call.started):
            raise violation
    return f"Reward 0 and no flag, {sum(int(call.started.sum()) for call in calls)} times"


def filler_action(subject: Subject) -> str:
    if subject.endings[0] is subject.steps[-1]:
        raise NotExercised("No step followed an ending")
    with subject.run() as run:
        for _ in subject.steps:
            run.advance(changed=run.reader.waiting)
    if violation := subject.first_difference(run.steps, "The action on a reset step had an effect"):
        subject.require_repeatable(violation)
        raise violation
    return "Other actions on every reset step changed nothing"


def no_autoreset(subject: Subject) -> str:
    """Gymnasium lets a Disabled env either refuse to step an ended row or go on with it."""
    elements = baseline_elements(subject)
    telling = (c for c in subject.endings if (c.ended & elements.is_underway(c.obs)).any())
    ending = next(telling, subject.endings[0])
    with subject.run() as run:
        run.play(ending.step)
        try:
            call = run.step(refusals=(Exception,))
        except Refused:
            return "A step before the reset is refused"
    lost_flag, is_at_start = ending.ended & ~call.ended, ~elements.is_underway(call.obs)
    what = "An ended row that was stepped again lost its flag"
    for row in np.flatnonzero(lost_flag & is_at_start & elements.is_underway(call.before)):
        raise Violation(f"{what}, and is back in the range that reset() gives", call.step, row)
    is_unrewarded = (call.reward == 0) & always_rewards(subject)
    for row in np.flatnonzero(lost_flag & is_unrewarded & elements.has_changed(call)):
        raise Violation(f"{what}, and moved with reward 0, as on no real step", call.step, row)
    if (lost_flag & is_at_start).any():
        raise NotExercised(STARTS_DO_NOT_SHOW)
    return "An ended row that is stepped again does not start anew"


def _inner_calls(subject: Subject, calls: list[Call]) -> list[Call] | None:
    """The calls beneath the wrappers, if those leave the mode and the episodes as they are."""
    inner = [c.inner for c in calls if c.inner and np.array_equal(c.inner.ended, c.ended)]
    same_mode = declared_mode(subject.baseline.base) is subject.baseline.mode
    return inner if same_mode and len(inner) == len(calls) else None


def _check_restarts_are_flagged(subject: Subject) -> None:
    """Only what lies beneath can tell of a new episode that no flag announced."""
    baseline = subject.baseline
    for call in subject.steps if declared_mode(baseline.base) is baseline.mode else ():
        restarted = (call.inner or call).started
        if call.sub_resets and baseline.base is baseline.native:
            restarted = np.array([obs is not None for obs in call.sub_resets])
        for row in np.flatnonzero(restarted & ~call.started & ~call.ended):
            raise Violation("A row began anew, but no flag had ended it", call.step, row)


def _wrappers_pass_on_starts(subject: Subject, restarts: list[Call]) -> bool:
    """Whether autoresets reach the caller unchanged. They must if all other observations do."""

    def change(call: Call, rows: Array) -> Violation | None:
        what = "The wrappers change the observation of an autoreset, and no other"
        inner = call.inner.obs if call.inner else {}
        return difference(what, call.step, inner, call.obs, subject.tolerance, rows)

    changes = [found for call in restarts if (found := change(call, call.started))]
    others = (*subject.calls, *subject.sample_resets)
    if len(changes) > max(2, len(restarts) / 2) and not any(
        change(call, call.running if call.is_step else call.started) for call in others
    ):
        raise changes[0]
    return not changes
