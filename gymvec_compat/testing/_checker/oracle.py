"""The rules that replay the baseline on the simulator's own env, with a reset held off."""

from dataclasses import dataclass

import numpy as np
from gymnasium.vector import AutoresetMode

from gymvec_compat.core.describe import describe
from gymvec_compat.simulators.bare import bare_env, is_known
from gymvec_compat.testing._checker.actions import hasten
from gymvec_compat.testing._checker.batches import Array, Batch, difference, flatten, to_array
from gymvec_compat.testing._checker.calls import Call
from gymvec_compat.testing._checker.dice import Dice
from gymvec_compat.testing._checker.run import declared_mode, native_of
from gymvec_compat.testing._checker.subject import Subject, once
from gymvec_compat.testing._checker.verdicts import Approximate, Broken, NotExercised
from gymvec_compat.testing._checker.wrappers import spread

_REPLAYS = 3
_FINAL = "The final observation is not what the step shows with its reset held off"
_OUTCOME = "The last step of an episode is not what it is with its reset held off"
_OTHERS = "The run differs from the bare env's"
_LATE_UPDATES = frozenset({"commands", "interval_events"})


@dataclass
class Findings:
    """What the replays showed, and over how many ended rows and steps."""

    final_fault: Broken | None = None
    other_fault: Broken | None = None
    terminations: int = 0
    time_outs: int = 0
    steps: int = 0
    saw_restart: bool = False
    used_approximation: bool = False

    def count(self, call: Call, rows: Array) -> None:
        self.terminations += int((rows & call.terminated).sum())
        self.time_outs += int((rows & ~call.terminated).sum())


@dataclass(frozen=True)
class _Step:
    obs: Batch
    outcome: Batch
    #: The rows that the env reset, or would have.
    due: Array


def oracle(subject: Subject) -> str:
    found = _findings(subject)
    if found.final_fault:
        raise subject.blame(found.final_fault)
    if not found.terminations + found.time_outs:
        raise NotExercised("The run left the bare env's before an episode ended")
    summary = (
        f"in the endings replayed ({found.terminations} terminated, {found.time_outs} truncated)"
    )
    if names := sorted(subject.approximations & _LATE_UPDATES):
        seen = "which showed" if found.used_approximation else "which did not show in these runs"
        raise Approximate(f"Exact {summary}, but for late {' and '.join(names)}, {seen}")
    return f"Exact {summary}"


def same_as_bare(subject: Subject) -> str:
    found = _findings(subject)
    if found.other_fault:
        raise subject.blame(found.other_fault)
    if not found.steps:
        raise NotExercised("Every episode ended on its first step")
    return f"The running rows match the bare env's on {found.steps} steps"


def vouches_for_finals(subject: Subject) -> bool:
    """Whether the oracle has settled it, one way or the other. It raises what it found."""
    try:
        oracle(subject)
    except NotExercised:
        return False
    except Approximate:
        pass
    return True


def vouches_for_starts(subject: Subject) -> bool:
    try:
        found = _findings(subject)
    except NotExercised:
        return False
    return found.saw_restart and found.other_fault is None


@once
def _findings(subject: Subject) -> Findings:
    base = subject.baseline.base
    if base is subject.baseline.native or not is_known(subject.baseline.native):
        raise NotExercised("The env is not a simulator's that the oracle knows")
    first_ending = subject.endings[0].step
    calls: list[Call] = []
    for outer in subject.calls[1:]:
        if outer.inner is None or (outer.is_step and outer.native_actions is None):
            break
        calls += [outer.inner] * outer.is_step
    if "full_reset" in subject.approximations:
        calls = calls[:first_ending]
    if not any(call.ended.any() for call in calls):
        raise NotExercised("The wrappers reset or step the simulator on their own")
    if declared_mode(base) is AutoresetMode.SAME_STEP:
        # The bare env knows nothing of a further time limit.
        return _judge_same_step(subject, calls[: getattr(base, "max_episode_steps", None)])
    return _judge_first_episodes(subject, calls)


