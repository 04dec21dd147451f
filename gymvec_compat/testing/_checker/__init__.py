"""``check_vector_env``: the list of rules, and the order in which they are tried."""

import contextlib
import math
import numbers
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.transfer import CPU
from gymvec_compat.core.options import APPROXIMATIONS, parse_count, suggestion
from gymvec_compat.core.reset_arguments import parse_single_seed
from gymvec_compat.errors import ApproximationWarning
from gymvec_compat.state.rng import GeneratorStates, process_generators
from gymvec_compat.testing._checker import declared, episodes, isolation, masked, oracle, repeats
from gymvec_compat.testing._checker.run import Run, declared_mode, native_of
from gymvec_compat.testing._checker.subject import Subject
from gymvec_compat.testing._checker.verdicts import Approximate, Broken, NotExercised
from gymvec_compat.testing.report import CheckFailed, CheckReport, RuleResult, Status

_Rule = Callable[[Subject], str]
_SAME, _NEXT, _DISABLED = AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED
_ALL = (_SAME, _NEXT, _DISABLED)
_MAX_SEED = 2**31


def _watched(summary: str) -> _Rule:
    """A rule that every call is held to. Its faults are reported as they come."""
    return lambda subject: summary


def _final_masks(subject: Subject) -> str:
    return f"The final keys came on just the {len(subject.endings)} steps where a row ended"


#: Each rule and its modes. ``ownership`` is last, as it could damage what all copies share.
RULES: dict[str, tuple[_Rule, tuple[AutoresetMode, ...]]] = {
    "spaces": (_watched("The batched spaces match the single ones"), _ALL),
    "mode": (_watched("The metadata holds an AutoresetMode"), _ALL),
    "calls": (_watched("reset(), step() and close() ran and returned their values"), _ALL),
    "observations": (_watched("Every observation is in its space"), _ALL),
    "rewards_and_flags": (_watched("Real rewards and boolean flags, one for each row"), _ALL),
    "final_masks": (_final_masks, (_SAME,)),
    "final_obs": (episodes.final_obs, _ALL),
    "first_obs": (episodes.first_obs, (_SAME, _NEXT)),
    "reset_step": (episodes.reset_step, (_NEXT,)),
    "filler_action": (episodes.filler_action, (_NEXT,)),
    "no_autoreset": (episodes.no_autoreset, (_DISABLED,)),
    "masked_reset": (masked.masked_reset, _ALL),
    "pending_reset": (masked.pending_reset, (_NEXT,)),
    "isolation": (isolation.isolation, _ALL),
    "seeding": (repeats.seeding, _ALL),
    "oracle": (oracle.oracle, _ALL),
    "same_as_bare": (oracle.same_as_bare, _ALL),
    "ownership": (repeats.ownership, _ALL),
}
#: These are judged on every call, so they are reported whichever rules were asked for.
_ALWAYS = ("spaces", "mode", "calls", "observations", "rewards_and_flags")


def check_vector_env(
    make_env: Callable[[], Any],
    *,
    seed: int = 0,
    steps: int | None = None,
    tolerance: float = 1e-6,
    rules: Iterable[str] | None = None,
) -> CheckReport:
    """Check a vector env against the autoreset mode that it declares.

    Args:
        make_env: Builds a new ``VectorEnv``, or a bare Isaac Lab or Isaac-style env. It is called
            about ten times, and each env is closed before the next is built.
        seed: Chooses the seeds, draws and actions of the runs.
        steps: The length of the first run. By default, until the rows have ended a few times.
        tolerance: How far two floats may differ, relative to 1 plus their size.
        rules: The rules to try, by name. By default, all that apply to the mode.

    Returns:
        Each rule as passed, not exercised or approximate.

    Raises:
        CheckFailed: An ``AssertionError`` that lists the broken rules and holds the report.
    """
    subject, wanted = _subject(make_env, seed, steps, tolerance), _rule_names(rules)
    with _leaving_no_trace(subject):
        with subject.env() as envs:
            name, mode = _name(envs), declared_mode(envs)
            size = getattr(envs, "num_envs", 0)
            _explore(subject, envs)
        names = [rule for rule in wanted if mode in RULES[rule][1]]
        tried = [_try(subject, rule) for rule in names]
    # A later run may have met a fault of form that the first did not.
    results = [
        _failure(r.rule, subject.faults[r.rule]) if r.rule in subject.faults else r for r in tried
    ]
    size = int(size) if isinstance(size, numbers.Integral) else 0
    used = tuple(sorted(subject.approximations))
    report = CheckReport(name, mode.value, size, tuple(results), used)
    if report.failures:
        raise CheckFailed(report)
    return report


