"""What the checker found."""

import enum
from dataclasses import asdict, dataclass
from typing import Any

FORMAT_VERSION = 1


class Status(str, enum.Enum):
    """How a rule came out. Each member equals its text.

    Example:
        >>> Status.NOT_EXERCISED == "not exercised"
        True
    """

    PASSED = "passed"
    FAILED = "failed"
    #: The runs gave the rule nothing to judge. This is not a pass.
    NOT_EXERCISED = "not exercised"
    #: The rule holds only up to an approximation that ``approximate=`` allows.
    APPROXIMATE = "approximate"


@dataclass(frozen=True)
class RuleResult:
    """What the checker saw of one rule.

    Example:
        >>> RuleResult("reset_step", Status.FAILED, "reward", 5, 0, "0.0", "1.0").describe()
        'reward (step 5, row 0, expected 0.0, got 1.0)'
    """

    rule: str
    status: Status
    #: What went wrong, what was compared, or why nothing could be.
    detail: str
    #: Where a failure first showed: after how many steps, and in which row.
    step: int | None = None
    row: int | None = None
    expected: str | None = None
    got: str | None = None

    def describe(self) -> str:
        """The detail, with the place and the values of a failure."""
        facts = {"step": self.step, "row": self.row, "expected": self.expected, "got": self.got}
        known = ", ".join(f"{name} {fact}" for name, fact in facts.items() if fact is not None)
        return f"{self.detail} ({known})" if known else self.detail


@dataclass(frozen=True)
class CheckReport:
    """One result for each rule that applies to the env's mode. ``report[rule]`` finds one.

    Example:
        >>> from gymvec_compat import testing, wrap
        >>> make_env = lambda: wrap(testing.SameStepCounterEnv())
        >>> report = testing.check_vector_env(make_env, steps=2, rules=[])
        >>> report.autoreset_mode, report["spaces"].status.value, report.failures
        ('SameStep', 'passed', ())
    """

    env: str
    autoreset_mode: str
    num_envs: int
    results: tuple[RuleResult, ...]
    #: The names of the allowed approximations that the env used.
    approximations: tuple[str, ...] = ()

    @property
    def failures(self) -> tuple[RuleResult, ...]:
        return tuple(result for result in self.results if result.status is Status.FAILED)

    def __getitem__(self, rule: str) -> RuleResult:
        for result in self.results:
            if result.rule == rule:
                return result
        raise KeyError(f"No rule {rule!r} here. Use one of {[r.rule for r in self.results]}.")

    def to_dict(self) -> dict[str, Any]:
        """Plain data, fit for strict JSON."""
        return {
            "format_version": FORMAT_VERSION,
            "env": self.env,
            "autoreset_mode": self.autoreset_mode,
            "num_envs": self.num_envs,
            "approximations": list(self.approximations),
            "results": [asdict(each) | {"status": each.status.value} for each in self.results],
        }

    def __str__(self) -> str:
        lines = [f"{self.env}, {self.autoreset_mode}, {self.num_envs} rows"]
        lines += [f"  {r.rule}: {r.status.value}. {r.describe()}" for r in self.results]
        if self.approximations:
            lines.append(f"  Approximations in use: {', '.join(self.approximations)}")
        return "\n".join(lines)


class CheckFailed(AssertionError):
    """Lists the broken rules. ``report`` has the others too.

    Example:
        >>> from gymvec_compat.testing import SameStepCounterEnv, check_vector_env
        >>> try:
        ...     check_vector_env(SameStepCounterEnv, steps=2, rules=["ownership"])
        ... except CheckFailed as error:
        ...     print([failure.rule for failure in error.report.failures])
        ['ownership']
    """

    def __init__(self, report: CheckReport) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        report = self.report
        lines = [f"  {failure.rule}: {failure.describe()}" for failure in report.failures]
        return "\n".join([f"{report.env} ({report.autoreset_mode}) breaks these rules:", *lines])
