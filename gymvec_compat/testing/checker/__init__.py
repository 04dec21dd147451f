"""``check_vector_env``: the list of rules, and the order in which they are tried.

A rule is a function of a :class:`Subject`. It returns what it compared, or raises ``Violation``,
``NotExercised`` or ``Approximate``. The checker shares no code with the adapters' hooks and
snapshots, so that a fault in those cannot hide from it.
"""

import math
import numbers
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from gymvec_compat.core.options import parse_count, suggestion
from gymvec_compat.core.reset_arguments import parse_single_seed
from gymvec_compat.errors import ApproximationWarning
from gymvec_compat.testing.checker import episodes, oracle, resets
from gymvec_compat.testing.checker.generators import restoring_generators
from gymvec_compat.testing.checker.physics import PinnedPhysics
from gymvec_compat.testing.checker.subject import Subject
from gymvec_compat.testing.checker.verdicts import Approximate, NotExercised, Violation
from gymvec_compat.testing.report import CheckFailed, CheckReport, RuleResult, Status

_Rule = Callable[[Subject], str]
_SAME, _NEXT, _DISABLED = AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED
_ALL = (_SAME, _NEXT, _DISABLED)
_MAX_SEED = 2**31


def _ownership(subject: Subject) -> str:
    with subject.run(None) as run:
        run.overwrites_outputs = True
        run.start()
        run.play(subject.steps_past_first_ending(8))
    what = "Writing to the arrays of earlier calls changed this one"
    subject.require_equal_runs(what, subject.steps, run.steps)
    return "No call changed earlier outputs or the actions, and writing to them harmed nothing"


#: Each rule and its modes. ``ownership`` is last, as it could damage what all copies share.
RULES: dict[str, tuple[_Rule, tuple[AutoresetMode, ...]]] = {
    "spaces": (lambda _: "The batched spaces match the single ones", _ALL),
    "mode": (lambda _: "The metadata holds an AutoresetMode", _ALL),
    "calls": (lambda _: "reset(), step() and close() ran and returned their values", _ALL),
    "observations": (lambda _: "Every observation is in its space", _ALL),
    "rewards_and_flags": (lambda _: "Real rewards and boolean flags, one for each row", _ALL),
    "final_masks": (episodes.final_masks, (_SAME,)),
    "final_obs": (episodes.final_obs, _ALL),
    "first_obs": (episodes.first_obs, (_SAME, _NEXT)),
    "reset_step": (episodes.reset_step, (_NEXT,)),
    "filler_action": (episodes.filler_action, (_NEXT,)),
    "no_autoreset": (episodes.no_autoreset, (_DISABLED,)),
    "masked_reset": (resets.masked_reset, _ALL),
    "pending_reset": (resets.pending_reset, (_NEXT,)),
    "isolation": (resets.isolation, _ALL),
    "seeding": (resets.seeding, _ALL),
    "oracle": (oracle.oracle, _ALL),
    "same_as_bare": (oracle.same_as_bare, _ALL),
    "ownership": (_ownership, _ALL),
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
            about fifteen times, and each env is closed before the next is built.
        seed: Chooses the seeds, draws and actions of the runs.
        steps: The length of the first run. By default a few episodes, and at most 2100 steps.
        tolerance: How far two floats may differ, relative to 1 plus their size. Raise it for
            physics that does not repeat.
        rules: The rules to try, by name. By default, all that apply to the mode.

    Returns:
        Each rule as passed, not exercised or approximate.

    Raises:
        CheckFailed: An ``AssertionError`` that lists the broken rules and holds the report.

    Example:
        >>> import gymvec_compat
        >>> from gymvec_compat.testing import SameStepCounterEnv, check_vector_env
        >>> make_env = lambda: gymvec_compat.wrap(SameStepCounterEnv())
        >>> report = check_vector_env(make_env, steps=5, rules=["oracle"])
        >>> report["oracle"].detail
        'Exact in the endings replayed (0 terminated, 3 truncated)'
    """
    seed, wanted = _check_arguments(make_env, seed, tolerance), _rule_names(rules)
    steps = None if steps is None else parse_count("steps", steps)
    with restoring_generators(), warnings.catch_warnings(), np.errstate(invalid="ignore"):
        warnings.simplefilter("ignore", ApproximationWarning)  # The report names them.
        subject = Subject(make_env, seed, steps, float(tolerance))
        if subject.needs_pinned_physics():
            subject = Subject(make_env, seed, steps, float(tolerance), PinnedPhysics())
        results = {rule: _try(subject, rule) for rule in wanted if subject.mode in RULES[rule][1]}
    for rule in results.keys() & subject.violations.keys():
        results[rule] = RuleResult(rule, Status.FAILED, *subject.violations[rule].args)
    used = tuple(sorted(subject.approximations))
    report = CheckReport(
        subject.name, subject.mode.value, subject.num_envs, (*results.values(),), used
    )
    if report.failures:
        raise CheckFailed(report)
    return report


def _try(subject: Subject, rule: str) -> RuleResult:
    try:
        if subject.stop and rule not in ("spaces", "mode"):
            raise subject.stop
        return RuleResult(rule, Status.PASSED, RULES[rule][0](subject))
    except Violation as violation:
        return RuleResult(rule, Status.FAILED, *violation.args)
    except NotExercised as reason:
        return RuleResult(rule, Status.NOT_EXERCISED, str(reason))
    except Approximate as reason:
        return RuleResult(rule, Status.APPROXIMATE, str(reason))


def _check_arguments(make_env: Any, seed: Any, tolerance: Any) -> int:
    """Returns the seed as an integer."""
    if not callable(make_env):
        raise TypeError(
            f"make_env={make_env!r} is not callable. Pass a function that builds a new env: "
            "check_vector_env(lambda: gym.make_vec(...))."
        )
    parsed = parse_single_seed(seed)
    if parsed is None or parsed >= _MAX_SEED:
        raise ValueError(f"seed={seed} cannot be used. Pass an integer from 0 to 2**31 - 1.")
    if not isinstance(tolerance, numbers.Real) or not 0 <= float(tolerance) < math.inf:
        raise ValueError(f"tolerance={tolerance!r} cannot be used. Pass a number, 0 or more.")
    return parsed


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
