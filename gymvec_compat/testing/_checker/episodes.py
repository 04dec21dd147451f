"""The rules on where one episode ends and the next begins."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gymvec_compat.testing._checker import oracle
from gymvec_compat.testing._checker.batches import (
    Array,
    Batch,
    difference,
    leaves,
    to_array,
)
from gymvec_compat.testing._checker.calls import Call
from gymvec_compat.testing._checker.patterns import ROWS, Patterns
from gymvec_compat.testing._checker.run import declared_mode
from gymvec_compat.testing._checker.subject import Subject
from gymvec_compat.testing._checker.verdicts import Broken, NotExercised, Refused
from gymvec_compat.testing._checker.wrappers import (
    check_wrapped_finals,
    inner_calls,
    passes_on_starts,
)

_TOO_UNIFORM = "The observations vary too little, or too few episodes ended, to tell"


def final_obs(subject: Subject) -> str:
    count = sum(int(call.ended.sum()) for call in subject.endings)
    inner = inner_calls(subject, subject.calls)
    samples = inner_calls(subject, subject.samples)
    if inner is None or samples is None:
        patterns = subject.patterns
    else:
        is_witnessed = _check_sub_envs(
            subject,
            "The final observation is not the one that the sub-env gave",
            lambda outer, call: (call.ended, outer.sub_steps, call.final),
        )
        if subject.baseline.envs is not subject.baseline.base:
            check_wrapped_finals(subject)
        if is_witnessed:
            return f"{count} final observations are those that the sub-envs gave"
        if oracle.vouches_for_finals(subject):
            return f"{count} final observations, of which the oracle replayed some"
        patterns = Patterns(inner, samples, subject.baseline.base.single_observation_space)
    if not patterns.judge_finals():
        raise NotExercised(_TOO_UNIFORM)
    return f"{count} final observations are plausible: neither stale nor of the next episode"


def first_obs(subject: Subject) -> str:
    _check_restarts_are_flagged(subject)
    restarts = [call for call in subject.steps if call.started.any()]
    if not subject.endings or not restarts:
        raise NotExercised("No episode began after another")
    if inner_calls(subject, subject.calls) is not None:
        is_witnessed = _check_sub_envs(
            subject,
            "The first observation is not the one that the sub-env's reset() gave",
            lambda outer, call: (call.started, outer.sub_resets, call.obs),
        )
        is_passed_on = passes_on_starts(subject, restarts)
        if is_witnessed and is_passed_on:
            return "New episodes begin with what the sub-envs' reset() gave"
        if is_passed_on and oracle.vouches_for_starts(subject):
            return "New episodes begin as they do in the bare env"
    if not subject.patterns.judge_starts():
        raise NotExercised("A first observation cannot be told from a later one")
    return "New episodes begin as they do after reset()"


def reset_step(subject: Subject) -> str:
    calls = [call for call in subject.steps if call.started.any()]
    if not subject.endings or not calls:
        raise NotExercised("No step followed an ending")
    what = "On the step after its ending, a row must only be reset"
    for call in calls:
        nothing = {name: np.zeros_like(array) for name, array in call.outcome.items()}
        if fault := difference(what, call.step, nothing, call.outcome, 0, call.started):
            raise fault
    return f"Reward 0 and no flag, {sum(int(call.started.sum()) for call in calls)} times"


def filler_action(subject: Subject) -> str:
    if subject.endings[0] is subject.steps[-1]:
        raise NotExercised("No step followed an ending")
    with subject.run() as run:
        for _ in subject.steps:
            run.advance(changed=run.reader.waiting)
    if fault := subject.first_difference(run, "The action on a reset step had an effect"):
        raise subject.blame(fault)
    return "Other actions on every reset step changed nothing"


def no_autoreset(subject: Subject) -> str:
    """Gymnasium lets a Disabled env either refuse to step an ended row or go on with it."""
    patterns = subject.patterns

    def is_far(batch: Batch) -> Array:
        return np.asarray(patterns.outside(patterns.matrix(batch)).any(1))

    telling = (c for c in subject.endings if (c.ended[:ROWS] & is_far(c.obs)).any())
    ending = next(telling, subject.endings[0])
    with subject.run() as run:
        run.play(ending.step)
        try:
            call = run.step(declines=(Exception,))
        except Refused:
            return "A step before the reset is refused"
    forgot = (ending.ended & ~call.ended)[:ROWS]
    has_moved = (patterns.matrix(call.obs) != patterns.matrix(call.before)).any(1)
    is_unpaid = (call.reward[:ROWS] == 0) & has_moved & always_pays(subject)
    restarted = forgot & ((is_far(call.before) & ~is_far(call.obs)) | is_unpaid)
    if restarted.any():
        raise Broken("The env reset an ended row by itself", call.step, restarted.argmax())
    if (forgot & ~is_far(call.obs)).any():
        raise NotExercised("A first observation cannot be told from a later one")
    return "An ended row that is stepped again does not start anew"


def always_pays(subject: Subject) -> bool:
    """Whether no real step had the reward 0, so that a reset step stands out."""
    rewards = np.concatenate([call.reward[call.running | call.ended] for call in subject.steps])
    return len(rewards) >= 12 and bool(rewards.all())


def _check_restarts_are_flagged(subject: Subject) -> None:
    """Only what lies beneath can tell of a new episode that no flag announced."""
    baseline = subject.baseline
    if declared_mode(baseline.base) is not baseline.mode:
        return
    for call in subject.steps:
        restarted = call.inner.started if call.inner else call.started
        if call.sub_resets and baseline.base is baseline.native:
            restarted = np.array([obs is not None for obs in call.sub_resets])
        if (unflagged := restarted & ~call.started & ~call.ended).any():
            raise Broken(
                "A row began anew, but no flag had ended it", call.step, unflagged.argmax()
            )


def _check_sub_envs(
    subject: Subject,
    what: str,
    select: Callable[[Call, Call], tuple[Array, list[Any], Batch | None]],
) -> bool:
    """Hold the env beneath the wrappers against its sub-envs. Return whether it has any."""
    first = subject.calls[0]
    if not first.sub_resets or first.inner is None:
        return False
    opaque = subject.baseline.reader.opaque

    def with_rows(batch: Batch, rows: Array, values: list[Any]) -> Batch:
        merged = {path: array.copy() for path, array in batch.items()}
        for row in np.flatnonzero(rows):
            for path, leaf in leaves(values[row], opaque):
                merged[path][row] = leaf if path in opaque else to_array(leaf)
        return merged

    try:
        start = with_rows(first.inner.obs, first.started, first.sub_resets)
    except (KeyError, ValueError, TypeError):
        return False
    if difference("", 0, start, first.inner.obs, subject.tolerance):
        return False  # The env makes something else of its sub-envs' observations.
    for outer in subject.steps:
        assert outer.inner is not None
        rows, values, got = select(outer, outer.inner)
        for row in np.flatnonzero(rows):
            if values[row] is None:
                raise Broken(f"{what}: it was not reset, or was stepped since", outer.step, row)
        if got and rows.any():
            expected = with_rows(got, rows, values)
            if fault := difference(what, outer.step, expected, got, subject.tolerance, rows):
                raise fault
    return True
