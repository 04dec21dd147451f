"""The rules that compare a conversion with its bare env."""

from itertools import zip_longest

import numpy as np
from gymnasium.vector import AutoresetMode

from gymvec_compat.testing.checker.bare import resets_within_step, task_reader
from gymvec_compat.testing.checker.batches import Array, Batch, are_equal, difference
from gymvec_compat.testing.checker.calls import Call
from gymvec_compat.testing.checker.replay import UNKNOWN_ENV, BareStep, replay
from gymvec_compat.testing.checker.subject import Subject, chosen_endings, once
from gymvec_compat.testing.checker.verdicts import Approximate, NotExercised, Violation

_LATE_UPDATES = frozenset({"commands", "interval_events"})
_RUN = "The run differs from the bare env's"
_WRONG_FLAGS = (
    "Time-outs come out as terminations: {}. If step() does not return terminated and truncated "
    "in that order, pass gymvec_compat.Profile(step=...) as profile=, with a function "
    "(env, actions) -> (obs, reward, terminated, truncated, info)"
)


def oracle(subject: Subject) -> str:
    subject.fail_on(_time_outs_as_terminations(subject))
    compared, showed_late = [], False
    if resets_within_step(subject.baseline.base):
        # The first step that differs still began in the bare run's state, so its ending counts.
        steps = _steps(subject)[: min(follow_bare_run(subject)[0] + 1, len(_bare_run(subject)))]
        for call in chosen_endings([call for call in steps if call.ended.any()]):
            showed_late |= _check_ending(subject, call)
            compared.append((call, call.ended))
    else:
        for call, held, rows in _first_episodes(subject):
            subject.fail_on(_final_difference(subject, held, call, rows & call.ended))
            compared.append((call, rows & call.ended))
    count = sum(rows.sum() for _, rows in compared)
    if not count:
        raise NotExercised("The run left the bare env's before an episode ended")
    terminated = sum(call.outcome["terminated"][rows].sum() for call, rows in compared)
    counts = f"{terminated} terminated, {count - terminated} truncated"
    summary = f"Exact in the endings replayed ({counts})"
    summary += ", with the physics pinned" * bool(subject.physics)
    if names := sorted(subject.approximations & _LATE_UPDATES):
        seen = "which showed" if showed_late else "which did not show in these runs"
        raise Approximate(f"{summary}, but for late {' and '.join(names)}, {seen}")
    return summary


def same_as_bare(subject: Subject) -> str:
    steps, violation = follow_bare_run(subject)
    subject.fail_on(violation)
    if not resets_within_step(subject.baseline.base):
        for call, held, rows in _first_episodes(subject):
            subject.fail_on(_step_difference(subject, held, call, rows & ~call.ended))
            steps = max(steps, call.step)
    if not steps:
        raise NotExercised("Every episode ended on its first step")
    return f"The running rows and the logs match the bare env's on {steps} steps"


@once
def _calls(subject: Subject) -> list[Call]:
    """The baseline's calls beneath the wrappers, for as long as they pass on each call once."""
    if task_reader(subject.baseline.base) is None:
        raise NotExercised(UNKNOWN_ENV)
    calls, first_ending = [], subject.endings[0]
    for call in subject.calls:
        if call.inner is None or (call.is_step and call.inner.native_actions is None):
            break
        if call.step <= first_ending.step or "full_reset" not in subject.approximations:
            calls.append(call.inner)
    if not any(call.ended.any() for call in calls):
        raise NotExercised("The wrappers reset or step the simulator on their own")
    return calls


def _steps(subject: Subject) -> list[Call]:
    return [call for call in _calls(subject) if call.is_step]


@once
def _bare_run(subject: Subject) -> list[BareStep]:
    """The bare env's own run, up to ``max_episode_steps``, which only the conversion applies."""
    limit = getattr(subject.baseline.base, "max_episode_steps", None)
    return replay(subject, _steps(subject)[:limit])


