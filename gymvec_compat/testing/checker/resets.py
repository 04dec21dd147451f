"""The rules on resets: what they forget, the isolation of the other rows, and seeds.

What a reset must forget is shown by two runs that differ before it, and not after it.
"""

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from gymvec_compat.core.describe import describe
from gymvec_compat.testing.checker.batches import Array, difference, unequal
from gymvec_compat.testing.checker.beneath import require_separate_rows
from gymvec_compat.testing.checker.calls import Call
from gymvec_compat.testing.checker.generators import Generators
from gymvec_compat.testing.checker.runs import Run
from gymvec_compat.testing.checker.subject import Subject, chosen_endings, first_difference, once
from gymvec_compat.testing.checker.verdicts import Approximate, NotExercised, Violation

STARTS_DO_NOT_SHOW = "A first observation cannot be told from a later one"
_RESET_REMEMBERS = "Even after reset(), a run depends on the steps before it"
#: How many steps come before a reset of running rows, and how many follow any reset at least.
_STEPS_BEFORE, _STEPS_AFTER = 3, 10


def _midway(subject: Subject) -> int:
    """A step with some history behind it and, if possible, no ending on it or on the next."""
    steps = subject.steps[: _STEPS_BEFORE + 2]
    first_ending = next((call.step for call in steps if call.ended.any()), len(steps) + 1)
    return max(min(_STEPS_BEFORE, first_ending - 2), 1)


def _first_ends(calls: list[Call], by_time_out: bool = False) -> Array:
    """For each row, the steps to its first ending. 0 if there is none, or it is of another kind."""
    steps = [call for call in calls if call.is_step]
    first, rows = np.array([call.ended for call in steps]).argmax(0), np.arange(len(steps[0].age))
    counts = np.array([c.outcome["truncated"] if by_time_out else c.ended for c in steps])
    return np.asarray(np.where(counts[first, rows], first + 1, 0))


def _reset_and_go_on(
    subject: Subject, run: Run, masks: list[Array | None], seed: int | None = None
) -> list[Call]:
    """The calls from the last of these resets on, until each row's episode has had time to end."""
    for mask in masks:
        if mask is not None and not getattr(run.described.converted, "masked_resets", True):
            raise NotExercised("This needs a masked reset, and the env has masked_resets=False")
        first = len(run.calls)
        run.reset(seed, mask)
    run.play(run.reader.steps + max(int(_first_ends(subject.steps).max()), _STEPS_AFTER))
    if mask is not None and "full_reset" in describe(run.envs).approximations:
        raise Approximate("Under 'full_reset', a masked reset resets every row")
    return run.calls[first:]


@once
def _after_reset(
    subject: Subject, played: int, by_masks: bool, other_actions: bool = False
) -> list[Call]:
    """The calls from a reset of all rows on, with draws and actions that ignore what came before.

    ``by_masks`` resets half the rows and then the others, as a full mask may take a short cut.
    """
    even = np.resize([True, False], subject.num_envs)
    halves: list[Array | None] = [half for half in (even, ~even) if half.any()]
    with subject.run() as run:
        run.play(played, np.full(subject.num_envs, other_actions))
        run.origin = played
        return _reset_and_go_on(subject, run, halves if by_masks else [None])


def _calls_that_forget(subject: Subject) -> int:
    """For how many calls from a full ``reset()`` on the run is the same, whatever came before."""
    fresh, used = (_after_reset(subject, played, False) for played in (0, _midway(subject)))
    differ = (difference(a.values, b.values) for a, b in zip(fresh, used, strict=False))
    return next((index for index, found in enumerate(differ) if found), len(fresh))


def _require_visible_starts(subject: Subject) -> None:
    if not any(difference(subject.calls[0].obs, call.obs) for call in subject.steps):
        raise NotExercised(STARTS_DO_NOT_SHOW)