def _judge_same_step(subject: Subject, calls: list[Call]) -> Findings:
    found, tolerance = Findings(), subject.tolerance
    for ending in spread([call for call in calls if call.ended.any()], _REPLAYS):
        replay = _replay(subject, ending.step, held_from=ending.step)
        for call, bare in zip(calls[: ending.step - 1], replay, strict=False):
            if call.ended.any() and not bare.due.any():
                return found  # It never resets by itself, so there is nothing more to follow.
            found.other_fault = difference(_OTHERS, call.step, bare.obs, call.obs, tolerance)
            found.other_fault = found.other_fault or _outcome_fault(subject, bare, call, ~bare.due)
            if found.other_fault:
                return found
            found.steps, found.saw_restart = call.step, found.saw_restart or bool(call.ended.any())
        fault = _final_fault(subject, replay[-1], ending, ending.ended)
        names = subject.approximations & _LATE_UPDATES
        # Commands are late only on the steps where they write to the simulation.
        for late in {frozenset(names - {"commands"}), frozenset(names)} - {frozenset()}:
            if fault:
                step = _replay(subject, ending.step, ending.step, late)[-1]
                if _final_fault(subject, step, ending, ending.ended) is None:
                    fault, found.used_approximation = None, True
        found.final_fault = found.final_fault or fault
        found.count(ending, ending.ended)
    return found


def _judge_first_episodes(subject: Subject, calls: list[Call]) -> Findings:
    """Deferred resets leave the bare env's schedule, so follow each row until it first ends."""
    first_ends = np.array([call.ended for call in calls]).argmax(0) + 1
    calls = calls[: first_ends.max()]
    replay = _replay(subject, len(calls), held_from=1)
    found, rows = Findings(), np.ones_like(calls[0].ended)
    for call, bare in zip(calls, replay, strict=False):
        others, ended = rows & ~call.ended, rows & call.ended
        fault = difference(_OTHERS, call.step, bare.obs, call.obs, subject.tolerance, others)
        fault = fault or _outcome_fault(subject, bare, call, others)
        final_fault = _final_fault(subject, bare, call, ended)
        if (fault or final_fault) and not rows.all() and _is_random(subject, replay):
            break  # Other rows' resets have moved the generator that all share.
        if fault or final_fault:
            found.other_fault, found.final_fault = fault, final_fault
            break
        found.count(call, ended)
        found.steps, rows = call.step, others
    return found


def _is_random(subject: Subject, replay: list[_Step]) -> bool:
    other = _replay(subject, len(replay), held_from=1, salt=1)
    pairs = zip(replay, other, strict=False)
    return any(difference("", 0, a.obs | a.outcome, b.obs | b.outcome, 0) for a, b in pairs)


def _final_fault(subject: Subject, bare: _Step, call: Call, rows: Array) -> Broken | None:
    if call.final is None:
        return Broken("The final observation is lost", call.step, rows.argmax())
    fault = difference(_FINAL, call.step, bare.obs, call.final, subject.tolerance, rows)
    return fault or _outcome_fault(subject, bare, call, rows, _OUTCOME)


def _outcome_fault(
    subject: Subject, bare: _Step, call: Call, rows: Array, what: str = _OTHERS
) -> Broken | None:
    expected = dict(bare.outcome)
    limit = getattr(subject.baseline.base, "max_episode_steps", None) or np.inf
    is_cut = (call.age >= limit) | (call.ended.any() and "full_reset" in subject.approximations)
    expected["truncated"] = expected["truncated"] | (is_cut & call.truncated)
    return difference(what, call.step, expected, call.outcome, subject.tolerance, rows)


def _replay(
    subject: Subject, steps: int, held_from: int, late: frozenset[str] = frozenset(), salt: int = 0
) -> list[_Step]:
    """The baseline's seed, draws and actions on a new simulator, past any conversion."""
    replay, base = [], subject.baseline.base
    group = describe(base).obs_group
    with subject.env() as envs:
        bare = bare_env(native_of(envs))
        assert bare is not None
        try:
            Dice({"native": bare.native}).pin("reset", 0, 0)
            bare.replay_reset(subject.seed)
            dice = Dice({"native": bare.native})
            dice.pin("reset", 0, 0)
            bare.reset()
            for call in subject.steps[:steps]:
                if call.hastened is not None and call.hastened.any():
                    hasten(bare, call.hastened)
                dice.pin("step", call.step - 1, salt)
                is_held = call.step >= held_from
                obs, *values, due = bare.replay_step(
                    call.native_actions, is_held, late if is_held else ()
                )
                reward, *flags = (to_array(value).reshape(-1) for value in values)
                terminated, truncated = (flag.astype(bool) for flag in flags)
                outcome = {"reward": reward, "terminated": terminated, "truncated": truncated}
                obs = obs if group is None else obs[group]
                replay.append(_Step(flatten(obs), outcome, to_array(due)))
                if (terminated | truncated).any() and not due.any():
                    break
        except Exception as error:
            raise NotExercised(f"The bare env could not be replayed: {error!r}") from error
    return replay
