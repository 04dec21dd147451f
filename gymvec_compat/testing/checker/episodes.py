"""The rules on where one episode ends and the next begins."""

import contextlib

import numpy as np
from gymnasium import spaces

from gymvec_compat.testing.checker import beneath, oracle, resets
from gymvec_compat.testing.checker.batches import Array, Batch, difference, leaves
from gymvec_compat.testing.checker.calls import Call
from gymvec_compat.testing.checker.runs import Refused
from gymvec_compat.testing.checker.subject import Subject
from gymvec_compat.testing.checker.verdicts import Approximate, NotExercised, Violation


def final_masks(subject: Subject) -> str:
    return f"The final keys came on just the {len(subject.endings)} steps where a row ended"


def final_obs(subject: Subject) -> str:
    """By the best evidence there is: the sub-envs, the bare env, or the run's other steps."""
    count = sum(int(call.ended.sum()) for call in subject.endings)
    if inner := _inner_calls(subject):
        has_sub_envs = beneath.check_sub_envs(subject, inner, "step")
        if subject.is_wrapped:
            beneath.check_wrapped_finals(subject)
        if has_sub_envs:
            return f"{count} final observations are those that the sub-envs gave"
        with contextlib.suppress(NotExercised):
            with contextlib.suppress(Approximate):
                oracle.oracle(subject)
            return f"{count} final observations, of which the oracle replayed some"
    space = (subject.baseline.base if inner else subject.baseline.envs).single_observation_space
    boxes = [path for path, leaf in leaves(space) if isinstance(leaf, spaces.Box)]
    would_show = [_check_plausible(inner or subject.calls, path) for path in boxes]
    if not any(would_show):
        raise NotExercised("The observations vary too little, or too few episodes ended, to tell")
    return f"{count} final observations are plausible: neither stale nor of the next episode"


def _check_plausible(calls: list[Call], path: str) -> bool:
    """With no oracle, endings must not do what no running step does. Return whether it shows."""

    def stack(batches: list[Batch]) -> Array:
        arrays = [batch[path].reshape(len(batch[path]), -1) for batch in batches]
        return np.stack(arrays).astype(np.result_type(arrays[0], np.float32))

    # The axes are calls, rows and elements.
    before, obs = stack([call.before for call in calls]), stack([call.obs for call in calls])
    own = stack([call.final or call.obs for call in calls])
    running = np.stack([call.running for call in calls])
    ended = np.stack([call.ended & bool(call.final) for call in calls])
    terminated = np.stack([call.outcome["terminated"] for call in calls])
    later = running & (np.stack([call.age for call in calls]) > 1)
    if not (later.any() and ended.any() and obs.size):
        return False

    changes, amounts = own - before, (own - before)[running][0]
    keeps_pace = np.isclose(changes, amounts, rtol=1e-3, atol=0)
    # A step counter, or a constant that tells the rows apart.
    is_regular = keeps_pace[running].all(0) & (np.ptp(before[running], axis=0) > 0)
    is_regular &= (amounts != 0) | (obs == obs[0])[running].all(0)
    for index, row, column in np.argwhere(ended[..., None] & is_regular & ~keeps_pace):
        element = np.argwhere(np.ones(calls[0].obs[path].shape[1:] or 1))[column].tolist()
        what = f"The final {path}{element} changes by {amounts[column]:.6g} on other steps"
        values = before[index, row, column] + amounts[column], own[index, row, column]
        raise Violation(what, calls[index].step, row, *(f"{value:.6g}" for value in values))

    latest_first = obs.copy()
    for index, call in list(enumerate(calls))[1:]:
        latest_first[index, ~call.started] = latest_first[index - 1, ~call.started]
    is_stale, is_first = (own == before).all(2), (own == latest_first).all(2)
    is_near = _is_nearer(own, obs[0], before)
    for seen, holds, steps in (
        ("equals a first one", is_first, running),
        ("equals the one before", is_stale, running),
        ("is nearer to a first one than to the one before", is_near, later),
    ):
        for name, group in (("terminations", terminated), ("time-outs", ~terminated)):
            if holds[ended & group].all() and not holds[steps].any():
                for index, row in np.argwhere(ended & group):
                    what = f"The final {path} {seen} at all {name}, and on no other step"
                    raise Violation(what, calls[index].step, row, "the step's own", own[index, row])
    return bool(is_regular.any() or not (is_stale | is_first)[running].any())


