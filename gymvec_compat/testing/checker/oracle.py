"""The rules that hold a conversion against its bare env."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from gymnasium.vector import AutoresetMode

from gymvec_compat.core.describe import describe
from gymvec_compat.testing.checker.bare import bare_class
from gymvec_compat.testing.checker.batches import Array, Batch, are_equal, difference
from gymvec_compat.testing.checker.outputs import Call, declared_mode
from gymvec_compat.testing.checker.replays import BareStep, replay
from gymvec_compat.testing.checker.runs import Subject, once
from gymvec_compat.testing.checker.verdicts import Approximate, NotExercised, Violation

_LATE_UPDATES = frozenset({"commands", "interval_events"})
_RUN = "The run differs from the bare env's"
_WRONG_FLAGS = (
    "Time-outs come out as terminations: {}. If step() does not return terminated and truncated "
    "in that order, pass gymvec_compat.Profile(step=...) as profile=, with a function "
    "(env, actions) -> (obs, reward, terminated, truncated, info)"
)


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


def oracle(subject: Subject) -> str:
    found = findings(subject)
    subject.fail_on(found.at_endings)
    if not found.terminations + found.time_outs:
        raise NotExercised("The run left the bare env's before an episode ended")
    counts = f"{found.terminations} terminated, {found.time_outs} truncated"
    summary = f"Exact in the endings replayed ({counts})"
    summary += ", with the physics pinned" * bool(subject.physics)
    if names := sorted(subject.approximations & _LATE_UPDATES):
        seen = "which showed" if found.used_approximation else "which did not show in these runs"
        raise Approximate(f"{summary}, but for late {' and '.join(names)}, {seen}")
    return summary


def same_as_bare(subject: Subject) -> str:
    found = findings(subject)
    subject.fail_on(found.while_running)
    if not found.steps:
        raise NotExercised("Every episode ended on its first step")
    return f"The running rows and the logs match the bare env's on {found.steps} steps"


@once
def findings(subject: Subject) -> Findings:
    base, native = subject.baseline.base, subject.baseline.native
    if base is native or bare_class(native, base) is None:
        raise NotExercised("The env is not a simulator's that the oracle knows")
    first_ending, calls = subject.endings[0].step, list[Call]()
    for outer in subject.calls[1:]:
        if outer.inner is None or (outer.is_step and outer.native_actions is None):
            break
        calls.append(outer.inner)
    steps = [call for call in calls if call.is_step]
    steps = steps[:first_ending] if "full_reset" in subject.approximations else steps
    if not any(call.ended.any() for call in steps):
        raise NotExercised("The wrappers reset or step the simulator on their own")
    # The bare env knows nothing of a further time limit.
    limit = getattr(base, "max_episode_steps", None)
    found, own_run = Findings(), replay(subject, len(steps[:limit]))
    reached = _follow(subject, found, calls, own_run)
    resets_as_bare = getattr(describe(base).simulator, "has_held_starts", False)
    if resets_as_bare or declared_mode(base) is AutoresetMode.SAME_STEP:
        _judge_final_entries(subject, found, steps[:reached], own_run)
    else:
        _judge_first_episodes(subject, found, steps, own_run)
    found.at_endings = _time_outs_as_terminations(subject, steps, own_run) or found.at_endings
    return found


def _follow(subject: Subject, found: Findings, calls: list[Call], own_run: list[BareStep]) -> int:
    """Compare each step for as long as the run has to be the bare one. Return the last step."""
    steps = [(call, after) for call, after in zip_longest(calls, calls[1:]) if call.is_step]
    for (call, after), bare in zip(steps, own_run, strict=False):
        goes_on = np.array_equal(call.ended, bare.due)
        if not goes_on:  # A conversion may end more rows than the bare env resets, but no fewer.
            rows = bare.due & ~call.ended
            violation = _difference(subject, _RUN, call.step, bare.outcome, call.outcome, rows)
        elif np.array_equal(call.started, bare.due):
            log = {path: v for path, v in bare.log.items() if path in call.log} | bare.new_log
            violation = _step_difference(subject, bare, call, ~bare.due)
            violation = violation or _difference(
                subject, _RUN, call.step, bare.obs | log, call.obs | call.log
            )
        elif after is not None and np.array_equal(after.started, bare.due):
            violation = _reset_log_difference(subject, bare, call, after)
            # A step and its masked reset both begin with the bare step's draws, so one may draw.
            drew, other = (call, after) if call.drew else (after, call)
            goes_on = not (after.is_step or other.drew) and _same_draws(drew, bare)
            if goes_on and not violation:
                what = "The first observation after a masked reset is not the bare env's"
                violation = _difference(subject, what, call.step, bare.obs, after.obs, bare.due)
                rest = bare.outcome, call.outcome, ~bare.due
                violation = violation or _difference(subject, _RUN, call.step, *rest)
        else:
            break
        if violation or not goes_on:
            found.while_running = violation
            break
        found.steps, found.saw_restart = call.step, found.saw_restart or bool(bare.due.any())
    return call.step


def _same_draws(call: Call, bare: BareStep) -> bool:
    return np.array_equal(call.draws[: len(bare.draws)], bare.draws)


def _reset_log_difference(
    subject: Subject, bare: BareStep, call: Call, restart: Call
) -> Violation | None:
    """A later reset may rightly log another time, other draws and other rows' later values.

    So an entry counts only if the bare env logs it again when all of those are changed.
    """
    got, expected = restart.log if restart.is_step else call.log | restart.log, bare.reset_log
    for head_start in (1, call.step + 1):
        if difference("", 0, expected, got, subject.tolerance):
            again = replay(subject, call.step, head_start=head_start)[-1].reset_log
            expected = {path: v for path, v in expected.items() if are_equal(v, again.get(path))}
    what = "An episode's log is not the bare env's"
    return _difference(subject, what, restart.step, expected, got)


def _judge_final_entries(
    subject: Subject, found: Findings, steps: list[Call], own_run: list[BareStep]
) -> None:
    names = frozenset(subject.approximations & _LATE_UPDATES)
    for ending in chosen([call for call in steps if call.ended.any()]):
        violation, own = None, own_run[ending.step - 1]
        # Commands are late only on the steps where they write to the simulation.
        for late in dict.fromkeys((frozenset[str](), names - {"commands"}, names)):
            held = replay(subject, ending.step, ending.step, late)[-1]
            if not (again := _final_difference(subject, held, ending, ending.ended, own)):
                found.used_approximation |= bool(late)
                break
            violation = violation or again
        else:
            found.at_endings = found.at_endings or violation
        found.count(ending, ending.ended)


def _judge_first_episodes(
    subject: Subject, found: Findings, steps: list[Call], own_run: list[BareStep]
) -> None:
    """Deferred resets leave the bare env's schedule, so follow each row until it first ends."""
    first_ends = np.array([call.ended for call in steps]).argmax(0) + 1
    rows, is_comparable = np.ones_like(steps[0].ended), True
    for call, held in zip(steps, replay(subject, int(first_ends.max()), held_from=1), strict=False):
        others, ended = rows & ~call.ended, rows & call.ended
        while_running = _step_difference(subject, held, call, others)
        at_ending = _final_difference(subject, held, call, ended)
        is_comparable &= _same_draws(call, held)
        if while_running or at_ending:
            # A reset may rightly move the draws of the other rows, or change what all share.
            if rows.all() or (is_comparable and _agree(own_run[call.step - 1 :], held, rows)):
                found.while_running = found.while_running or while_running
                found.at_endings = at_ending
            break
        found.count(call, ended)
        found.steps, rows = max(found.steps, call.step), others


