"""The env under test: new copies on demand, and the first run, with which others are compared."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from gymvec_compat.core.describe import describe
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.registry import close_unconverted
from gymvec_compat.testing.checker.bare import bare_env, is_mjlab, native_of
from gymvec_compat.testing.checker.batches import Array, Batch, difference
from gymvec_compat.testing.checker.calls import Call, check_mode, check_spaces, declared_mode
from gymvec_compat.testing.checker.generators import Generators
from gymvec_compat.testing.checker.physics import PinnedPhysics
from gymvec_compat.testing.checker.runs import Run, Script
from gymvec_compat.testing.checker.verdicts import NotExercised, Violation

P = ParamSpec("P")
T = TypeVar("T")

_MIN_STEPS, _MIN_SHORTENED_STEPS, _MAX_STEPS = 64, 28, 2100


class Subject:
    """The constructor makes the first run, which is called the baseline."""

    def __init__(
        self,
        make_env: Callable[[], Any],
        seed: int,
        steps: int | None,
        tolerance: float,
        physics: PinnedPhysics | None = None,
    ) -> None:
        self.seed, self.tolerance, self.physics = seed, tolerance, physics
        self._make_env, self._last = make_env, object()
        #: For each rule, the first violation that any run met while it read outputs.
        self.violations: dict[str, Violation] = {}
        self.approximations: set[str] = set()
        self.experiments: dict[object, Any] = {}
        #: Why the baseline stopped early, if it did.
        self.stop: NotExercised | None = None
        with self.env() as envs:
            self.name, self.mode, self.num_envs = type(envs).__name__, AutoresetMode.NEXT_STEP, 0
            try:
                self._read_declarations(envs)
                self._run_baseline(envs, steps)
            except NotExercised as reason:
                if isinstance(reason.__cause__, UnsupportedError):
                    raise reason.__cause__ from None
                self.stop = reason

    def _read_declarations(self, envs: Any) -> None:
        report, stop = self.violations.setdefault, None
        check_mode(envs, report)
        try:
            self.mode, self.base_mode = declared_mode(envs), declared_mode(envs.unwrapped)
        except ValueError as error:
            report("mode", Violation(str(error)))
            stop = "Nothing can run in a mode that is none of the three"
        try:
            check_spaces(envs, report)
            self.num_envs = int(envs.num_envs)
        except Violation as missing:
            report("spaces", missing)
            stop = "Nothing can run without num_envs and the four spaces"
        if stop:
            raise NotExercised(stop)
        self.name = getattr(getattr(envs, "spec", None), "id", "") or type(native_of(envs)).__name__

    def _run_baseline(self, envs: Any, steps: int | None) -> None:
        self.script, endings = Script(envs, self.seed), np.zeros(envs.num_envs, dtype=int)
        with self._running(envs) as run:
            run.is_baseline = True
            run.start()
            while run.reader.steps < (steps or _steps_needed(endings, self.script.shortens)):
                endings += run.advance().ended
            self.baseline, self.calls, self.steps = run, run.calls.copy(), run.steps
            self.last_reset = run.reset()
            run.advance()

    @contextlib.contextmanager
    def env(self) -> Iterator[Any]:
        """A new env, built from the same draws as every other."""
        Generators().pin("make", self.seed)
        made = self._make_env()
        if made is self._last:
            raise ValueError(
                "make_env returned the same env twice, and the checker closes each one. Build "
                "the env inside it: check_vector_env(lambda: gym.make_vec(...))."
            )
        self._last = made
        try:
            envs = made if isinstance(made, VectorEnv) else bare_env(made)
            if envs is None:
                raise TypeError(
                    f"make_env returned {made!r}, which is not a gymnasium.vector.VectorEnv. "
                    "Return what gymnasium.make_vec() or gymvec_compat.wrap() gives."
                )
            if self.physics is not None:
                self.physics.attach(native_of(envs).sim)
            yield envs
        finally:
            try:
                close_unconverted(made)
            except Exception as error:
                self.violations.setdefault("calls", Violation(f"close() raised {error!r}"))

    @contextlib.contextmanager
    def run(self, until: int | None = 0) -> Iterator[Run]:
        """A new run that has repeated the baseline ``until`` that step. ``None``: not yet reset."""
        with self.env() as envs, self._running(envs) as run:
            if until is not None:
                run.start()
                run.play(until)
            yield run

    @contextlib.contextmanager
    def _running(self, envs: Any) -> Iterator[Run]:
        run = Run(envs, self.script, self.violations.setdefault)
        try:
            yield run
        finally:
            run.check_earlier_outputs()
            # The source is itself a conversion where one was converted again.
            for env in (envs, run.described.source):
                self.approximations |= describe(env).approximations

    @property
    def is_wrapped(self) -> bool:
        return self.baseline.envs is not self.baseline.base

    @property
    def endings(self) -> list[Call]:
        """The baseline's steps on which a row ended."""
        if endings := [call for call in self.steps if call.ended.any()]:
            return endings
        raise NotExercised(
            f"No episode ended in {len(self.steps)} steps. Shorten the episodes, or raise steps"
        )

    def steps_past_first_ending(self, more: int) -> int:
        first = next((call.step for call in self.steps if call.ended.any()), more)
        return min(first + more, len(self.steps))

    def compare(
        self, what: str, step: int, expected: Batch, got: Batch, rows: Array | None = None
    ) -> Violation | None:
        return difference(expected, got, rows, self.tolerance, what, step)

    def fail_on(self, violation: Violation | None) -> None:
        """Raise a difference between two runs, unless two equal runs differ too."""
        if violation is not None:
            if first_difference(self.steps, self._repeat[: max(violation.step, 1)]):
                self.require_no_drift()
            raise violation

    def require_equal_runs(self, what: str, expected: list[Call], got: list[Call]) -> None:
        self.fail_on(first_difference(expected, got, self.tolerance, what))

    def require_no_drift(self) -> None:
        if drift := first_difference(self.steps, self._repeat, self.tolerance):
            raise NotExercised(
                f"Two equal runs already differ at step {drift.step}, so runs cannot be compared"
            )

    def needs_pinned_physics(self) -> bool:
        """Whether it is mjlab, and two equal runs differ at all."""
        with contextlib.suppress(NotExercised):
            if not self.stop and is_mjlab(self.baseline.native):
                return first_difference(self.steps, self._repeat) is not None
        return False

    @functools.cached_property
    def _repeat(self) -> list[Call]:
        """The baseline's steps once more."""
        with self.run(len(self.steps)) as run:
            return run.steps


