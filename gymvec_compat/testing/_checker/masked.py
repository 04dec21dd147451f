"""The rules on masked resets. Each trial leaves the baseline with one such reset."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from gymnasium.vector import AutoresetMode

from gymvec_compat.testing._checker.batches import Array
from gymvec_compat.testing._checker.calls import Call
from gymvec_compat.testing._checker.episodes import always_pays
from gymvec_compat.testing._checker.patterns import ROWS
from gymvec_compat.testing._checker.subject import Subject, once
from gymvec_compat.testing._checker.verdicts import Approximate, Broken, NotExercised

#: A fault that chance could explain must show again under this many other seeds and actions.
_CONFIRMATIONS = 4
_STEPS_AFTER = 10


@dataclass(frozen=True)
class Trial:
    #: The baseline's step after which the reset came.
    last: Call
    #: ``None`` for a reset of all rows with no mask.
    mask: Array | None
    reset: Call
    #: The calls after the reset.
    later: list[Call]

    @property
    def steps(self) -> list[Call]:
        return [call for call in self.later if call.is_step]


def try_reset(
    subject: Subject, last: Call, mask: Array | None, seed: int | None = None, salt: int = 0
) -> Trial:
    # Go on until the rows' old episodes would have ended, to see what became of their clocks.
    ended = np.cumsum([call.ended[:ROWS] for call in subject.steps[last.step :]], axis=0) > 0
    last_ending = int(ended.argmax(0).max()) if ended.size else 0
    with subject.run() as run:
        run.play(last.step)
        run.salt = salt
        reset, count = run.reset(seed, mask), len(run.calls)
        run.play(last.step + min(last_ending, _longest_wait(subject)) + _STEPS_AFTER)
    return Trial(last, mask, reset, run.calls[count:])


def _longest_wait(subject: Subject) -> int:
    return 0 if subject.baseline.steps_left.any() else len(subject.steps)


@once
def trials(subject: Subject) -> list[Trial]:
    """Every row is reset in one trial and left alone in another, running and just ended."""
    even = np.arange(subject.baseline.envs.num_envs) % 2 == 0
    steps = subject.steps[:9]
    # Best is a step with some history behind it, and no reset just after it to move the draws.
    midway = max(
        zip(steps, steps[1:] or steps, strict=False),
        key=lambda pair: np.minimum(pair[0].age, 2)[pair[0].running].sum() - pair[1].started.any(),
    )[0]
    ending = next((call for call in subject.steps if call.ended.any()), None)
    plans = [(midway, even), (ending or midway, ~even)]
    if ending and subject.baseline.mode is not AutoresetMode.SAME_STEP:
        plans.append((ending, even))
    elif ending and any(call.drew for call in subject.steps if not call.started.any()):
        # Resetting rows that have just restarted keeps their time-outs, and so the others' noise.
        plans.append((ending, ending.ended))
    made = [try_reset(subject, last, mask) for last, mask in plans if mask.any()]
    if "full_reset" in subject.approximations:
        raise Approximate("Under 'full_reset', a masked reset resets every row")
    return made


def masked_reset(subject: Subject) -> str:
    patterns, could_tell = subject.patterns, False

    def find(trial: Trial) -> dict[object, Broken]:
        nonlocal could_tell
        call = trial.reset
        found: dict[object, Broken] = {}
        before, after = patterns.matrix(call.before), patterns.matrix(call.obs)
        stuck, was_far = patterns.stuck(call), patterns.outside(before).any(1)
        is_new = (trial.last.started & ~trial.last.running)[:ROWS]
        for row in np.flatnonzero(call.started[:ROWS] & ~is_new):
            could_tell |= was_far[row] or patterns.resets_always_show
            if patterns.resets_always_show and (before[row] == after[row]).all():
                found["same", row] = Broken("A masked row was not reset", call.step, row)
            for column in np.flatnonzero(stuck[row]):
                what = "A masked row does not begin as it does after reset()"
                found[row, column] = patterns.not_a_start(what, call, int(row), int(column))
        running = call.started & ~trial.last.ended
        what = "A masked row's new episode does not go on from its first observation"
        if fault := patterns.missed_tick(what, trial.steps[0], running & trial.steps[0].running):
            found["tick", fault.row] = fault
        return found | wrong_lengths(
            subject, trial, running, -trial.last.age, "its old clock ran on"
        )

    for trial in trials(subject):
        raise_if_confirmed(subject, trial, find)
    if not could_tell:
        raise NotExercised("A first observation cannot be told from a later one")
    return "The masked rows begin new episodes"


def pending_reset(subject: Subject) -> str:
    patterns, ending = subject.patterns, subject.endings[0]
    first_steps = [
        patterns.outside(patterns.matrix(call.obs)).any(1)[
            (call.age == 1)[:ROWS] & call.running[:ROWS]
        ]
        for call in subject.steps
    ]
    leaves_start = len(moves := np.concatenate(first_steps)) >= 3 and moves.all()

    def find(trial: Trial) -> dict[object, Broken]:
        call, rows = trial.steps[0], trial.reset.started & trial.last.ended
        what = "The autoreset of a row still came, though reset() had reset it"
        is_idle = (rows & ~call.ended & (call.reward == 0))[:ROWS]
        is_at_start = ~patterns.outside(patterns.matrix(call.obs)).any(1)
        found = wrong_lengths(
            subject, trial, rows, np.ones_like(call.age), "its autoreset still came"
        )
        for row in np.flatnonzero(is_idle & (always_pays(subject) | (leaves_start & is_at_start))):
            found["idle", row] = Broken(what, call.step, row, "a real step", "a reset step")
        if fault := patterns.missed_tick(what, call, rows & ~call.ended):
            found["tick", fault.row] = fault
        return found

    raise_if_confirmed(subject, try_reset(subject, ending, None), find)
    for trial in trials(subject):
        raise_if_confirmed(subject, trial, find)
    has_lengths = _fixed_lengths(subject)[ending.ended].any()
    if not (always_pays(subject) or leaves_start or patterns.ticks.any() or has_lengths):
        raise NotExercised("A reset step cannot be told from a real one")
    return "After reset(), with a mask or without, an ended row's next step is a real one"


def raise_if_confirmed(
    subject: Subject, trial: Trial, find: Callable[[Trial], dict[object, Broken]]
) -> None:
    found = find(trial)
    for salt in range(1, _CONFIRMATIONS + 1):
        if found:
            again = find(try_reset(subject, trial.last, trial.mask, subject.seed + 97 * salt, salt))
            found = {key: fault for key, fault in found.items() if key in again}
    for fault in found.values():
        raise fault


@once
def _fixed_lengths(subject: Subject) -> Array:
    """For each row, the length that all of its episodes had, or 0."""
    lengths = np.zeros(subject.baseline.envs.num_envs, dtype=int)
    for row in range(0 if subject.baseline.steps_left.any() else min(ROWS, len(lengths))):
        seen = [call.age[row] for call in subject.steps if call.ended[row]]
        lengths[row] = seen[0] if len(seen) > 2 and len(set(seen)) == 1 else 0
    return lengths


def wrong_lengths(
    subject: Subject, trial: Trial, rows: Array, offset: Array, cause: str
) -> dict[object, Broken]:
    """The rows whose next episode is off its usual length by just what ``cause`` explains."""
    lengths = _fixed_lengths(subject)
    found: dict[object, Broken] = {}
    for row in np.flatnonzero(rows & (lengths > 0) & (offset != 0)):
        end = next((call for call in trial.steps if call.ended[row]), None)
        if end is not None and end.age[row] == lengths[row] + offset[row]:
            what = f"After a reset(), the length of a row's episode shows that {cause}"
            found["length", row] = Broken(what, end.step, row, lengths[row], end.age[row])
    return found