@once
def follow_bare_run(subject: Subject) -> tuple[int, Violation | None]:
    """Compare each step for as long as the run has to be the bare one.

    Returns how many steps were equal, and what is wrong with the next unless it may rightly differ.
    """
    calls, bare_run = _calls(subject), _bare_run(subject)
    steps = [(call, after) for call, after in zip_longest(calls, calls[1:]) if call.is_step]
    for (call, after), bare in zip(steps, bare_run, strict=False):
        violation, goes_on = None, False
        if not np.array_equal(call.ended, bare.due):
            # A conversion may end more rows than the bare env resets, but no fewer.
            rows = bare.due & ~call.ended
            violation = _difference(subject, _RUN, call.step, bare.outcome, call.outcome, rows)
        elif np.array_equal(call.started, bare.due):
            # A conversion leaves out the log entries that are not new.
            log = {path: v for path, v in bare.log.items() if path in call.log} | bare.new_log
            violation = _step_difference(subject, bare, call, ~bare.due) or _difference(
                subject, _RUN, call.step, bare.obs | log, call.obs | call.log
            )
            goes_on = True
        elif after is not None and np.array_equal(after.started, bare.due):
            violation = _reset_log_difference(subject, bare, call, after)
            # A step and its masked reset both begin with the bare step's draws, so one may draw.
            drew, other = (call, after) if call.drew else (after, call)
            goes_on = not (after.is_step or other.drew) and _has_draws_of(drew, bare)
            if goes_on and not violation:
                what = "The first observation after a masked reset is not the bare env's"
                violation = _difference(subject, what, call.step, bare.obs, after.obs, bare.due)
                rest = bare.outcome, call.outcome, ~bare.due
                violation = violation or _difference(subject, _RUN, call.step, *rest)
        if violation or not goes_on:
            return call.step - 1, violation
    return len(bare_run), None


def _has_draws_of(call: Call, bare: BareStep) -> bool:
    return all(bare.draws.get(path, value) == value for path, value in call.draws.items())


def _reset_log_difference(
    subject: Subject, bare: BareStep, call: Call, restart: Call
) -> Violation | None:
    """A later reset may rightly log another time, other draws and other rows' later values.

    So an entry counts only if the bare env logs it again when all of those are changed.
    """
    got, expected = restart.log if restart.is_step else call.log | restart.log, bare.reset_log
    for head_start in (1, call.step + 1):
        if difference(expected, got, tolerance=subject.tolerance):
            again = replay(subject, _steps(subject)[: call.step], head_start=head_start)[-1]
            expected = {p: v for p, v in expected.items() if are_equal(v, again.reset_log.get(p))}
    what = "An episode's log is not the bare env's"
    return _difference(subject, what, restart.step, expected, got)


def _check_ending(subject: Subject, call: Call) -> bool:
    """Replay up to ``call`` and hold off its reset. Return whether an approximation showed."""
    names, violation = frozenset(subject.approximations & _LATE_UPDATES), None
    own = _bare_run(subject)[call.step - 1]
    # Commands are late only on the steps where they write to the simulation.
    for late in dict.fromkeys((frozenset[str](), names - {"commands"}, names)):
        held = replay(subject, _steps(subject)[: call.step], call.step, late)[-1]
        if not (found := _final_difference(subject, held, call, call.ended, own)):
            return bool(late)
        violation = violation or found
    subject.fail_on(violation)
    return False


@once
def _first_episodes(subject: Subject) -> list[tuple[Call, BareStep, Array]]:
    """Each step, its replay with no reset at all, and the rows still in their first episode.

    A reset may rightly move the draws of the other rows, or change what all share. So the list
    stops short of a difference that an earlier reset can explain.
    """
    steps, bare_run = _steps(subject), _bare_run(subject)
    steps = steps[: np.array([call.ended for call in steps]).argmax(0).max() + 1]
    rows, has_same_draws, pairs = np.ones_like(steps[0].ended), True, []
    for call, held in zip(steps, replay(subject, steps, held_from=1), strict=False):
        has_same_draws &= _has_draws_of(call, held)
        pairs.append((call, held, rows))
        running = _step_difference(subject, held, call, rows & ~call.ended)
        if running or _final_difference(subject, held, call, rows & call.ended):
            is_explained = not (has_same_draws and _agree(bare_run[call.step - 1 :], held, rows))
            return pairs[:-1] if is_explained and not rows.all() else pairs
        rows = rows & ~call.ended
    return pairs


def _agree(bare_run: list[BareStep], held: BareStep, rows: Array) -> bool:
    """Whether the bare env's own resets left no trace on these rows' step."""
    if not bare_run:
        return False
    values = [each.obs | each.outcome | each.info for each in (bare_run[0], held)]
    return not difference(values[0], values[1], rows & ~bare_run[0].due)