def first_difference(
    expected: list[Call], got: list[Call], tolerance: float = 0, what: str = ""
) -> Violation | None:
    """Between two runs, as far as both go."""
    for one, other in zip(expected, got, strict=False):
        if found := difference(one.values, other.values, None, tolerance, what, other.step):
            return found
    return None


def once(experiment: Callable[Concatenate[Subject, P], T]) -> Callable[Concatenate[Subject, P], T]:
    """Remember the result for each subject, as each run builds a simulator."""

    def remembered(subject: Subject, /, *args: P.args, **keywords: P.kwargs) -> T:
        if (key := (experiment, args, *keywords.items())) not in subject.experiments:
            subject.experiments[key] = experiment(subject, *args, **keywords)
        result: T = subject.experiments[key]
        return result

    return remembered


def chosen_endings(endings: list[Call]) -> list[Call]:
    """Three to run again: the first termination, the first time-out, and the latest endings."""
    terminations = [call for call in endings if call.outcome["terminated"].any()]
    time_outs = [call for call in endings if (call.ended & ~call.outcome["terminated"]).any()]
    by_step = {call.step: call for call in (*terminations[:1], *time_outs[:1], *endings[::-1])}
    return [by_step[step] for step in sorted([*by_step][:3])]


def _steps_needed(endings: Array, is_shortened: bool) -> int:
    if is_shortened and endings.any():
        return _MIN_SHORTENED_STEPS
    is_varied = endings.min() >= 2 or endings.mean() >= 32
    return _MIN_STEPS if is_varied else _MAX_STEPS
