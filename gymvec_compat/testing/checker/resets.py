"""The rules on resets: what they forget, the isolation of the other rows, and seeds.

What a reset must forget is shown by two runs that differ before it, and not after it.
"""

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from gymvec_compat.testing.checker.batches import Array, difference, unequal
from gymvec_compat.testing.checker.beneath import require_separate_rows
from gymvec_compat.testing.checker.generators import Generators
from gymvec_compat.testing.checker.outputs import Call
from gymvec_compat.testing.checker.runs import Subject, once
from gymvec_compat.testing.checker.verdicts import Approximate, NotExercised, Violation

STARTS_DO_NOT_SHOW = "A first observation cannot be told from a later one"
_RESET_REMEMBERS = "Even after reset(), a run depends on the steps before it"
#: How many steps come before a reset of running rows, and how many follow any reset at least.
_STEPS_BEFORE, _STEPS_AFTER = 3, 10
#: How many seeds are tried on a random env before it counts as ignoring them.
_OTHER_SEEDS = 4


def _midway(subject: Subject) -> int:
    """A step with some history behind it, and no ending up to the next if that can be had."""
    steps = subject.steps[: _STEPS_BEFORE + 2]
    first_ending = next((call.step for call in steps if call.ended.any()), len(steps) + 1)
    return max(min(_STEPS_BEFORE, first_ending - 2), 1)


def _horizon(subject: Subject) -> int:
    """Enough steps for each row's episode to end, which shows what became of its clock."""
    return max(int(_first_ends(subject.steps).max()), _STEPS_AFTER)


def _first_ends(calls: list[Call], by_time_out: bool = False) -> Array:
    """For each row, after how many of these steps it first ends; 0 if it does not, or not so."""
    steps = [call for call in calls if call.is_step]
    first, rows = np.array([call.ended for call in steps]).argmax(0), np.arange(len(steps[0].age))
    counts = np.array([call.truncated if by_time_out else call.ended for call in steps])
    return np.asarray(np.where(counts[first, rows], first + 1, 0))


def _even_rows(subject: Subject) -> Array:
    converted = subject.baseline.described.converted
    if converted is not None and not converted.masked_resets:
        raise NotExercised("This needs a masked reset, and the env has masked_resets=False")
    return np.resize([True, False], subject.baseline.envs.num_envs)


def _require_exact_masks(subject: Subject) -> None:
    if "full_reset" in subject.approximations:
        raise Approximate("Under 'full_reset', a masked reset resets every row")


@once
def _after_reset(subject: Subject, played: int, by_masks: bool, other_actions: bool) -> list[Call]:
    """The calls from a reset of all rows on, with draws and actions that ignore what came before.

    ``by_masks`` resets half the rows and then the others, as a full mask may take a short cut.
    """
    masks = [_even_rows(subject), ~_even_rows(subject)] if by_masks else [None]
    with subject.run() as run:
        run.play(played, np.full(run.envs.num_envs, other_actions))
        run.origin = played
        for mask in masks:
            reset, count = run.reset(mask=mask), len(run.calls)
            if mask is not None and mask.all():
                break
        run.play(played + _horizon(subject))
    if by_masks:
        _require_exact_masks(subject)
    return [reset, *run.calls[count:]]


@once
def _calls_that_forget(subject: Subject) -> int:
    """For how many calls from ``reset()`` on the run is the same, whatever came before."""
    if subject.calls[0].native_actions is not None:
        return 0  # legged_gym's reset() takes a step, and so forgets more than its other resets.
    fresh, used = (_after_reset(subject, played, False, False) for played in (0, _midway(subject)))
    pairs = zip(fresh, used, strict=False)
    return next((i for i, (a, b) in enumerate(pairs) if a.differs_from(b, "", 0)), len(fresh))


def masked_reset(subject: Subject) -> str:
    played = _midway(subject)
    fresh, used = (_after_reset(subject, steps, True, False) for steps in (0, played))
    what = "A masked row's new episode depends on its last, as it does not after reset()"
    if not subject.first_difference(used, what, fresh):
        if not any(difference("", 0, subject.calls[0].obs, c.obs, 0) for c in subject.steps):
            raise NotExercised(STARTS_DO_NOT_SHOW)
        return "The masked rows begin new episodes"
    if not (count := _calls_that_forget(subject)):
        raise NotExercised(_RESET_REMEMBERS)
    # reset() may also restart a clock that all rows share. Nothing of the following is one.
    others = _after_reset(subject, played, True, True)
    subject.fail_on(subject.first_difference(others[:count], what, used))
    shown = {p: np.where(_is_fixed(subject, p), used[0].obs[p], v) for p, v in fresh[0].obs.items()}
    subject.fail_on(difference(what, played, fresh[0].obs, shown, subject.tolerance))
    expected, got = _first_ends(fresh), _first_ends(used)
    for row in np.flatnonzero((got > 0) & (got == expected - played) & (got < count)):
        what = "A masked row's new episode is shorter by the steps of its last"
        subject.fail_on(Violation(what, played + int(got[row]), row, expected[row], got[row]))
    return "The masked rows begin new episodes"


