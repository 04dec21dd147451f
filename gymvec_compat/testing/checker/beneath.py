"""Expected values from what lies beneath: a ``SyncVectorEnv``'s sub-envs, and the wrappers' env."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gymvec_compat.arrays.info import FINAL_KEYS
from gymvec_compat.testing.checker.batches import (
    Array,
    Batch,
    copy_batch,
    difference,
    leaves,
    like,
    to_array,
    unflatten,
)
from gymvec_compat.testing.checker.oracle import chosen
from gymvec_compat.testing.checker.outputs import Call
from gymvec_compat.testing.checker.runs import Subject
from gymvec_compat.testing.checker.verdicts import NotExercised, Violation


def check_sub_envs(
    subject: Subject,
    what: str,
    select: Callable[[Call, Call], tuple[Array, list[Any], Batch | None]],
) -> bool:
    """Hold the env beneath the wrappers against its sub-envs. Return whether that was possible.

    From a call and its inner one, ``select`` gives the rows, the sub-envs' values and the env's.
    """
    first, objects = subject.calls[0], subject.baseline.reader.objects
    if not first.sub_resets or first.inner is None:
        return False

    def compare(step: int, rows: Array, values: list[Any], got: Batch) -> Violation | None:
        expected = copy_batch(got)
        for row in np.flatnonzero(rows):
            if values[row] is None:
                return Violation(f"{what}: it was not reset, or was stepped since", step, row)
            for path, leaf in leaves(values[row], objects):
                expected[path][row] = leaf if path in objects else to_array(leaf)
        return difference(what, step, expected, got, subject.tolerance, rows)

    # The env may make something else of its sub-envs' observations.
    try:
        if compare(0, first.started, first.sub_resets, first.inner.obs):
            return False
    except (KeyError, ValueError, TypeError):
        return False
    for outer in subject.steps:
        assert outer.inner is not None
        rows, values, got = select(outer, outer.inner)
        if got and (violation := compare(outer.step, rows, values, got)):
            raise violation
    return True


def check_wrapped_finals(subject: Subject) -> None:
    """Tell the wrappers that an episode went on, and see what they make of its last step."""

    def is_changed(call: Call, rows: Array) -> bool:
        assert call.inner is not None
        finals = call.inner.final or {}, call.final or {}
        return difference("", call.step, *finals, subject.tolerance, rows) is not None

    what = "The wrappers do not treat the final observation as they would the step's own"
    endings = [call for call in subject.endings if call.final and call.inner and call.inner.final]
    if not any(is_changed(call, call.running) for call in subject.calls):
        # They leave other observations alone, so only a changed final one needs a second run.
        endings = [call for call in endings if is_changed(call, call.ended)]
    for call in chosen(endings):
        went_on = _step_without_ending(subject, call.step, redraw=False)
        finals = went_on.obs, call.final or {}
        if violation := difference(what, call.step, *finals, subject.tolerance, call.ended):
            redrawn = _step_without_ending(subject, call.step, redraw=True)
            if redrawn.differs_from(went_on, "", subject.tolerance):
                raise NotExercised("The wrappers' outputs change with the random draws")
            require_separate_rows(subject)
            subject.fail_on(violation)


def _step_without_ending(subject: Subject, step: int, redraw: bool) -> Call:
    def hide_the_ending(result: tuple[Any, ...], call: Call) -> tuple[Any, ...]:
        if redraw:
            run.generators.pin("redraw")
        obs, reward, terminated, truncated, info = result
        flags = [like(flag, np.zeros_like(call.ended)) for flag in (terminated, truncated)]
        info = {key: value for key, value in info.items() if key not in FINAL_KEYS}
        shown = copy_batch(call.obs)
        for path, final in (call.final or {}).items():
            shown[path][call.ended] = final[call.ended]
        return unflatten(obs, shown), reward, *flags, info

    with subject.run() as run:
        run.play(step - 1)
        return run.advance(intercept=hide_the_ending)


def require_separate_rows(subject: Subject) -> None:
    """A wrapper may keep statistics over all rows, with no switch to freeze them."""
    if subject.baseline.envs is subject.baseline.base:
        return
    others = np.arange(subject.baseline.envs.num_envs) > 0

    def shift_first_row(result: tuple[Any, ...], call: Call) -> tuple[Any, ...]:
        obs, reward = copy_batch(call.obs), call.reward.copy()
        for array in (*obs.values(), reward):
            if array.dtype.kind == "f":
                array[0] += 1
        return unflatten(result[0], obs), like(result[1], reward), *result[2:]

    with subject.run() as run:
        for expected in subject.steps[:4]:
            got = run.advance(intercept=shift_first_row)
            if got.differs_from(expected, "", subject.tolerance, others):
                raise NotExercised("Through the wrappers, one row's values change another's")