def masked_reset(subject: Subject) -> str:
    played = _midway(subject)
    fresh, used = (_after_reset(subject, steps, True) for steps in (0, played))
    if not first_difference(fresh, used, subject.tolerance):
        _require_visible_starts(subject)
        return "The masked rows begin new episodes"
    if not (count := _calls_that_forget(subject)):
        raise NotExercised(_RESET_REMEMBERS)
    # A clock of all rows, which only a full reset restarts, may explain the difference. It cannot
    # explain an effect of the old actions, a change to a fixed start, or an episode cut short.
    what = "A masked row's new episode depends on its last, as it does not after reset()"
    subject.require_equal_runs(what, used, _after_reset(subject, played, True, True)[:count])
    shown = {p: np.where(_is_fixed(subject, p), used[0].obs[p], v) for p, v in fresh[0].obs.items()}
    subject.fail_on(subject.compare(what, played, fresh[0].obs, shown))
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
    first, delay = subject.calls[0], int(subject.mode is AutoresetMode.NEXT_STEP)
    _require_visible_starts(subject)
    what = "An autoreset does not give what reset() always gives"
    changes = [subject.compare(what, c.step, first.obs, c.obs, c.started) for c in restarts]
    if not any(changes):
        return "New episodes begin as they do after reset()"
    for ending in chosen_endings(
        [c for c in subject.endings if c.step <= restarts[-1].step - delay]
    ):
        with subject.run(ending.step - 1) as run:
            other = run.advance(changed=ending.ended)
            run.play(ending.step + delay)
        if np.array_equal(other.ended, ending.ended) and difference(ending.values, other.values):
            break
    else:  # The last action does not show, or decides the ending.
        is_fixed = not (first.drew or difference(first.obs, subject.last_reset.obs))
        if is_fixed and all(changes) and _calls_that_forget(subject):
            subject.fail_on(changes[0])
        raise NotExercised(STARTS_DO_NOT_SHOW)
    what = "An episode's first observation depends on the last action of the one before"
    restart, got = subject.steps[ending.step + delay - 1], run.calls[-1].obs
    if violation := subject.compare(what, restart.step, restart.obs, got, restart.started):
        if not _calls_that_forget(subject):
            raise NotExercised(_RESET_REMEMBERS)
        require_separate_rows(subject)
        subject.fail_on(violation)
    return "New episodes forget the last one, as they do after reset()"


def pending_reset(subject: Subject) -> str:
    ending = subject.endings[0]
    always_rewards = all(c.outcome["reward"][~c.started].all() for c in subject.steps)
    what = "After reset(), the next step of a row that had ended is unlike a real one"
    for by_masks in (False, True):
        got = _after_reset(subject, ending.step, by_masks)[1]
        if not (idle := ending.ended & got.is_idle).any():
            continue
        fresh = _after_reset(subject, 0, by_masks)[1]
        if violation := subject.compare(what, got.step, fresh.values, got.values, idle):
            had_not_ended = _after_reset(subject, ending.step - 1, by_masks)[1]
            if not always_rewards and difference(fresh.values, had_not_ended.values):
                raise NotExercised("A reset step cannot be told from a real one")
            subject.fail_on(violation)
    return "After reset(), with a mask or without, an ended row's next step is a real one"


def _reset_one_row(subject: Subject, step: int, row: int, seed: int | None = None) -> list[Call]:
    with subject.run(step) as run:
        return _reset_and_go_on(subject, run, [np.arange(subject.num_envs) == row], seed)


def isolation(subject: Subject) -> str:
    """Reset a row midway, and at the first ending an ended row and a running one.

    It is one row at a time. Of two, one could lose a random draw just as the other gains one,
    which would give the rows between them other numbers.
    """
    if subject.num_envs == 1:
        raise NotExercised("There is only one row")
    midway, compared = _midway(subject), 0
    trials = [(midway, subject.num_envs - 1), (midway, 0)]
    for ending in [call for call in subject.steps if call.ended.any()][:1]:
        trials.append((ending.step, int(ending.ended.argmax())))
        if not ending.ended.all():
            trials[1] = ending.step, int(ending.ended.argmin())
    for step, row in trials:
        calls = _reset_one_row(subject, step, row)
        what = "A masked reset changed the observation of another row"
        for call in (each for each in (*calls, *subject.calls) if not each.is_step):
            if violation := subject.compare(what, call.step, call.before, call.obs, ~call.started):
                require_separate_rows(subject)
                raise violation
        _check_other_clocks(subject, calls)
        violation, steps = _later_difference(subject, subject.steps[step:], calls)
        if violation:
            require_separate_rows(subject)
            _require_pinned_draws(subject, step, row)
            subject.fail_on(violation)
        compared += steps
    if not compared:
        raise NotExercised("The other rows were unchanged at once, but later got other draws")
    return f"The other rows were unchanged at once, and on {compared} later steps"


def _check_other_clocks(subject: Subject, calls: list[Call]) -> None:
    """No draw bears on a filler step's reward and flags, or puts off a time-out by a row's age."""
    reset, later = calls[0], subject.steps[calls[0].step :]
    if not later:
        return
    if subject.mode is AutoresetMode.NEXT_STEP:
        what = "A masked reset changed the reset step of another row"
        values = later[0].outcome, calls[1].outcome, calls[1].started & later[0].is_idle
        subject.fail_on(subject.compare(what, later[0].step, *values))
    expected, got = _first_ends(later, by_time_out=True), _first_ends(calls, by_time_out=True)
    others = subject.steps[reset.step - 1].running & ~reset.started
    for row in np.flatnonzero(others & (expected > 0) & (got == expected + reset.age)):
        what = "A masked reset restarted the clock of another row"
        subject.fail_on(Violation(what, reset.step + int(got[row]), row, expected[row], got[row]))