def _is_fixed(subject: Subject, path: str) -> Array:
    """The elements with which every episode of a row began, in the rows that had several."""
    first = subject.calls[0].obs[path]
    is_fixed = np.zeros(first.shape, dtype=bool)
    is_fixed[np.any([call.started for call in subject.calls[1:]], axis=0)] = True
    for call in subject.calls:
        is_fixed[call.started] &= ~unequal(first, call.obs[path], 0)[call.started]
    return is_fixed


def check_autoresets(subject: Subject, restarts: list[Call]) -> str:
    """With no oracle: a fixed start must come again, and a random one forget the last action."""
    first, restart, ending = subject.calls[0], restarts[0], subject.endings[0]
    if not any(difference("", 0, first.obs, call.obs, 0) for call in subject.steps):
        raise NotExercised(STARTS_DO_NOT_SHOW)
    what, tolerance = "An autoreset does not give what reset() always gives", subject.tolerance
    changes = [difference(what, c.step, first.obs, c.obs, tolerance, c.started) for c in restarts]
    if not any(changes):
        return "New episodes begin as they do after reset()"
    is_fixed = not (first.drew or difference("", 0, first.obs, subject.last_reset.obs, 0))
    with subject.run() as run:
        run.play(ending.step - 1)
        other = run.advance(changed=ending.ended)
        run.play(restart.step)
    if not np.array_equal(other.ended, ending.ended) or not other.differs_from(ending, "", 0):
        # The last action does not show, or decides the ending.
        if is_fixed and all(changes) and _calls_that_forget(subject):
            subject.fail_on(changes[0])
        raise NotExercised(STARTS_DO_NOT_SHOW)
    what = "An episode's first observation depends on the last action of the one before"
    values = restart.obs, run.calls[-1].obs, tolerance, restart.started
    if violation := difference(what, restart.step, *values):
        if not _calls_that_forget(subject):
            raise NotExercised(_RESET_REMEMBERS)
        require_separate_rows(subject)
        subject.fail_on(violation)
    return "New episodes forget the last one, as they do after reset()"


def pending_reset(subject: Subject) -> str:
    ending = subject.endings[0]
    always_rewards = all(call.reward[call.running | call.ended].all() for call in subject.steps)
    what = "After reset(), the next step of a row that had ended is unlike a real one"
    for by_masks in (False, True):
        got = _after_reset(subject, ending.step, by_masks, False)[1]
        idle = ending.ended & (got.reward == 0) & ~got.ended
        if not idle.any():
            continue
        fresh = _after_reset(subject, 0, by_masks, False)
        if violation := got.differs_from(fresh[1], what, subject.tolerance, idle):
            running = _after_reset(subject, ending.step - 1, by_masks, False)
            if not always_rewards and running[1].differs_from(fresh[1], "", 0):
                raise NotExercised("A reset step cannot be told from a real one")
            subject.fail_on(violation)
    return "After reset(), with a mask or without, an ended row's next step is a real one"


def _try_mask(subject: Subject, step: int, mask: Array, seed: int | None = None) -> list[Call]:
    """The calls from a masked reset on, which follows the baseline's ``step``."""
    with subject.run() as run:
        run.play(step)
        count = len(run.calls)
        run.reset(seed, mask)
        run.play(step + _horizon(subject))
    _require_exact_masks(subject)
    return run.calls[count:]


def isolation(subject: Subject) -> str:
    """Every row is reset in one trial and left alone in another, running and just ended."""
    if subject.baseline.envs.num_envs == 1:
        raise NotExercised("There is only one row")
    even, midway, compared = _even_rows(subject), _midway(subject), 0
    ending = next((call for call in subject.steps if call.ended.any()), None)
    resets = [(midway, even), (ending.step if ending else midway, ~even)]
    if ending and subject.baseline.mode is not AutoresetMode.SAME_STEP:
        resets.append((ending.step, even))
    elif ending and _steps_draw(subject):
        # Resetting rows that have just restarted keeps their time-outs, and so the others' noise.
        resets.append((ending.step, ending.ended))

    for step, mask in resets:
        calls = _try_mask(subject, step, mask)
        what = "A masked reset changed the observation of another row"
        for call in (*calls, *subject.calls):
            values = call.before, call.obs, subject.tolerance, ~call.started
            if not call.is_step and (violation := difference(what, call.step, *values)):
                require_separate_rows(subject)
                raise violation
        _check_other_clocks(subject, calls)
        violation, steps = _later_difference(subject, calls, ~mask)
        if violation and _steps_draw(subject):
            violation = _without_swapped_draws(subject, calls, violation.step)
        if violation:
            require_separate_rows(subject)
            _require_pinned_draws(subject, step, mask)
            subject.fail_on(violation)
        compared += steps
    if not compared:
        raise NotExercised("The other rows were unchanged at once, but later got other draws")
    return f"The other rows were unchanged at once, and on {compared} later steps"


