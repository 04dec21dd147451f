"""The rules that two like runs settle: seeding, and ownership of outputs."""

from gymnasium.vector import VectorEnv

from gymvec_compat.testing._checker.calls import Call
from gymvec_compat.testing._checker.dice import Dice
from gymvec_compat.testing._checker.subject import Subject
from gymvec_compat.testing._checker.verdicts import Broken, NotExercised

_OTHER_SEEDS = 4


def ownership(subject: Subject) -> str:
    with subject.run(start=False) as run:
        run.overwrites_outputs = True
        run.start()
        run.play(_past_an_ending(subject, 8))
    what = "Writing to the arrays of earlier calls changed this one"
    if fault := subject.first_difference(run, what):
        raise subject.blame(fault)
    return "No call changed earlier outputs or the actions, and writing to them harmed nothing"


def seeding(subject: Subject) -> str:
    if getattr(subject.baseline.envs.spec, "nondeterministic", False):
        raise NotExercised("The env's spec says that it is nondeterministic")
    one, one_tail = _seeded(subject, scramble=1, last_seed=1)
    other, other_tail = _seeded(subject, scramble=2, last_seed=2)
    if fault := _difference(subject, one, other):
        native = subject.baseline.native
        if not isinstance(native, VectorEnv):
            (one, one_tail), (other, other_tail) = (
                _seeded(subject, i, i, own=False) for i in (1, 2)
            )
            if _difference(subject, one_tail, other_tail) and not _difference(subject, one, other):
                raise NotExercised(
                    f"New envs repeat, but {type(native).__name__} keeps a generator of its own "
                    "that its reset(seed=...) leaves alone, so one env does not repeat itself"
                )
        raise fault
    if _difference(subject, one_tail, other_tail):
        return "One seed gives one run, and another seed another"

    # No seed matters to an env that is not random, so see whether other draws would.
    previous = one_tail
    for attempt in range(3, 3 + _OTHER_SEEDS):
        redrawn = _seeded(subject, 1, 1, redraw=attempt)[1]
        if _difference(subject, previous, redrawn) is None:
            return "Equal runs repeat; the env showed no randomness for a seed to govern"
        if _difference(subject, one_tail, _seeded(subject, 1, attempt)[1]):
            return "One seed gives one run, and another seed another"
        previous = redrawn
    raise Broken("The env is random, but every seed gives the same run", one_tail[0].step)


def _seeded(
    subject: Subject, scramble: int, last_seed: int, own: bool = True, redraw: int | None = None
) -> tuple[list[Call], list[Call]]:
    """The calls after two fixed seeds, and after ``last_seed``. Nothing else fixes the draws."""
    with subject.run(start=False) as run:
        run.is_pinned = False

        def reseed(seed: int) -> None:
            (run.dice if own else Dice({})).pin("scramble", scramble, seed)
            run.reset(seed)

        reseed(subject.seed)
        run.play(_past_an_ending(subject, 2))
        reseed(subject.seed + 1000)
        run.advance()
        count = len(run.calls)
        reseed(subject.seed + 1000 * (1 + last_seed))
        if redraw is not None:
            run.dice.pin("redraw", redraw)
        for _ in range(2 if run.steps_left.any() else 12):
            run.advance()
            run.reset()
    return run.calls[:count], run.calls[count:]


def _difference(subject: Subject, one: list[Call], other: list[Call]) -> Broken | None:
    what = "The same seed and actions gave two different runs"
    pairs = zip(one, other, strict=False)
    return next(filter(None, (b.differs_from(a, what, subject.tolerance) for a, b in pairs)), None)


def _past_an_ending(subject: Subject, more: int) -> int:
    first = next((call.step for call in subject.steps if call.ended.any()), more)
    return min(first + more, len(subject.steps))