def _agree(own_run: list[BareStep], held: BareStep, rows: Array) -> bool:
    """Whether the bare env's own resets left no trace on these rows' step."""
    if not own_run:
        return False
    values = [each.obs | each.outcome | each.info for each in (own_run[0], held)]
    return not difference("", 0, values[0], values[1], 0, rows & ~own_run[0].due)


def _step_difference(subject: Subject, bare: BareStep, call: Call, rows: Array) -> Violation | None:
    expected = bare.obs | _outcome(subject, bare, call) | bare.info
    got = call.obs | call.outcome | call.info
    return _difference(subject, _RUN, call.step, expected, got, rows)


def _final_difference(
    subject: Subject, held: BareStep, call: Call, rows: Array, own: BareStep | None = None
) -> Violation | None:
    """What the env's ``own`` step writes after its reset may stay as that step returns it."""
    if call.final is None:
        return Violation("The final observation is lost", call.step, rows.argmax())
    is_same_step = declared_mode(subject.baseline.base) is AutoresetMode.SAME_STEP
    info = call.final_info if is_same_step else call.info
    expected = held.obs | _outcome(subject, held, call) | ({} if info is None else held.info)
    got = call.final | call.outcome | (info or {})
    for path, value in (own.late_info | {"reward": own.outcome["reward"]} if own else {}).items():
        if path in got and not difference("", 0, {path: value}, got, subject.tolerance, rows):
            expected[path] = value
    what = "An episode's last step is not what it is with its reset held off"
    what += " (the info is final_info)" * bool(is_same_step and held.info)
    return _difference(subject, what, call.step, expected, got, rows)