def _explore(subject: Subject, envs: Any) -> None:
    if fault := declared.mode_fault(envs):
        subject.report("mode", fault)
    try:
        declared.check_attributes(envs)
    except Broken as missing:
        subject.report("spaces", missing)
        subject.stopped = NotExercised("Nothing can run without num_envs and the four spaces")
        return
    if fault := declared.spaces_fault(envs):
        subject.report("spaces", fault)
    subject.explore(Run(envs, subject.seed, subject.report))


def _try(subject: Subject, rule: str) -> RuleResult:
    try:
        if subject.stopped and rule not in ("spaces", "mode"):
            raise subject.stopped
        with np.errstate(invalid="ignore"):
            return RuleResult(rule, Status.PASSED, RULES[rule][0](subject))
    except Broken as fault:
        return _failure(rule, fault)
    except NotExercised as reason:
        return RuleResult(rule, Status.NOT_EXERCISED, str(reason))
    except Approximate as reason:
        return RuleResult(rule, Status.APPROXIMATE, str(reason))


def _failure(rule: str, fault: Broken) -> RuleResult:
    place = fault.step, fault.row, fault.expected, fault.got
    return RuleResult(rule, Status.FAILED, fault.detail, *place)


def _name(envs: Any) -> str:
    return getattr(getattr(envs, "spec", None), "id", None) or type(native_of(envs)).__name__


@contextlib.contextmanager
def _leaving_no_trace(subject: Subject) -> Iterator[None]:
    """Give the generators back as they were, and put approximations in the report."""
    if torch.cuda.is_available():
        torch.cuda.init()  # type: ignore[no-untyped-call,unused-ignore]
    states = GeneratorStates((*process_generators(CPU), *torch.cuda.default_generators))
    with warnings.catch_warnings():
        show = warnings.showwarning

        def note(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
            if not issubclass(category, ApproximationWarning):
                return show(message, category, *place, **more)
            named = [name for name in APPROXIMATIONS if f"approximation {name!r}" in str(message)]
            return subject.approximations.update(named)

        warnings.simplefilter("always", ApproximationWarning)
        warnings.showwarning = note
        try:
            yield
        finally:
            states.restore()


def _subject(make_env: Any, seed: Any, steps: Any, tolerance: Any) -> Subject:
    if not callable(make_env):
        raise TypeError(
            f"make_env={make_env!r} is not callable. Pass a function that builds a new env: "
            "check_vector_env(lambda: gym.make_vec(...))."
        )
    seed = parse_single_seed(seed)
    if seed is None or seed >= _MAX_SEED:
        raise ValueError(f"seed={seed} cannot be used. Pass an integer from 0 to 2**31 - 1.")
    if not isinstance(tolerance, numbers.Real) or not 0 <= float(tolerance) < math.inf:
        raise ValueError(f"tolerance={tolerance!r} cannot be used. Pass a number, 0 or more.")
    steps = None if steps is None else parse_count("steps", steps)
    return Subject(make_env, seed, steps, float(tolerance))


def _rule_names(rules: Iterable[str] | None) -> list[str]:
    if rules is None:
        return list(RULES)
    given = [rules] if isinstance(rules, str) else rules
    names = [str(name).strip().lower().replace("-", "_") for name in given]
    for name in names:
        if name not in RULES:
            raise ValueError(
                f"{name!r} is not a rule.{suggestion(name, RULES)} The rules are "
                f"{', '.join(RULES)}."
            )
    return [name for name in RULES if name in names or name in _ALWAYS]
