"""The env under test: new copies of it on demand, and the run that all others are held against."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from gymnasium.vector import VectorEnv

from gymvec_compat.core.describe import describe
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.bare import bare_env
from gymvec_compat.simulators.registry import close_unconverted
from gymvec_compat.testing._checker.calls import Call
from gymvec_compat.testing._checker.dice import Dice
from gymvec_compat.testing._checker.patterns import Patterns
from gymvec_compat.testing._checker.run import Run
from gymvec_compat.testing._checker.verdicts import Broken, NotExercised

_MIN_STEPS, _MIN_HASTENED_STEPS, _MAX_STEPS = 64, 28, 2100
#: Resets that show what a first observation looks like.
_SAMPLE_STARTS, _HASTENED_SAMPLE_STARTS = 24, 12

T = TypeVar("T")


class Subject:
    def __init__(
        self, make_env: Callable[[], Any], seed: int, steps: int | None, tolerance: float
    ) -> None:
        self.seed, self.tolerance = seed, tolerance
        self._make_env, self._steps = make_env, steps
        self._last: Any = None
        #: The first fault that any run met while it read outputs, for each rule.
        self.faults: dict[str, Broken] = {}
        self.approximations: set[str] = set()
        #: The baseline: a finished run, its calls, and after those the sample resets.
        self.baseline: Run
        self.calls: list[Call] = []
        self.samples: list[Call] = []
        #: Why the baseline ended early, if it did.
        self.stopped: NotExercised | None = None
        self.memo: dict[object, Any] = {}

    def report(self, rule: str, fault: Broken) -> None:
        self.faults.setdefault(rule, fault)

    @contextlib.contextmanager
    def env(self) -> Iterator[Any]:
        """A new env, built from the same draws as every other."""
        Dice({}).pin("make", self.seed)
        made = self._make_env()
        if made is self._last is not None:
            raise ValueError(
                "make_env returned the same env twice, and the checker closes each one. Build "
                "the env inside it: check_vector_env(lambda: gym.make_vec(...))."
            )
        self._last = made
        envs = None
        try:
            envs = made if isinstance(made, VectorEnv) else bare_env(made)
            if envs is None:
                raise TypeError(
                    f"make_env returned {made!r}, which is not a gymnasium.vector.VectorEnv. "
                    "Return what gymnasium.make_vec() or gymvec_compat.wrap() gives."
                )
            yield envs
        finally:
            if envs is not None:
                self.approximations |= describe(envs).approximations
            try:
                close_unconverted(made)
            except Exception as error:
                self.report("calls", Broken(f"close() raised {error!r}"))

    @contextlib.contextmanager
    def run(self, start: bool = True) -> Iterator[Run]:
        with self.env() as envs:
            run = Run(envs, self.seed, self.report, self.baseline)
            try:
                if start:
                    run.start()
                yield run
            finally:
                run.watch.finish()

    def explore(self, run: Run) -> None:
        """Make ``run`` the baseline."""
        self.baseline, is_hastened = run, bool(run.steps_left.any())
        ends = np.zeros(run.envs.num_envs, dtype=int)
        try:
            run.start()
            while not self._has_seen_enough(run.reader.steps, ends, is_hastened):
                ends += run.advance().ended
            self.calls = run.calls.copy()
            for _ in range(_HASTENED_SAMPLE_STARTS if is_hastened else _SAMPLE_STARTS):
                self.samples.append(run.reset())
                run.advance()
        except NotExercised as stop:
            if isinstance(stop.__cause__, UnsupportedError):
                raise stop.__cause__ from None
            self.stopped = stop
        run.watch.finish()

    def _has_seen_enough(self, steps: int, ends: Any, is_hastened: bool) -> bool:
        if self._steps is not None:
            return steps >= self._steps
        if is_hastened and ends.any():
            return steps >= _MIN_HASTENED_STEPS
        is_varied = ends.min() >= 2 or ends.sum() >= 32 * len(ends)
        return steps >= _MAX_STEPS or (steps >= _MIN_STEPS and bool(is_varied))

    @functools.cached_property
    def steps(self) -> list[Call]:
        return [call for call in self.calls if call.is_step]

    @property
    def endings(self) -> list[Call]:
        """The baseline's steps on which a row ended."""
        if endings := [call for call in self.steps if call.ended.any()]:
            return endings
        raise NotExercised(
            f"No episode ended in {len(self.steps)} steps. Shorten the episodes, or raise steps"
        )

    @functools.cached_property
    def patterns(self) -> Patterns:
        return Patterns(self.calls, self.samples, self.baseline.envs.single_observation_space)

    def first_difference(self, run: Run, what: str) -> Broken | None:
        """Where the steps of ``run`` first differ from the baseline's."""
        pairs = zip(run.steps, self.steps, strict=False)
        found = (got.differs_from(expected, what, self.tolerance) for got, expected in pairs)
        return next(filter(None, found), None)

    def blame(self, fault: Broken) -> Exception:
        """A difference between two runs is a fault only if the env repeats itself otherwise."""
        if self._drift is None or (self._drift.step or 0) > (fault.step or 0):
            return fault
        return NotExercised(
            f"Two equal runs already differ at step {self._drift.step}, so runs cannot be compared"
        )

    @functools.cached_property
    def _drift(self) -> Broken | None:
        with self.run() as run:
            run.play(len(self.steps))
        return self.first_difference(run, "A repeat")


def once(experiment: Callable[[Subject], T]) -> Callable[[Subject], T]:
    """Several rules read one experiment, and each of its runs builds a simulator."""

    @functools.wraps(experiment)
    def remembered(subject: Subject) -> T:
        if experiment not in subject.memo:
            subject.memo[experiment] = experiment(subject)
        result: T = subject.memo[experiment]
        return result

    return remembered