def _is_nearer(obs: Array, one: Array, other: Array) -> Array:
    return np.asarray(np.abs(obs - one).sum(-1) < np.abs(obs - other).sum(-1))


def first_obs(subject: Subject) -> str:
    _check_restarts_are_flagged(subject)
    restarts = [call for call in subject.steps if call.started.any()]
    if not subject.endings or not restarts:
        raise NotExercised("No episode began after another")
    if inner := _inner_calls(subject):
        has_sub_envs = beneath.check_sub_envs(subject, inner, "reset")
        if _wrappers_pass_on_starts(subject, restarts):
            if has_sub_envs:
                return "New episodes begin with what the sub-envs' reset() gave"
            with contextlib.suppress(NotExercised):
                steps, violation = oracle.follow_bare_run(subject)
                if steps >= restarts[0].step and not violation:
                    return "New episodes begin as they do in the bare env"
    return resets.check_autoresets(subject, restarts)


def reset_step(subject: Subject) -> str:
    calls = [call for call in subject.steps if call.started.any()]
    if not subject.endings or not calls:
        raise NotExercised("No step followed an ending")
    what = "On the step after its ending, a row must only be reset"
    for call in calls:
        nothing = {name: np.zeros_like(array) for name, array in call.outcome.items()}
        if violation := difference(nothing, call.outcome, call.started, 0, what, call.step):
            raise violation
    return f"Reward 0 and no flag, {sum(int(call.started.sum()) for call in calls)} times"


def filler_action(subject: Subject) -> str:
    if subject.endings[0] is subject.steps[-1]:
        raise NotExercised("No step followed an ending")
    with subject.run() as run:
        for _ in subject.steps:
            run.advance(changed=run.reader.waiting)
    subject.require_equal_runs("The action on a reset step had an effect", subject.steps, run.steps)
    return "Other actions on every reset step changed nothing"


def no_autoreset(subject: Subject) -> str:
    """Gymnasium lets a Disabled env either refuse to step an ended row or go on with it."""
    ending = subject.endings[0]
    with subject.run(ending.step) as run:
        try:
            call = run.step(refusals=(Exception,))
        except Refused:
            return "A step before the reset is refused"

    def is_back(call: Call) -> Array:
        batches = call.obs, subject.calls[0].obs, call.before
        return _is_nearer(*(_as_matrix(batch, len(call.age)) for batch in batches))

    for row in np.flatnonzero(ending.ended & ~call.ended & is_back(call)):
        if any((is_back(step) & step.running).any() for step in subject.steps):
            raise NotExercised(resets.STARTS_DO_NOT_SHOW)
        what = "An ended row that was stepped again lost its flag, and went back to a start"
        raise Violation(what, call.step, row)
    return "An ended row that is stepped again does not start anew"


def _as_matrix(batch: Batch, rows: int) -> Array:
    arrays = (array.reshape(rows, -1) for array in batch.values() if array.dtype != object)
    return np.concatenate([np.empty((rows, 0)), *arrays], axis=1)


def _inner_calls(subject: Subject) -> list[Call] | None:
    """The calls beneath the wrappers, if those leave the mode and the episodes as they are."""
    inner = [c.inner for c in subject.calls if c.inner and np.array_equal(c.inner.ended, c.ended)]
    return inner if subject.base_mode is subject.mode and len(inner) == len(subject.calls) else None


def _check_restarts_are_flagged(subject: Subject) -> None:
    """Only the env beneath the wrappers, or a sub-env, can tell of a restart without a flag."""
    for call in subject.steps if subject.base_mode is subject.mode else ():
        inner = call.inner or call
        restarted = inner.started
        if inner.sub_envs and subject.baseline.base is subject.baseline.native:
            restarted = np.array(["reset" in latest for latest in inner.sub_envs])
        for row in np.flatnonzero(restarted & ~call.started & ~call.ended):
            raise Violation("A row began anew, but no flag had ended it", call.step, row)


def _wrappers_pass_on_starts(subject: Subject, restarts: list[Call]) -> bool:
    """Whether autoresets reach the caller unchanged. They must if all other observations do."""

    def change(call: Call, rows: Array) -> Violation | None:
        what = "The wrappers change the observation of every autoreset, and no other"
        return subject.compare(what, call.step, (call.inner or call).obs, call.obs, rows)

    changes = [found for call in restarts if (found := change(call, call.started))]
    others = (*subject.calls, subject.last_reset)
    if len(changes) == len(restarts) and not any(
        change(call, call.running if call.is_step else call.started) for call in others
    ):
        raise changes[0]
    return not changes
