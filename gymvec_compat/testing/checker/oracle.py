"""Independent sources of expected values: a replay, the sub-envs, and the wrappers themselves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import FINAL_KEYS
from gymvec_compat.testing.checker.bare import bare_class, bare_env, native_of
from gymvec_compat.testing.checker.batches import (
    Approximate,
    Array,
    Batch,
    NotExercised,
    Violation,
    copy_batch,
    difference,
    flatten,
    leaves,
    like,
    to_array,
    unflatten,
)
from gymvec_compat.testing.checker.generators import Generators
from gymvec_compat.testing.checker.outputs import Call, declared_mode
from gymvec_compat.testing.checker.runs import Subject, once, shorten_episodes

_REPLAYS = 3
_LATE_UPDATES = frozenset({"commands", "interval_events"})


@dataclass
class Findings:
    """What the replays showed, and over how many ended rows and steps."""

    at_endings: Violation | None = None
    while_running: Violation | None = None
    terminations: int = 0
    time_outs: int = 0
    steps: int = 0
    saw_restart: bool = False
    used_approximation: bool = False

    def count(self, call: Call, rows: Array) -> None:
        self.terminations += int((rows & call.terminated).sum())
        self.time_outs += int((rows & ~call.terminated).sum())


@dataclass(frozen=True)
class _BareStep:
    obs: Batch
    outcome: Batch
    #: The rows that the env reset, or would have.
    due: Array


def oracle(subject: Subject) -> str:
    found = replay_findings(subject)
    if found.at_endings:
        subject.require_repeatable(found.at_endings)
        raise found.at_endings
    if not found.terminations + found.time_outs:
        raise NotExercised("The run left the bare env's before an episode ended")
    counts = f"{found.terminations} terminated, {found.time_outs} truncated"
    summary = f"Exact in the endings replayed ({counts})"
    if names := sorted(subject.approximations & _LATE_UPDATES):
        seen = "which showed" if found.used_approximation else "which did not show in these runs"
        raise Approximate(f"{summary}, but for late {' and '.join(names)}, {seen}")
    return summary


def same_as_bare(subject: Subject) -> str:
    found = replay_findings(subject)
    if found.while_running:
        subject.require_repeatable(found.while_running)
        raise found.while_running
    if not found.steps:
        raise NotExercised("Every episode ended on its first step")
    return f"The running rows match the bare env's on {found.steps} steps"


@once
def replay_findings(subject: Subject) -> Findings:
    base, native = subject.baseline.base, subject.baseline.native
    if base is native or bare_class(native) is None:
        raise NotExercised("The env is not a simulator's that the oracle knows")
    first_ending = subject.endings[0].step
    calls: list[Call] = []
    for outer in subject.calls[1:]:
        if outer.inner is None or (outer.is_step and outer.native_actions is None):
            break
        if outer.is_step:
            calls.append(outer.inner)
    if "full_reset" in subject.approximations:
        calls = calls[:first_ending]
    if not any(call.ended.any() for call in calls):
        raise NotExercised("The wrappers reset or step the simulator on their own")
    if declared_mode(base) is AutoresetMode.SAME_STEP:
        # The bare env knows nothing of a further time limit.
        return _judge_same_step(subject, calls[: getattr(base, "max_episode_steps", None)])
    return _judge_first_episodes(subject, calls)


def _judge_same_step(subject: Subject, calls: list[Call]) -> Findings:
    found, names = Findings(), frozenset(subject.approximations & _LATE_UPDATES)
    for ending in _chosen([call for call in calls if call.ended.any()]):
        replay = _replay(subject, ending.step, held_from=ending.step)
        for call, bare in zip(calls[: ending.step - 1], replay, strict=False):
            if call.ended.any() and not bare.due.any():
                return found  # It never resets by itself, so there is nothing more to follow.
            found.while_running = _running_difference(subject, bare, call, None, ~bare.due)
            if found.while_running:
                return found
            found.steps, found.saw_restart = call.step, found.saw_restart or bool(call.ended.any())
        violation = _final_difference(subject, replay[-1], ending, ending.ended)
        # Commands are late only on the steps where they write to the simulation.
        for late in {names - {"commands"}, names} - {frozenset()}:
            if violation:
                step = _replay(subject, ending.step, ending.step, late)[-1]
                if _final_difference(subject, step, ending, ending.ended) is None:
                    violation, found.used_approximation = None, True
        found.at_endings = found.at_endings or violation
        found.count(ending, ending.ended)
    return found


def _judge_first_episodes(subject: Subject, calls: list[Call]) -> Findings:
    """Deferred resets leave the bare env's schedule, so follow each row until it first ends."""
    first_ends = np.array([call.ended for call in calls]).argmax(0) + 1
    replay = _replay(subject, int(first_ends.max()), held_from=1)
    found, rows = Findings(), np.ones_like(calls[0].ended)
    for call, bare in zip(calls, replay, strict=False):
        others, ended = rows & ~call.ended, rows & call.ended
        while_running = _running_difference(subject, bare, call, others, others)
        at_ending = _final_difference(subject, bare, call, ended)
        if while_running or at_ending:
            # Once rows have been reset, they have moved the generator that all share.
            if rows.all() or not _is_random(subject, replay):
                found.while_running, found.at_endings = while_running, at_ending
            break
        found.count(call, ended)
        found.steps, rows = call.step, others
    return found


