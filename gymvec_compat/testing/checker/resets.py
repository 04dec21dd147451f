"""The rules on ``reset``: masks, the isolation of the other rows, and seeds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from gymvec_compat.testing.checker.batches import (
    Approximate,
    Array,
    NotExercised,
    Violation,
    difference,
)
from gymvec_compat.testing.checker.episodes import (
    MAX_ROWS,
    STARTS_DO_NOT_SHOW,
    always_rewards,
    baseline_elements,
)
from gymvec_compat.testing.checker.generators import Generators
from gymvec_compat.testing.checker.oracle import require_separate_rows
from gymvec_compat.testing.checker.outputs import Call
from gymvec_compat.testing.checker.runs import Subject, once

#: What chance could explain must show again, under this many other seeds and actions.
_CONFIRMATIONS = 4
_STEPS_AFTER_RESET = 10

#: Each under a key that is the same when it shows again in another run.
Violations: TypeAlias = dict[object, Violation]


@dataclass(frozen=True)
class Trial:
    """A run that leaves the baseline with one reset."""

    #: The baseline's step after which the reset came.
    last: Call
    #: ``None`` for a reset of all rows with no mask.
    mask: Array | None
    reset: Call
    later: list[Call]

    @property
    def steps(self) -> list[Call]:
        return [call for call in self.later if call.is_step]


def _try_reset(
    subject: Subject, last: Call, mask: Array | None, seed: int | None = None, variant: int = 0
) -> Trial:
    # Go on until the rows' old episodes would have ended, to see what became of their clocks.
    ended = np.array([call.ended[:MAX_ROWS] for call in subject.steps[last.step :]])
    wait = int(ended.argmax(0).max()) if ended.size and not subject.baseline.steps_left.any() else 0
    with subject.run() as run:
        run.play(last.step)
        run.draw_variant = run.action_variant = variant
        reset, count = run.reset(seed, mask), len(run.calls)
        run.play(last.step + wait + _STEPS_AFTER_RESET)
    return Trial(last, mask, reset, run.calls[count:])


@once
def _trials(subject: Subject) -> list[Trial]:
    """Every row is reset in one trial and left alone in another, running and just ended."""
    converted = subject.baseline.described.converted
    if converted is not None and not converted.masked_resets:
        raise NotExercised("This needs a masked reset, and the env has masked_resets=False")
    even, steps = np.arange(subject.baseline.envs.num_envs) % 2 == 0, subject.steps[:9]
    # Best is a step with some history behind it, and no reset just after it to move the draws.
    midway, _ = max(
        zip(steps, steps[1:] or steps, strict=False),
        key=lambda pair: np.minimum(pair[0].age, 2)[pair[0].running].sum() - pair[1].started.any(),
    )
    ending = next((call for call in subject.steps if call.ended.any()), None)
    resets = [(midway, even), (ending or midway, ~even)]
    if ending and subject.baseline.mode is not AutoresetMode.SAME_STEP:
        resets.append((ending, even))
    elif ending and any(call.drew for call in subject.steps if not call.started.any()):
        # Resetting rows that have just restarted keeps their time-outs, and so the others' noise.
        resets.append((ending, ending.ended))
    trials = [_try_reset(subject, last, mask) for last, mask in resets if mask.any()]
    if "full_reset" in subject.approximations:
        raise Approximate("Under 'full_reset', a masked reset resets every row")
    return trials


def _raise_if_confirmed(
    subject: Subject, trial: Trial, find: Callable[[Trial], Violations]
) -> None:
    found = find(trial)
    for variant in range(1, _CONFIRMATIONS + 1):
        if found:
            seed = subject.seed + 97 * variant
            again = find(_try_reset(subject, trial.last, trial.mask, seed, variant))
            found = {key: violation for key, violation in found.items() if key in again}
    for violation in found.values():
        raise violation


@once
def _fixed_lengths(subject: Subject) -> Array:
    """For each row, the length that all of its episodes had, or 0."""
    lengths = np.zeros(subject.baseline.envs.num_envs, dtype=int)
    for row in range(0 if subject.baseline.steps_left.any() else min(MAX_ROWS, len(lengths))):
        seen = [call.age[row] for call in subject.steps if call.ended[row]]
        lengths[row] = seen[0] if len(seen) > 2 and len(set(seen)) == 1 else 0
    return lengths


def _lengths_off_by(subject: Subject, trial: Trial, rows: Array, offset: Array) -> Violations:
    """The rows whose episodes all had one length, until the next was ``offset`` longer."""
    what = "After a reset(), an episode is not as long as all the others of its row"
    lengths = _fixed_lengths(subject)
    found: Violations = {}
    for row in np.flatnonzero(rows & (lengths > 0) & (offset != 0)):
        end = next((call for call in trial.steps if call.ended[row]), None)
        if end is not None and end.age[row] == lengths[row] + offset[row]:
            found["length", row] = Violation(what, end.step, row, lengths[row], end.age[row])
    return found


def masked_reset(subject: Subject) -> str:
    elements, would_show = baseline_elements(subject), False

    def find(trial: Trial) -> Violations:
        nonlocal would_show
        call, found = trial.reset, Violations()
        rows = call.started & ~(trial.last.started & ~trial.last.running)
        shows = elements.is_underway(call.before) | elements.resets_always_show
        would_show |= bool((rows & shows).any())
        for row in np.flatnonzero(rows & ~elements.has_changed(call) & elements.resets_always_show):
            found["same", row] = Violation("A masked row kept its observation", call.step, row)
        what = "A masked row does not begin as it does after reset()"
        for row, column in np.argwhere((elements.not_restarted(call) & rows[:, None])[:MAX_ROWS]):
            found[row, column] = elements.not_a_start(what, call, row, column)
        running, step = call.started & ~trial.last.ended, trial.steps[0]
        what = "A masked row's new episode does not go on from its first observation"
        if violation := elements.out_of_step(what, step, running & step.running):
            found["counter"] = violation
        return found | _lengths_off_by(subject, trial, running, -trial.last.age)

    for trial in _trials(subject):
        _raise_if_confirmed(subject, trial, find)
    if not would_show:
        raise NotExercised(STARTS_DO_NOT_SHOW)
    return "The masked rows begin new episodes"


def pending_reset(subject: Subject) -> str:
    elements, ending = baseline_elements(subject), subject.endings[0]
    after_one_step = np.concatenate(
        [elements.is_underway(call.obs)[(call.age == 1) & call.running] for call in subject.steps]
    )
    first_steps_show = len(after_one_step) >= 3 and after_one_step.all()

    def find(trial: Trial) -> Violations:
        call, rows = trial.steps[0], trial.reset.started & trial.last.ended
        what = "After reset(), the next step of a row that had ended is unlike a real one"
        found = _lengths_off_by(subject, trial, rows, np.ones_like(call.age))
        stands_out = always_rewards(subject) | (first_steps_show & ~elements.is_underway(call.obs))
        for row in np.flatnonzero(rows & ~call.ended & (call.reward == 0) & stands_out):
            found["idle", row] = Violation(what, call.step, row, "a real step", "a reset step")
        if violation := elements.out_of_step(what, call, rows & ~call.ended):
            found["counter"] = violation
        return found

    _raise_if_confirmed(subject, _try_reset(subject, ending, None), find)
    for trial in _trials(subject):
        _raise_if_confirmed(subject, trial, find)
    has_lengths = _fixed_lengths(subject)[ending.ended].any()
    if not (always_rewards(subject) or first_steps_show or elements.has_counter or has_lengths):
        raise NotExercised("A reset step cannot be told from a real one")
    return "After reset(), with a mask or without, an ended row's next step is a real one"


def isolation(subject: Subject) -> str:
    if subject.baseline.envs.num_envs == 1:
        raise NotExercised("There is only one row")
    trials, compared = _trials(subject), 0

    def longer_episodes(trial: Trial) -> Violations:
        others = ~trial.reset.started & trial.last.running
        return _lengths_off_by(subject, trial, others, trial.last.age)

    what = "A masked reset changed the observation of another row"
    for call in [call for trial in trials for call in (trial.reset, *trial.later)] + subject.calls:
        values = call.before, call.obs, subject.tolerance, ~call.started
        if not call.is_step and (violation := difference(what, call.step, *values)):
            require_separate_rows(subject)
            raise violation
    for trial in trials:
        baseline = subject.steps[trial.last.step :]
        if subject.baseline.mode is AutoresetMode.NEXT_STEP and baseline:
            _check_other_filler_steps(baseline[0], trial.steps[0])
        _raise_if_confirmed(subject, trial, longer_episodes)
        violation, steps = _later_difference(subject, trial, baseline)
        if violation and _draws_moved_to_other_rows(subject, trial, baseline[:steps]):
            steady = _rows_that_ignore_draws(subject, trial, baseline[:steps])
            violation, steps = _later_difference(subject, trial, baseline[:steps], steady)
        if violation:
            subject.require_repeatable(violation)
            require_separate_rows(subject)
            _require_pinned_draws(subject, trial)
            raise violation
        compared += steps
    if not compared:
        raise NotExercised("The other rows were unchanged at once, but later got other draws")
    return f"The other rows were unchanged at once, and on {compared} later steps"


def _check_other_filler_steps(expected: Call, got: Call) -> None:
    """No draw bears on the reward and flags of a filler step."""
    what = "A masked reset changed the reset step of another row"
    rows = got.started & (expected.reward == 0) & ~expected.ended
    if violation := difference(what, got.step, expected.outcome, got.outcome, 0, rows):
        raise violation


def _later_difference(
    subject: Subject, trial: Trial, baseline: list[Call], among: Array | bool = True
) -> tuple[Violation | None, int]:
    """The first difference in the other rows, and the number of steps compared.

    Rows that share a generator are compared only for as long as they get the same draws.
    """
    what, tolerance = "A masked reset changed a later step of another row", subject.tolerance
    without_restarts = [call.drew for call in subject.steps if not call.started.any()]
    resets_draw = any(call.drew for call in subject.calls)
    steps_draw = any(without_restarts) if without_restarts else resets_draw
    rows, count = ~trial.reset.started & among, 0
    ended, owners = trial.last.ended, subject.baseline.generator_owners

    for got, expected in zip(trial.steps, baseline, strict=False):
        if resets_draw and subject.baseline.mode is AutoresetMode.DISABLED:
            rows = rows & ~ended
        same_resets = np.array_equal(got.started, expected.started)
        relevant = (owners < 0) | rows[owners]
        same_draws = (same_resets or not expected.drew) and _same_draws(got, expected, relevant)
        if not rows.any() or (steps_draw and not same_draws):
            break
        count, ended = count + 1, expected.ended
        # A row that restarts with other draws still has this step's reward and flags.
        outcome = difference(what, got.step, expected.outcome, got.outcome, tolerance, rows)
        rows = rows if same_draws else rows & ~expected.started
        if violation := got.differs_from(expected, what, tolerance, rows) or outcome:
            return violation, count
    return None, count


def _same_draws(one: Call, other: Call, generators: Array) -> bool:
    has_same_generators = one.draws.shape == other.draws.shape == generators.shape
    return has_same_generators and np.array_equal(one.draws[generators], other.draws[generators])


def _draws_moved_to_other_rows(subject: Subject, trial: Trial, baseline: list[Call]) -> bool:
    """Whether these steps may have drawn as much as the baseline's, but for other rows.

    With a timer for each row, one masked row can lose a draw just as another gains one. Reset
    alone, either row then changes how much is drawn.
    """
    rows = trial.reset.started
    if rows.sum() < 2 or not any(call.drew for call in baseline):
        return False
    moves_draws, shared = False, subject.baseline.generator_owners < 0
    for row in np.flatnonzero(rows)[:MAX_ROWS]:
        alone = _try_reset(subject, trial.last, np.arange(len(rows)) == row)
        if _later_difference(subject, alone, baseline)[0]:
            return False
        moves_draws |= any(
            np.array_equal(got.started, expected.started) and not _same_draws(got, expected, shared)
            for got, expected in zip(alone.steps, baseline, strict=False)
        )
    return moves_draws


def _rows_that_ignore_draws(subject: Subject, trial: Trial, baseline: list[Call]) -> Array:
    """The rows to which these steps of the baseline do the same under other draws."""
    with subject.run() as run:
        run.play(trial.last.step)
        run.draw_variant = 1
        run.play(baseline[-1].step)
    pairs = list(zip(run.steps[trial.last.step :], baseline, strict=True))
    ids = np.arange(run.envs.num_envs)

    def differs(row: int) -> bool:
        return any(got.differs_from(old, "", subject.tolerance, ids == row) for got, old in pairs)

    return ~np.array([differs(row) for row in ids])


def _require_pinned_draws(subject: Subject, trial: Trial) -> None:
    """Where the seed still matters with every generator pinned, rows share draws out of reach."""
    with subject.run(start=False) as run:
        run.start(subject.seed + 1)
        run.play(len(subject.steps))
    if subject.first_difference(run.steps):
        one, other = (_try_reset(subject, trial.last, trial.mask, subject.seed + i) for i in (1, 2))
        if _later_difference(subject, one, other.steps)[0]:
            raise NotExercised(
                "The other rows were unchanged at once, but their later steps change with the "
                "seed even where every generator within reach is pinned"
            )


def seeding(subject: Subject) -> str:
    if getattr(subject.baseline.envs.spec, "nondeterministic", False):
        raise NotExercised("The env's spec says that it is nondeterministic")

    def differ(one: list[Call], other: list[Call]) -> Violation | None:
        what = "The same seed and actions gave two different runs"
        return subject.first_difference(other, what, expected=one)

    (one, one_tail), (other, other_tail) = (_seeded(subject, i, i) for i in (1, 2))
    if violation := differ(one, other):
        if not isinstance(subject.baseline.native, VectorEnv):
            (one, one_tail), (other, other_tail) = (_seeded(subject, i, i, False) for i in (1, 2))
            if differ(one_tail, other_tail) and not differ(one, other):
                raise NotExercised(
                    "New envs repeat, but runs still depend on the state of a generator among "
                    "the simulator's attributes after reset(seed=...)"
                )
        raise violation
    if differ(one_tail, other_tail):
        return "One seed gives one run, and another seed another"

    # No seed matters to an env that is not random, so see whether other draws would.
    previous = one_tail
    for attempt in range(3, 3 + _CONFIRMATIONS):
        _, redrawn = _seeded(subject, 1, 1, redraw=attempt)
        if not differ(previous, redrawn):
            return "Equal runs repeat; the env showed no randomness for a seed to govern"
        if differ(one_tail, _seeded(subject, 1, attempt)[1]):
            return "One seed gives one run, and another seed another"
        previous = redrawn
    raise Violation("The env is random, but every seed gives the same run", one_tail[0].step)


def _seeded(
    subject: Subject, scramble: int, last_seed: int, own: bool = True, redraw: int | None = None
) -> tuple[list[Call], list[Call]]:
    """The calls after two fixed seeds, and those after ``last_seed``.

    Before each seed, ``scramble`` sets the shared generators and perhaps the env's ``own``. After
    the last, ``redraw`` does. Nothing else fixes the draws.
    """

    def reseed(seed: int) -> None:
        (run.generators if own else Generators()).pin("scramble", scramble, seed)
        run.reset(seed)

    with subject.run(start=False) as run:
        run.is_pinned = False
        reseed(subject.seed)
        run.play(subject.steps_past_first_ending(2))
        reseed(subject.seed + 1000)
        run.advance()
        count = len(run.calls)
        reseed(subject.seed + 1000 * (1 + last_seed))
        if redraw is not None:
            run.generators.pin("redraw", redraw)
        for _ in range(2 if run.steps_left.any() else 12):
            run.advance()
            run.reset()
    return run.calls[:count], run.calls[count:]