def _outcome(subject: Subject, bare: BareStep, call: Call) -> Batch:
    """The bare step's reward and flags, with the truncations that the conversion may add."""
    limit = getattr(subject.baseline.base, "max_episode_steps", None) or np.inf
    is_cut = (call.age >= limit) | (call.ended.any() and "full_reset" in subject.approximations)
    return bare.outcome | {"truncated": bare.outcome["truncated"] | (is_cut & call.truncated)}


def _difference(
    subject: Subject, what: str, step: int, expected: Batch, got: Batch, rows: Array | None = None
) -> Violation | None:
    for path, value in expected.items() if rows is None or rows.any() else ():
        found = difference(what, step, {path: value}, got, subject.tolerance, rows)
        if found and not (path.startswith("info") and path in _unrepeatable_entries(subject)):
            return found
    return None


@once
def _unrepeatable_entries(subject: Subject) -> set[str]:
    """Those that differ between two equal runs, such as timings."""
    one, other = ([s.log | s.info for s in replay(subject, len(subject.steps))] for _ in range(2))
    pairs = zip(one, other, strict=False)
    return {p for a, b in pairs for p in a if not are_equal(a[p], b.get(p), subject.tolerance)}


def _time_outs_as_terminations(
    subject: Subject, steps: list[Call], own_run: list[BareStep]
) -> Violation | None:
    """As from a ``step`` that returns ``dones`` and ``terminated`` in the flags' places."""
    base, left = subject.baseline.base, subject.baseline.steps_left
    terminated = np.array([bare.outcome["terminated"] for bare in own_run])
    truncated = np.array([bare.outcome["truncated"] for bare in own_run])
    if getattr(base, "finite_horizon", False) or (truncated & ~terminated).any():
        return None
    if own_run[0].joins_flags:
        return Violation(_WRONG_FLAGS.format("step() computes terminated as truncated | x"), 1)
    for index, row in np.argwhere(terminated & ~truncated):
        for name in (name for name, record in own_run[index].time_outs.items() if record[row]):
            what = f"the env's own {name} is set, and truncated is not"
            return Violation(_WRONG_FLAGS.format(what), int(index) + 1, row, True, False)

    age = np.array([call.age for call in steps])
    both = np.array([call.terminated & call.truncated for call in steps])
    alone = np.array([call.terminated & ~call.truncated for call in steps])
    limit = np.where(left > 0, left, getattr(base, "max_episode_length", 0))
    is_early = age < np.maximum(age.max(0), limit - 1)  # Some tasks stop a step before their limit.
    if (both & is_early).any() and not (alone & is_early).any():
        what = "the longest episodes are just terminated, and shorter ones have both flags"
        for index, row in np.argwhere(alone):
            return Violation(_WRONG_FLAGS.format(what), int(index) + 1, row)
    return None


def chosen(endings: list[Call]) -> list[Call]:
    """Three to replay: the first termination, the first time-out, and the latest endings."""
    terminations = [call for call in endings if call.terminated.any()]
    time_outs = [call for call in endings if (call.truncated & ~call.terminated).any()]
    by_step = {call.step: call for call in (*terminations[:1], *time_outs[:1], *endings[::-1])}
    return [by_step[step] for step in sorted([*by_step][:3])]