def _step_difference(subject: Subject, bare: BareStep, call: Call, rows: Array) -> Violation | None:
    expected = bare.obs | _outcome(subject, bare, call) | bare.info
    got = call.obs | call.outcome | call.info
    return _difference(subject, _RUN, call.step, expected, got, rows)


def _final_difference(
    subject: Subject, held: BareStep, call: Call, rows: Array, own: BareStep | None = None
) -> Violation | None:
    """Compare an ending with its replay without the reset.

    ``own`` is the replay with the reset. Info and rewards that it writes after that count too.
    """
    if not call.final:
        return Violation("The final observation is lost", call.step, rows.argmax())
    is_same_step = subject.base_mode is AutoresetMode.SAME_STEP
    info = call.final_info if is_same_step else call.info
    expected = held.obs | _outcome(subject, held, call) | ({} if info is None else held.info)
    got = call.final | call.outcome | (info or {})
    for path, value in (own.late_info | {"reward": own.outcome["reward"]} if own else {}).items():
        if not difference({path: value}, got, rows, subject.tolerance):
            expected[path] = value
    what = "An episode's last step is not what it is with its reset held off"
    what += " (the info is final_info)" * bool(is_same_step and held.info)
    return _difference(subject, what, call.step, expected, got, rows)


def _outcome(subject: Subject, bare: BareStep, call: Call) -> Batch:
    """The bare step's reward and flags, with the truncations that the conversion may add."""
    limit = getattr(subject.baseline.base, "max_episode_steps", None) or np.inf
    is_cut = (call.age >= limit) | (call.ended.any() and "full_reset" in subject.approximations)
    truncated = bare.outcome["truncated"] | (is_cut & call.outcome["truncated"])
    return bare.outcome | {"truncated": truncated}


def _difference(
    subject: Subject, what: str, step: int, expected: Batch, got: Batch, rows: Array | None = None
) -> Violation | None:
    """Leaves out info entries that differ between two equal runs, such as timings."""
    for path, value in expected.items():
        found = subject.compare(what, step, {path: value}, got, rows)
        if found and not (path.startswith("info") and path in _unrepeatable_entries(subject)):
            return found
    return None


@once
def _unrepeatable_entries(subject: Subject) -> set[str]:
    pairs = list(zip(*(replay(subject, _steps(subject)) for _ in range(2)), strict=False))
    # Where the runs repeat exactly, any difference counts: a large clock moves by a tiny share.
    has_drift = any(difference(one.obs, other.obs) for one, other in pairs)
    tolerance = subject.tolerance if has_drift else 0
    entries = ((one.log | one.info, other.log | other.info) for one, other in pairs)
    return {p for a, b in entries for p in a if not are_equal(a[p], b.get(p), tolerance)}


def _time_outs_as_terminations(subject: Subject) -> Violation | None:
    """Look for a ``step`` that returns ``dones, terminated`` for ``terminated, truncated``."""
    base, steps, bare_run = subject.baseline.base, _steps(subject), _bare_run(subject)
    terminated = np.array([bare.outcome["terminated"] for bare in bare_run])
    truncated = np.array([bare.outcome["truncated"] for bare in bare_run])
    if getattr(base, "finite_horizon", False) or (truncated & ~terminated).any():
        return None
    if bare_run[0].joins_flags:
        return Violation(_WRONG_FLAGS.format("step() computes terminated as truncated | x"), 1)
    for index, row in np.argwhere(terminated & ~truncated):
        for name in (name for name, record in bare_run[index].time_outs.items() if record[row]):
            what = f"the env's own {name} is set, and truncated is not"
            return Violation(_WRONG_FLAGS.format(what), int(index) + 1, row, True, False)

    age, left = np.array([call.age for call in steps]), subject.script.steps_left
    terminated = np.array([call.outcome["terminated"] for call in steps])
    truncated = np.array([call.outcome["truncated"] for call in steps])
    limit = np.where(left > 0, left, getattr(base, "max_episode_length", 0))
    # Some tasks stop a step before their limit.
    is_early = terminated & (age < np.maximum(age.max(0), limit - 1))
    if is_early.any() and truncated[is_early].all():
        what = "the longest episodes are just terminated, and shorter ones have both flags"
        for index, row in np.argwhere(terminated & ~truncated):
            return Violation(_WRONG_FLAGS.format(what), int(index) + 1, row)
    return None