def _is_random(subject: Subject, replay: list[_BareStep]) -> bool:
    pairs = zip(replay, _replay(subject, len(replay), held_from=1, variant=1), strict=False)
    return any(difference("", 0, a.obs | a.outcome, b.obs | b.outcome, 0) for a, b in pairs)


def _running_difference(
    subject: Subject, bare: _BareStep, call: Call, obs_rows: Array | None, outcome_rows: Array
) -> Violation | None:
    what = "The run differs from the bare env's"
    found = difference(what, call.step, bare.obs, call.obs, subject.tolerance, obs_rows)
    return found or _outcome_difference(subject, what, bare, call, outcome_rows)


def _final_difference(
    subject: Subject, bare: _BareStep, call: Call, rows: Array
) -> Violation | None:
    if call.final is None:
        return Violation("The final observation is lost", call.step, rows.argmax())
    what = "The final observation is not what the step shows with its reset held off"
    found = difference(what, call.step, bare.obs, call.final, subject.tolerance, rows)
    what = "The last step of an episode is not what it is with its reset held off"
    return found or _outcome_difference(subject, what, bare, call, rows)


def _outcome_difference(
    subject: Subject, what: str, bare: _BareStep, call: Call, rows: Array
) -> Violation | None:
    limit = getattr(subject.baseline.base, "max_episode_steps", None) or np.inf
    is_cut = (call.age >= limit) | (call.ended.any() and "full_reset" in subject.approximations)
    expected = bare.outcome | {"truncated": bare.outcome["truncated"] | (is_cut & call.truncated)}
    return difference(what, call.step, expected, call.outcome, subject.tolerance, rows)


def _replay(
    subject: Subject,
    steps: int,
    held_from: int,
    late: frozenset[str] = frozenset(),
    variant: int = 0,
) -> list[_BareStep]:
    """The baseline's seed, draws and actions on a new simulator, past any conversion."""
    replay, group = [], subject.baseline.described.obs_group
    with subject.env() as envs:
        bare = bare_env(native_of(envs))
        assert bare is not None
        try:
            Generators(native=bare.native).pin("reset", 0, 0)
            # A conversion seeds the shared generators even where the env's reset does not.
            Generators().seed(subject.seed)
            bare.reset(seed=subject.seed)
            generators = Generators(native=bare.native)
            generators.pin("reset", 0, 0)
            bare.reset()
            for call in subject.steps[:steps]:
                shorten_episodes(bare, call.steps_left)
                generators.pin("step", call.step - 1, variant)
                hold = call.step >= held_from
                obs, *values, due = bare.replay_step(
                    call.native_actions, hold, late if hold else ()
                )
                reward, *flags = (to_array(value).reshape(-1) for value in values)
                terminated, truncated = (flag.astype(bool) for flag in flags)
                outcome = {"reward": reward, "terminated": terminated, "truncated": truncated}
                batch = flatten(obs if group is None else obs[group])
                replay.append(_BareStep(batch, outcome, to_array(due)))
                if (terminated | truncated).any() and not due.any():
                    break
        except Exception as error:
            raise NotExercised(f"The bare env could not be replayed: {error!r}") from error
    return replay


