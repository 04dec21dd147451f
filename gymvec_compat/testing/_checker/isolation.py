"""Resetting some rows changes nothing in the others, at once or later."""

import numpy as np
from gymnasium.vector import AutoresetMode

from gymvec_compat.testing._checker.batches import Array, difference
from gymvec_compat.testing._checker.calls import Call
from gymvec_compat.testing._checker.masked import (
    Trial,
    raise_if_confirmed,
    trials,
    try_reset,
    wrong_lengths,
)
from gymvec_compat.testing._checker.patterns import ROWS
from gymvec_compat.testing._checker.subject import Subject
from gymvec_compat.testing._checker.verdicts import Broken, NotExercised
from gymvec_compat.testing._checker.wrappers import refuse_if_rows_are_pooled


def isolation(subject: Subject) -> str:
    if subject.baseline.envs.num_envs == 1:
        raise NotExercised("There is only one row")
    made, compared = trials(subject), 0

    def restarted_clocks(trial: Trial) -> dict[object, Broken]:
        others = ~trial.reset.started & trial.last.running
        return wrong_lengths(subject, trial, others, trial.last.age, "its clock was restarted")

    resets = [call for trial in made for call in (trial.reset, *trial.later)] + subject.calls
    for call in resets:
        what = "A masked reset changed the observation of another row"
        others = ~call.started & (not call.is_step)
        if fault := difference(what, call.step, call.before, call.obs, subject.tolerance, others):
            refuse_if_rows_are_pooled(subject)
            raise fault
    for trial in made:
        if subject.baseline.mode is AutoresetMode.NEXT_STEP and trial.last.ended.any():
            _check_others_stay_pending(subject, trial)
        raise_if_confirmed(subject, trial, restarted_clocks)
        baseline = subject.steps[trial.last.step :]
        fault, steps = _later_difference(subject, trial, baseline)
        if fault is not None and _draws_changed_rows(subject, trial, baseline[:steps]):
            steady = _rows_that_ignore_draws(subject, trial, baseline[:steps])
            fault, steps = _later_difference(subject, trial, baseline[:steps], steady)
        if fault is not None:
            verdict = subject.blame(fault)
            if verdict is fault:
                refuse_if_rows_are_pooled(subject)
                _refuse_if_draws_are_hidden(subject, trial)
            raise verdict
        compared += steps
    if not compared:
        raise NotExercised("The other rows were unchanged at once, but later got other draws")
    return f"The other rows were unchanged at once, and on {compared} later steps"


def _check_others_stay_pending(subject: Subject, trial: Trial) -> None:
    """No draw bears on the reward and flags of a reset step."""
    what = "A masked reset cancelled the autoreset of another row"
    got = trial.steps[0]
    for expected in subject.steps[trial.last.step :][:1]:
        rows = got.started & (expected.reward == 0) & ~expected.ended
        if fault := difference(what, got.step, expected.outcome, got.outcome, 0, rows):
            raise fault


def _later_difference(
    subject: Subject, trial: Trial, baseline: list[Call], among: Array | bool = True
) -> tuple[Broken | None, int]:
    """Rows that share a generator are compared only for as long as they get the same draws."""
    quiet = [call.drew for call in subject.steps if not call.started.any()]
    resets_draw = any(call.drew for call in subject.calls)
    steps_draw = any(quiet) if quiet else resets_draw
    is_disabled = subject.baseline.mode is AutoresetMode.DISABLED
    rows, count = ~trial.reset.started & among, 0
    what = "A masked reset changed a later step of another row"
    ended, owners = trial.last.ended, subject.baseline.dice_owners

    for got, expected in zip(trial.steps, baseline, strict=False):
        if resets_draw and is_disabled:
            rows = rows & ~ended
        same_resets = np.array_equal(got.started, expected.started)
        matter = (owners < 0) | rows[owners]
        same_draws = (same_resets or not expected.drew) and (
            got.draws.shape == expected.draws.shape == matter.shape
            and np.array_equal(got.draws[matter], expected.draws[matter])
        )
        if not rows.any() or (steps_draw and not same_draws):
            break
        count, ended = count + 1, expected.ended
        redrawn = expected.started & (not same_draws)
        fault = got.differs_from(expected, what, subject.tolerance, rows & ~redrawn) or difference(
            what, got.step, expected.outcome, got.outcome, subject.tolerance, rows
        )
        if fault is not None:
            return fault, count
        rows = rows & ~redrawn
    return None, count


def _draws_changed_rows(subject: Subject, trial: Trial, baseline: list[Call]) -> bool:
    """Whether these steps may have drawn as much as the baseline's, but for other rows.

    With a timer for each row, one masked row can lose a draw just as another gains one. Reset
    alone, either row then changes how much is drawn.
    """
    rows = trial.reset.started
    if rows.sum() < 2 or not any(call.drew for call in baseline):
        return False
    moves_draws, shared = False, subject.baseline.dice_owners < 0
    for row in np.flatnonzero(rows)[:ROWS]:
        alone = try_reset(subject, trial.last, np.arange(len(rows)) == row)
        if _later_difference(subject, alone, baseline)[0] is not None:
            return False
        moves_draws |= any(
            np.array_equal(got.started, expected.started)
            and not np.array_equal(got.draws[shared], expected.draws[shared])
            for got, expected in zip(alone.steps, baseline, strict=False)
            if got.draws.shape == expected.draws.shape == shared.shape
        )
    return moves_draws


def _rows_that_ignore_draws(subject: Subject, trial: Trial, baseline: list[Call]) -> Array:
    """The rows to which these steps of the baseline do the same under other draws."""
    with subject.run() as run:
        run.play(trial.last.step)
        run.draw_salt = 1
        run.play(baseline[-1].step)
    pairs = list(zip(run.steps[trial.last.step :], baseline, strict=True))
    ids = np.arange(run.envs.num_envs)
    return np.array(
        [
            not any(got.differs_from(old, "", subject.tolerance, ids == row) for got, old in pairs)
            for row in ids
        ]
    )


def _refuse_if_draws_are_hidden(subject: Subject, trial: Trial) -> None:
    """A generator out of the checker's reach, which the rows share, explains any difference."""
    with subject.run(start=False) as run:
        run.start(subject.seed + 1)
        run.play(len(subject.steps))
    if subject.first_difference(run, "") is None:
        return
    one, other = (try_reset(subject, trial.last, trial.mask, subject.seed + i) for i in (1, 2))
    if _later_difference(subject, one, other.steps)[0] is not None:
        raise NotExercised(
            "The other rows were unchanged at once, but share a generator that is out of reach"
        )
