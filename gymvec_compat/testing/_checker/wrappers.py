"""An oracle for wrappers: tell them that an episode went on, and see what they make of it."""

from typing import Any

import numpy as np

from gymvec_compat.arrays.info import FINAL_KEYS
from gymvec_compat.testing._checker.batches import Array, difference, like, rebuild
from gymvec_compat.testing._checker.calls import Call
from gymvec_compat.testing._checker.run import declared_mode
from gymvec_compat.testing._checker.subject import Subject
from gymvec_compat.testing._checker.verdicts import Broken, NotExercised

_REPLAYS = 3


def inner_calls(subject: Subject, calls: list[Call]) -> list[Call] | None:
    """The calls beneath the wrappers, if those leave the mode and the episodes as they are."""
    inner = [c.inner for c in calls if c.inner and np.array_equal(c.inner.ended, c.ended)]
    same_mode = declared_mode(subject.baseline.base) is subject.baseline.mode
    return inner if same_mode and len(inner) == len(calls) else None


def check_wrapped_finals(subject: Subject) -> None:
    """Needs :func:`inner_calls`. The env beneath is taken at its word."""

    def is_changed(call: Call, rows: Array) -> bool:
        assert call.inner is not None
        finals = call.inner.final or {}, call.final or {}
        return difference("", call.step, *finals, subject.tolerance, rows) is not None

    endings = [call for call in subject.endings if call.final and call.inner and call.inner.final]
    if not any(is_changed(call, call.running) for call in subject.calls):
        # They leave other observations alone, so only a changed final one needs explaining.
        endings = [call for call in endings if is_changed(call, call.ended)]
    for call in spread(endings, _REPLAYS):
        went_on = _go_on(subject, call.step, redraw=False)
        what = "The wrappers do not treat the final observation as they would the step's own"
        fault = difference(
            what, call.step, went_on.obs, call.final or {}, subject.tolerance, call.ended
        )
        if fault is None:
            continue
        if _go_on(subject, call.step, redraw=True).differs_from(went_on, "", subject.tolerance):
            raise NotExercised("The wrappers add noise, so their final observations cannot be told")
        refuse_if_rows_are_pooled(subject)
        raise subject.blame(fault)


def passes_on_starts(subject: Subject, restarts: list[Call]) -> bool:
    """Whether autoresets reach the caller unchanged. They must if all other observations do."""
    what = "The wrappers change the observation of an autoreset, and no other"

    def change(call: Call, rows: Array) -> Broken | None:
        inner = call.inner.obs if call.inner else {}
        return difference(what, call.step, inner, call.obs, subject.tolerance, rows)

    changes = [fault for call in restarts if (fault := change(call, call.started))]
    others = (*subject.calls, *subject.samples)
    if len(changes) > max(2, len(restarts) / 2) and not any(
        change(call, call.running if call.is_step else call.started) for call in others
    ):
        raise changes[0]
    return not changes


def spread(endings: list[Call], count: int) -> list[Call]:
    """The first termination, the first time-out, and then the latest endings."""
    terminations = [call for call in endings if call.terminated.any()]
    time_outs = [call for call in endings if (call.truncated & ~call.terminated).any()]
    chosen = {call.step: call for call in (*terminations[:1], *time_outs[:1], *endings[::-1])}
    return sorted(list(chosen.values())[:count], key=lambda call: call.step)


def refuse_if_rows_are_pooled(subject: Subject) -> None:
    """Statistics over all rows, in a wrapper that cannot be told to stop updating them."""
    if subject.baseline.envs is subject.baseline.base:
        return
    others = np.arange(subject.baseline.envs.num_envs) > 0

    def shift_first_row(result: tuple[Any, ...], call: Call) -> tuple[Any, ...]:
        obs = {path: array.copy() for path, array in call.obs.items()}
        reward = call.reward.copy()
        for array in (*obs.values(), reward):
            array[0] = array[0] + 1 if array.dtype.kind == "f" else array[0]
        return rebuild(result[0], obs), like(result[1], reward), *result[2:]

    with subject.run() as run:
        for expected in subject.steps[:4]:
            got = run.advance(tamper=shift_first_row)
            if got.differs_from(expected, "", subject.tolerance, others):
                raise NotExercised("A wrapper mixes the rows' values, as running statistics do")


def _go_on(subject: Subject, step: int, redraw: bool) -> Call:
    with subject.run() as run:

        def hide_the_ending(result: tuple[Any, ...], call: Call) -> tuple[Any, ...]:
            if redraw:
                run.dice.pin("redraw")
            obs, reward, terminated, truncated, info = result
            flags = [like(flag, np.zeros_like(call.ended)) for flag in (terminated, truncated)]
            info = {key: value for key, value in info.items() if key not in FINAL_KEYS}
            final = {p: a.astype(call.obs[p].dtype) for p, a in (call.final or call.obs).items()}
            for path, array in final.items():
                array[~call.ended] = call.obs[path][~call.ended]
            return rebuild(obs, final), reward, *flags, info

        run.play(step - 1)
        return run.advance(tamper=hide_the_ending)