def _chosen(endings: list[Call]) -> list[Call]:
    """The first termination, the first time-out, and then the latest endings."""
    terminations = [call for call in endings if call.terminated.any()]
    time_outs = [call for call in endings if (call.truncated & ~call.terminated).any()]
    chosen = {call.step: call for call in (*terminations[:1], *time_outs[:1], *endings[::-1])}
    return sorted(list(chosen.values())[:_REPLAYS], key=lambda call: call.step)


def check_sub_envs(
    subject: Subject,
    what: str,
    select: Callable[[Call, Call], tuple[Array, list[Any], Batch | None]],
) -> bool:
    """Hold the env beneath the wrappers against its sub-envs. Return whether that was possible.

    From a call and its inner one, ``select`` gives the rows, the sub-envs' values and the env's.
    """
    first, objects = subject.calls[0], subject.baseline.reader.objects
    if not first.sub_resets or first.inner is None:
        return False

    def compare(step: int, rows: Array, values: list[Any], got: Batch) -> Violation | None:
        expected = copy_batch(got)
        for row in np.flatnonzero(rows):
            if values[row] is None:
                return Violation(f"{what}: it was not reset, or was stepped since", step, row)
            for path, leaf in leaves(values[row], objects):
                expected[path][row] = leaf if path in objects else to_array(leaf)
        return difference(what, step, expected, got, subject.tolerance, rows)

    # The env may make something else of its sub-envs' observations.
    try:
        if compare(0, first.started, first.sub_resets, first.inner.obs):
            return False
    except (KeyError, ValueError, TypeError):
        return False
    for outer in subject.steps:
        assert outer.inner is not None
        rows, values, got = select(outer, outer.inner)
        if got and (violation := compare(outer.step, rows, values, got)):
            raise violation
    return True


def check_wrapped_finals(subject: Subject) -> None:
    """Tell the wrappers that an episode went on, and see what they make of its last step."""

    def is_changed(call: Call, rows: Array) -> bool:
        assert call.inner is not None
        finals = call.inner.final or {}, call.final or {}
        return difference("", call.step, *finals, subject.tolerance, rows) is not None

    what = "The wrappers do not treat the final observation as they would the step's own"
    endings = [call for call in subject.endings if call.final and call.inner and call.inner.final]
    if not any(is_changed(call, call.running) for call in subject.calls):
        # They leave other observations alone, so only a changed final one needs a second run.
        endings = [call for call in endings if is_changed(call, call.ended)]
    for call in _chosen(endings):
        went_on = _step_without_ending(subject, call.step, redraw=False)
        finals = went_on.obs, call.final or {}
        if violation := difference(what, call.step, *finals, subject.tolerance, call.ended):
            redrawn = _step_without_ending(subject, call.step, redraw=True)
            if redrawn.differs_from(went_on, "", subject.tolerance):
                raise NotExercised("The wrappers' outputs change with the random draws")
            require_separate_rows(subject)
            subject.require_repeatable(violation)
            raise violation


def _step_without_ending(subject: Subject, step: int, redraw: bool) -> Call:
    def hide_the_ending(result: tuple[Any, ...], call: Call) -> tuple[Any, ...]:
        if redraw:
            run.generators.pin("redraw")
        obs, reward, terminated, truncated, info = result
        flags = [like(flag, np.zeros_like(call.ended)) for flag in (terminated, truncated)]
        info = {key: value for key, value in info.items() if key not in FINAL_KEYS}
        shown = copy_batch(call.obs)
        for path, final in (call.final or {}).items():
            shown[path][call.ended] = final[call.ended]
        return unflatten(obs, shown), reward, *flags, info

    with subject.run() as run:
        run.play(step - 1)
        return run.advance(intercept=hide_the_ending)


def require_separate_rows(subject: Subject) -> None:
    """A wrapper may keep statistics over all rows, with no switch to freeze them."""
    if subject.baseline.envs is subject.baseline.base:
        return
    others = np.arange(subject.baseline.envs.num_envs) > 0

    def shift_first_row(result: tuple[Any, ...], call: Call) -> tuple[Any, ...]:
        obs, reward = copy_batch(call.obs), call.reward.copy()
        for array in (*obs.values(), reward):
            if array.dtype.kind == "f":
                array[0] += 1
        return unflatten(result[0], obs), like(result[1], reward), *result[2:]

    with subject.run() as run:
        for expected in subject.steps[:4]:
            got = run.advance(intercept=shift_first_row)
            if got.differs_from(expected, "", subject.tolerance, others):
                raise NotExercised("Through the wrappers, one row's values change another's")