def _later_difference(
    subject: Subject, expected: list[Call], calls: list[Call]
) -> tuple[Violation | None, int]:
    """Compare the other rows' present episodes after the masked reset ``calls[0]``.

    Rows that share a generator are compared only for as long as they get the same draws. Returns
    the first difference, and how many steps were compared.
    """
    what, last = (
        "A masked reset changed a later step of another row",
        subject.steps[calls[0].step - 1],
    )
    without_restarts = [call for call in subject.steps if not call.started.any()]
    steps_draw = any(call.drew for call in without_restarts or subject.calls)
    rows, count = ~calls[0].started & (last.started | ~last.ended), 0
    for one, got in zip(
        *([c for c in run if c.is_step] for run in (expected, calls)), strict=False
    ):
        same_resets = np.array_equal(got.started, one.started) or not one.drew
        if not rows.any() or (steps_draw and not (same_resets and got.draws == one.draws)):
            break
        # A row's next episode may start from other draws.
        outcome = subject.compare(what, got.step, one.outcome, got.outcome, rows)
        rows, count = rows & ~one.started, count + 1
        if violation := subject.compare(what, got.step, one.values, got.values, rows) or outcome:
            return violation, count
        rows &= ~one.ended
    return None, count


def _require_pinned_draws(subject: Subject, step: int, row: int) -> None:
    """Where the seed still matters with every generator pinned, rows share draws out of reach."""
    with subject.run(None) as run:
        run.start(subject.seed + 1)
        run.play(len(subject.steps))
    if first_difference(subject.steps, run.steps, subject.tolerance):
        one, other = (_reset_one_row(subject, step, row, subject.seed + i) for i in (1, 2))
        if _later_difference(subject, one, other)[0]:
            raise NotExercised(
                "The other rows were unchanged at once, but their later steps change with the "
                "seed even where every generator within reach is pinned"
            )


def seeding(subject: Subject) -> str:
    """Runs with one seed must be equal, whatever state the generators were in before it."""
    if getattr(subject.baseline.envs.spec, "nondeterministic", False):
        raise NotExercised("The env's spec says that it is nondeterministic")

    def differ(one: list[Call], other: list[Call]) -> Violation | None:
        what = "The same seed and actions gave two different runs"
        return first_difference(one, other, subject.tolerance, what)

    one, other = _seeded(subject, state=1), _seeded(subject, state=2)
    if violation := differ(one, other):
        # These runs start elsewhere than the baseline, so their physics can drift sooner.
        drift = first_difference(one, _seeded(subject, state=1))
        if drift and drift.step <= violation.step:
            subject.require_no_drift()
        if not isinstance(subject.baseline.native, VectorEnv):
            one, other = (_seeded(subject, state, sets_own=False) for state in (1, 2))
            if not differ(one, other) and differ(one, _seeded(subject, 1, 1, sets_own=False)):
                raise NotExercised(
                    "New envs repeat, but runs still depend on the state of a generator among "
                    "the simulator's attributes after reset(seed=...)"
                )
        subject.fail_on(violation)
    reseeded = _seeded(subject, state=1, offset=1)
    if differ(one, reseeded):
        return "One seed gives one run, and another seed another"
    early, late = (call.draws for call in one if call.draws)
    for path, number in late.items():
        is_used = number != early.get(path)
        if is_used and number == other[-1].draws.get(path) == reseeded[-1].draws.get(path):
            raise Violation(f"Another seed gives the same run, and the same draws from {path}")
    return "Equal runs repeat; the env showed no randomness for a seed to govern"


def _seeded(subject: Subject, state: int, offset: int = 0, sets_own: bool = True) -> list[Call]:
    """A run that is seeded twice, with the check's seed plus ``offset``, and is not pinned.

    Before each seed, ``state`` sets the global generators, and with ``sets_own`` the env's too.
    The last call after each seed gets the ``draws`` of all generators.
    """
    with subject.run(None) as run:
        run.is_pinned = False
        for seed, steps in ((0, subject.steps_past_first_ending(2)), (1000, 1)):
            (run.generators if sets_own else Generators()).pin("before the seed", state, seed)
            run.reset(subject.seed + seed + offset)
            run.play(run.reader.steps + steps)
            last = run.advance() if seed else run.reset()
            last.draws = run.generators.draw(shared_only=False)
    return run.calls