@once
def _steps_draw(subject: Subject) -> bool:
    without_restarts = [call for call in subject.steps if not call.started.any()]
    return any(call.drew for call in without_restarts or subject.calls)


def _check_other_clocks(subject: Subject, calls: list[Call]) -> None:
    """No draw bears on a filler step's reward and flags, or puts off a time-out by a row's age."""
    reset, later = calls[0], subject.steps[calls[0].step :]
    if not later:
        return
    if subject.baseline.mode is AutoresetMode.NEXT_STEP:
        what = "A masked reset changed the reset step of another row"
        rows = calls[1].started & (later[0].reward == 0) & ~later[0].ended
        subject.fail_on(
            difference(what, later[0].step, later[0].outcome, calls[1].outcome, 0, rows)
        )
    expected, got = _first_ends(later, by_time_out=True), _first_ends(calls, by_time_out=True)
    others = subject.steps[reset.step - 1].running & ~reset.started
    for row in np.flatnonzero(others & (expected > 0) & (got == expected + reset.age)):
        what = "A masked reset restarted the clock of another row"
        subject.fail_on(Violation(what, reset.step + int(got[row]), row, expected[row], got[row]))


def _later_difference(
    subject: Subject, calls: list[Call], rows: Array, baseline: list[Call] | None = None
) -> tuple[Violation | None, int]:
    """The first difference in the present episodes of ``rows``, and the steps compared.

    Rows that share a generator are compared only for as long as they get the same draws.
    """
    what, tolerance = "A masked reset changed a later step of another row", subject.tolerance
    last, count = subject.steps[calls[0].step - 1], 0
    rows, steps = rows & (last.started | ~last.ended), [call for call in calls if call.is_step]
    for got, expected in zip(steps, baseline or subject.steps[last.step :], strict=False):
        same_resets = np.array_equal(got.started, expected.started) or not expected.drew
        same_draws = same_resets and np.array_equal(got.draws, expected.draws)
        if not rows.any() or (_steps_draw(subject) and not same_draws):
            break
        outcome = difference(what, got.step, expected.outcome, got.outcome, tolerance, rows)
        rows, count = rows & ~expected.started, count + 1
        if violation := got.differs_from(expected, what, tolerance, rows) or outcome:
            return violation, count
        rows &= ~expected.ended
    return None, count


def _without_swapped_draws(subject: Subject, calls: list[Call], until: int) -> Violation | None:
    """One masked row can lose a draw just as another gains one, which shifts those between.

    So a difference must show when a single row is reset, or in a row that ignores the draws.
    """
    step, mask = calls[0].step, calls[0].started
    each_row = np.eye(len(mask), dtype=bool)
    for row in each_row[mask]:
        if violation := _later_difference(subject, _try_mask(subject, step, row), ~row)[0]:
            return violation
    with subject.run() as run:
        run.play(step)
        run.draw_variant = 1
        run.play(until)
    pairs = list(zip(run.steps, subject.steps, strict=False))
    moves = [any(got.differs_from(old, "", 0, row) for got, old in pairs) for row in each_row]
    return _later_difference(subject, calls, ~mask & ~np.array(moves), subject.steps[step:until])[0]


def _require_pinned_draws(subject: Subject, step: int, mask: Array) -> None:
    """Where the seed still matters with every generator pinned, rows share draws out of reach."""
    with subject.run(start=False) as run:
        run.start(subject.seed + 1)
        run.play(len(subject.steps))
    if subject.first_difference(run.steps):
        one, other = (_try_mask(subject, step, mask, subject.seed + i) for i in (1, 2))
        if _later_difference(subject, one, ~mask, [call for call in other if call.is_step])[0]:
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
        # These runs start elsewhere than the baseline, so their physics can drift sooner.
        again = _seeded(subject, 1, 1)[0]
        for first, second, repeat in zip(one, other, again, strict=False):
            if repeat.differs_from(first, "", 0):
                subject.require_no_drift()
            if differ([first], [second]):
                break
        if not isinstance(subject.baseline.native, VectorEnv):
            (one, one_tail), (other, other_tail) = (_seeded(subject, i, i, False) for i in (1, 2))
            if differ(one_tail, other_tail) and not differ(one, other):
                raise NotExercised(
                    "New envs repeat, but runs still depend on the state of a generator among "
                    "the simulator's attributes after reset(seed=...)"
                )
        subject.fail_on(violation)
    if differ(one_tail, other_tail):
        return "One seed gives one run, and another seed another"

    # No seed matters to an env that is not random, so see whether other draws would.
    previous = one_tail
    for attempt in range(3, 3 + _OTHER_SEEDS):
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
