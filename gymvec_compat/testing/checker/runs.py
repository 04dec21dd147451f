"""Driving new envs with the same actions and draws, and recording every call."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

import numpy as np
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from gymvec_compat.arrays.trees import tree_leaves, tree_map
from gymvec_compat.core.describe import describe
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.registry import close_unconverted
from gymvec_compat.simulators.reset_point.base import TaskSimulator
from gymvec_compat.testing.checker.bare import (
    BareMjlab,
    Patch,
    bare_class,
    bare_env,
    native_of,
    patched,
    without_seeded_streams,
)
from gymvec_compat.testing.checker.batches import (
    Array,
    Batch,
    copy_batch,
    flatten,
    like,
    object_paths,
    unequal,
    unflatten,
)
from gymvec_compat.testing.checker.generators import Generators
from gymvec_compat.testing.checker.outputs import Call, CallersArrays, Reader, Report
from gymvec_compat.testing.checker.physics import PinnedPhysics
from gymvec_compat.testing.checker.verdicts import NotExercised, Violation

#: Gets what the env beneath the wrappers returned from ``step``; gives what they are to see.
Intercept: TypeAlias = Callable[[tuple[Any, ...], Call], tuple[Any, ...]]
P = ParamSpec("P")
T = TypeVar("T")

#: Time limits above this are brought forward, where the env shows its step counters.
_LONG_EPISODE = 32
#: The steps that rows are then left, in turn. 0 leaves a row its whole episode, to terminate.
_STEPS_LEFT = (6, 9, 6, 0)
_MIN_STEPS, _MIN_SHORTENED_STEPS, _MAX_STEPS = 64, 28, 2100
#: How often a small action space is sampled to get another action.
_ACTION_TRIES = 8


class Refused(NotExercised):
    """The env declined a call, which is not the same as answering it wrongly."""


class Actions:
    """The same random actions for every run. The rows ``steady`` repeat their first."""

    def __init__(self, envs: Any, seed: int, steady: Array) -> None:
        self._space = batch_space(copy.deepcopy(envs.single_action_space), envs.num_envs)
        self._objects = object_paths(envs.single_action_space)
        self._seed, self._steady, self._model = seed, steady, self._space.sample()
        self._sample = functools.cache(self._draw)

    def at(self, step: int, changed: Array | None, output: Any) -> Any:
        """With other actions in the rows ``changed``, and as tensors if ``output`` is one."""
        batch = copy_batch(self._sample(step, 0))
        for path, array in batch.items():
            # Jitter seldom ends an episode, but a steady push does.
            array[self._steady] = self._sample(0, 0)[path][self._steady]
            left = changed
            for attempt in range(1, _ACTION_TRIES + 1):
                if left is not None and left.any():
                    other = self._sample(step, attempt)[path]
                    differs = unequal(array, other, 0).reshape(len(array), -1).any(1)
                    array[left], left = other[left], left & ~differs
        return unflatten(self._model, batch, output)

    def _draw(self, step: int, variant: int) -> Batch:
        entropy = np.random.SeedSequence([self._seed, step, variant])
        self._space.seed(int(entropy.generate_state(1)[0]))
        return flatten(self._space.sample(), self._objects)


def shorten_episodes(task: Any, steps_left: Array) -> None:
    """Move the step counters of the rows where ``steps_left`` is not 0."""
    for steps in np.unique(steps_left[steps_left > 0]).tolist():
        counters, rows = task.episode_length_buf, np.flatnonzero(steps_left == steps)
        with torch.inference_mode(isinstance(counters, torch.Tensor) and counters.is_inference()):
            counters[like(counters, rows)] = task.max_episode_length - steps


def _steps_left(base: Any) -> Array:
    """For each row, the steps to leave a new episode; 0 where it is left alone."""
    limit = getattr(base, "max_episode_length", None)
    own_limit = getattr(base, "max_episode_steps", None) or np.inf
    is_long = isinstance(limit, int) and min(limit, own_limit) > _LONG_EPISODE
    has_counters = isinstance(getattr(base, "episode_length_buf", None), torch.Tensor | np.ndarray)
    return np.resize(_STEPS_LEFT if is_long and has_counters else 0, base.num_envs)


class Run:
    """One new env, driven as its mode requires."""

    def __init__(self, envs: Any, seed: int, report: Report, baseline: "Run | None") -> None:
        self.envs, self.described, self.native = envs, describe(envs), native_of(envs)
        self.base, self.reader = self.described.base, Reader(envs, report)
        self.mode, self.steps_left = self.reader.mode, _steps_left(self.base)
        self.calls: list[Call] = []
        #: While this holds, a call's draws depend on its step and ``draw_variant`` alone.
        self.is_pinned, self.draw_variant = True, 0
        #: The step from which draws and actions are counted.
        self.origin = 0
        self.overwrites_outputs = False
        self._seed, self._report, self._is_baseline = seed, report, baseline is None
        steady = (self.steps_left == 0) & self.steps_left.any()
        self._actions: Actions = baseline._actions if baseline else Actions(envs, seed, steady)
        self._inner_reader = Reader(self.base, lambda rule, violation: None)
        self._sub_envs = self.native.envs if isinstance(self.native, SyncVectorEnv) else []
        self._sub_steps: list[Any] = [None] * len(self._sub_envs)
        self._sub_resets = self._sub_steps.copy()
        self._watched: list[CallersArrays] = []
        self._output: Any = None
        self.generators = Generators(native=self.native, env=self.envs)

    @property
    def steps(self) -> list[Call]:
        return [call for call in self.calls if call.is_step]

    def start(self, seed: int | None = None) -> None:
        """The second reset gets pinned draws, and is past what a simulator's first one lacks."""
        self.reset(self._seed if seed is None else seed)
        for layer in self.described.layers[:-1]:
            # Running statistics pool all rows by design, which would hide every other effect.
            if hasattr(type(layer), "update_running_mean") or "update_running_mean" in vars(layer):
                layer.update_running_mean = False
        self.calls.clear()
        self.reset()

    def play(self, until: int, changed: Array | None = None) -> None:
        while self.reader.steps < until:
            self.advance(changed)

    def advance(self, changed: Array | None = None, intercept: Intercept | None = None) -> Call:
        """One step, after the masked reset that Disabled asks for."""
        if self.mode is AutoresetMode.DISABLED and self.reader.waiting.any():
            try:
                self.reset(mask=self.reader.waiting)
            except Refused as refusal:
                if not isinstance(refusal.__cause__, UnsupportedError):
                    what = f"A Disabled env must take a reset_mask. {refusal}"
                    self._report("masked_reset", Violation(what, self.reader.steps))
                raise
        return self.step(changed, intercept)

    def reset(self, seed: int | None = None, mask: Array | None = None) -> Call:
        def send() -> Any:
            if mask is None:
                return self.envs.reset(seed=seed)
            if isinstance(self._output, torch.Tensor):
                with contextlib.suppress(TypeError, AssertionError):
                    options = {"reset_mask": like(self._output, mask)}
                    return self.envs.reset(seed=seed, options=options)
            return self.envs.reset(seed=seed, options={"reset_mask": mask.copy()})

        refusals = () if mask is None else (NotImplementedError, ValueError, AssertionError)
        # With the draws of the step before it, a masked reset can equal the bare env's autoreset.
        step = self.reader.steps - self.origin
        key = ("reset", step) if mask is None else ("step", step)
        call = self._call(
            "reset", key, send, lambda got: self.reader.read_reset(got, mask), refusals
        )
        if seed is not None:
            self.generators = Generators(native=self.native, env=self.envs)
        return call

    def step(
        self,
        changed: Array | None = None,
        intercept: Intercept | None = None,
        refusals: tuple[type[Exception], ...] = (),
    ) -> Call:
        step = self.reader.steps + 1
        actions = self._actions.at(step - self.origin, changed, self._output)
        given = CallersArrays(step, actions=actions)
        steps_left = np.where(self.reader.age == 0, self.steps_left, 0)
        shorten_episodes(self.base, steps_left)
        send = functools.partial(self.envs.step, actions)
        call = self._call(
            "step", ("step", step - self.origin), send, self.reader.read_step, refusals, intercept
        )
        call.steps_left = steps_left
        if change := given.change("step() changed the caller's actions"):
            self._report("ownership", change)
        if self.overwrites_outputs:
            given.overwrite()
        return call

    def check_earlier_outputs(self, first: int) -> None:
        for outputs in self._watched[first:]:
            if change := outputs.change("A later call changed what this one returned"):
                self._report("ownership", change)

    def _call(
        self,
        name: str,
        key: tuple[str, int],
        send: Callable[[], Any],
        read: Callable[[Any], Call],
        refusals: tuple[type[Exception], ...],
        intercept: Intercept | None = None,
    ) -> Call:
        inner: list[Call | None] = []
        native_actions: list[Any] = []
        patches = [*self._spy_beneath(inner, native_actions, intercept), *self._spy_on_sub_envs()]
        if self._is_baseline:
            self.generators.pin(*key, 0)
            unmoved = self.generators.draw()
        if self.is_pinned:
            self.generators.pin(*key, self.draw_variant)
            patches += without_seeded_streams(self.native)
        try:
            with patched(patches):
                result = send()
        except Exception as error:
            if isinstance(error, (UnsupportedError, *refusals)):
                raise Refused(f"{name}() was refused: {error!r}") from error
            step = self.reader.steps + (name == "step")
            self._report("calls", Violation(f"{name}() raised {error!r}", step))
            raise NotExercised("The run stopped where it broke 'calls'") from error

        call = read(result)
        if self.is_pinned:
            call.draws = self.generators.draw()
        if self._is_baseline:
            call.drew = not np.array_equal(call.draws, unmoved)
        call.inner = call if self.envs is self.base else inner[0] if len(inner) == 1 else None
        if call.inner:
            call.inner.draws, call.inner.drew = call.draws, call.drew
        call.native_actions = native_actions[0] if len(native_actions) == 1 else None
        call.sub_steps, call.sub_resets = self._sub_steps.copy(), self._sub_resets.copy()
        self.calls.append(call)
        self._output = next(tree_leaves(result[0]), None)
        self._watch(call.step, result)
        return call

    def _watch(self, step: int, result: tuple[Any, ...]) -> None:
        named = zip(("obs", "reward", "terminated", "truncated"), result[:-1], strict=False)
        outputs = CallersArrays(step, **dict(named), info=result[-1])
        if self.overwrites_outputs:
            outputs.overwrite()
        else:
            self.check_earlier_outputs(-1)  # The newest could change and change back.
            self._watched.append(outputs)

    def _spy_beneath(
        self, inner: list[Call | None], native_actions: list[Any], intercept: Intercept | None
    ) -> Iterator[Patch]:
        """Record what the env beneath the wrappers returns, and what its simulator is given."""
        base, reader = self.base, self._inner_reader
        base_step, base_reset = base.step, base.reset
        native_step: Any = getattr(self.native, "step", None)  # A plugin's env need not have one.

        def read(reading: Callable[[], Call]) -> Call | None:
            inner.append(None)
            with contextlib.suppress(NotExercised):
                inner[-1] = reading()
            return inner[-1]

        def step(actions: Any) -> Any:
            result = base_step(actions)
            call = read(lambda: reader.read_step(result))
            return intercept(result, call) if intercept and call else result

        def reset(*args: Any, **keywords: Any) -> Any:
            mask = (keywords.get("options") or {}).get("reset_mask")
            mask = None if mask is None else torch.as_tensor(mask).cpu().numpy().astype(bool)
            result = base_reset(*args, **keywords)
            read(lambda: reader.read_reset(result, mask))
            return result

        def step_simulator(*args: Any, **keywords: Any) -> Any:
            if len(args) == 1:  # A functional env's step takes its state too.
                native_actions.append(tree_map(copy.deepcopy, args[0]))
            return native_step(*args, **keywords)

        if self.envs is not base:
            yield from [(base, "step", step), (base, "reset", reset)]
        if isinstance(simulator := describe(base).simulator, TaskSimulator):
            task = simulator.task
            convert = task.native_actions  # A replay calls step() through the profile, too.

            def note_actions(actions: Any) -> Any:
                native_actions.append(tree_map(copy.deepcopy, actions := convert(actions)))
                return actions

            yield task, "native_actions", note_actions
        elif native_step and self.native is not base and hasattr(self.native, "__dict__"):
            yield self.native, "step", step_simulator

    def _spy_on_sub_envs(self) -> Iterator[Patch]:
        def spy(method: Any, row: int, latest: list[Any], /, *args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            self._sub_resets[row] = None
            latest[row] = copy.deepcopy(result[0])
            return result

        for row, env in enumerate(self._sub_envs):
            yield env, "step", functools.partial(spy, env.step, row, self._sub_steps)
            yield env, "reset", functools.partial(spy, env.reset, row, self._sub_resets)


class Subject:
    """The env under test: new copies on demand, and the baseline that all runs are held against."""

    def __init__(self, make_env: Callable[[], Any], seed: int, tolerance: float) -> None:
        self.seed, self.tolerance = seed, tolerance
        self._make_env, self._last = make_env, object()
        #: For each rule, the first violation that any run met while it read outputs.
        self.violations: dict[str, Violation] = {}
        self.report: Report = self.violations.setdefault
        self.approximations: set[str] = set()
        #: The first run, its calls, and the reset that followed those.
        self.baseline: Run
        self.calls: list[Call] = []
        self.last_reset: Call
        self.experiments: dict[object, Any] = {}
        self.physics: PinnedPhysics | None = None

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
            with patched(self.physics.patches(native_of(envs).sim) if self.physics else []):
                yield envs
        finally:
            try:
                close_unconverted(made)
            except Exception as error:
                self.report("calls", Violation(f"close() raised {error!r}"))

    @contextlib.contextmanager
    def run(self, start: bool = True) -> Iterator[Run]:
        with self.env() as envs:
            run = Run(envs, self.seed, self.report, self.baseline)
            try:
                if start:
                    run.start()
                yield run
            finally:
                self._finish(run)

    def run_baseline(self, envs: Any, steps: int | None) -> None:
        run = self.baseline = Run(envs, self.seed, self.report, None)
        is_shortened, endings = bool(run.steps_left.any()), np.zeros(envs.num_envs, dtype=int)
        try:
            run.start()
            while run.reader.steps < (steps or _steps_needed(endings, is_shortened)):
                endings += run.advance().ended
            self.calls = run.calls.copy()
            self.last_reset = run.reset()
            run.advance()
        finally:
            self._finish(run)

    def pin_physics(self) -> bool:
        """Do so if equal runs of mjlab differ at all. The baseline must then be run again."""
        if bare_class(self.baseline.native) is not BareMjlab:
            return False
        with contextlib.suppress(NotExercised):
            if self.first_difference(_second_run(self), exact=True):
                self.physics, self.experiments = PinnedPhysics(), {}
                del self.steps
        return self.physics is not None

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

    def steps_past_first_ending(self, more: int) -> int:
        first = next((call.step for call in self.steps if call.ended.any()), more)
        return min(first + more, len(self.steps))

    def first_difference(
        self,
        calls: list[Call],
        what: str = "",
        expected: list[Call] | None = None,
        exact: bool = False,
    ) -> Violation | None:
        """From the baseline's steps, unless other calls are ``expected``."""
        pairs = zip(calls, self.steps if expected is None else expected, strict=False)
        found = (
            got.differs_from(wanted, what, 0 if exact else self.tolerance) for got, wanted in pairs
        )
        return next(filter(None, found), None)

    def fail_on(self, difference: Violation | None) -> None:
        """Raise it, if equal runs are identical up to its step, or agree to their end."""
        if difference is None:
            return
        if self.first_difference(_second_run(self)[: max(difference.step, 1)], exact=True):
            self.require_no_drift()
        raise difference

    def require_no_drift(self) -> None:
        if drift := self.first_difference(_second_run(self)):
            raise NotExercised(
                f"Two equal runs already differ at step {drift.step}, so runs cannot be compared"
            )

    def _finish(self, run: Run) -> None:
        run.check_earlier_outputs(0)
        # The source is itself a conversion where one was converted again.
        for env in (run.envs, run.described.source):
            self.approximations |= describe(env).approximations


def _steps_needed(endings: Array, is_shortened: bool) -> int:
    if is_shortened and endings.any():
        return _MIN_SHORTENED_STEPS
    is_varied = endings.min() >= 2 or endings.mean() >= 32
    return _MIN_STEPS if is_varied else _MAX_STEPS


def once(experiment: Callable[Concatenate[Subject, P], T]) -> Callable[Concatenate[Subject, P], T]:
    """Several rules read one experiment, and each of its runs builds a simulator."""

    def remembered(subject: Subject, /, *args: P.args, **keywords: P.kwargs) -> T:
        if (key := (experiment, args, *keywords.items())) not in subject.experiments:
            subject.experiments[key] = experiment(subject, *args, **keywords)
        result: T = subject.experiments[key]
        return result

    return remembered


@once
def _second_run(subject: Subject) -> list[Call]:
    """The baseline's steps once more."""
    with subject.run() as run:
        run.play(len(subject.steps))
    return run.steps
