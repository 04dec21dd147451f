"""How episodes start, and the list of all that an evaluation runs."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from gymvec_compat.core.options import parse_count
from gymvec_compat.core.reset_arguments import parse_reset_options, parse_single_seed

DEFAULT_SCENARIO = "default"


@dataclass(frozen=True)
class Scenario:
    """One way for an episode to start.

    Args:
        name: Its name in the report.
        seed: Replica ``r`` is reset with ``seed + r``, and so starts alike in any row.
        options: Passed to ``reset``.
        setup: ``setup(envs, rows)`` sets the state of the rows with these indices, once they
            are reset. A simulator observes after it. Any other env has observed already, so
            there it returns the rows' new observations, or ``"unchanged"``.
    """

    name: str
    seed: int | None = None
    options: Mapping[str, Any] | None = None
    setup: Callable[[Any, Any], Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise ValueError(f"name={self.name!r} cannot name a scenario. Pass some text.")
        if isinstance(self.options, Mapping) and "reset_mask" in self.options:
            raise ValueError(
                f"The scenario {self.name!r} has the option 'reset_mask', but evaluate() chooses "
                "the rows. Leave it out."
            )
        if not (self.options is None or isinstance(self.options, Mapping)):
            raise TypeError(f"options={self.options!r} is not a dict. Pass reset's options.")
        if not (self.setup is None or callable(self.setup)):
            raise TypeError(f"setup={self.setup!r} is not callable. Pass setup(envs, rows).")
        object.__setattr__(self, "seed", parse_single_seed(self.seed))
        if self.options is not None:
            object.__setattr__(self, "options", parse_reset_options(self.options, 1)[1])


def is_plain(scenario: Scenario) -> bool:
    """Whether an env's own autoreset starts ``scenario``."""
    return scenario.seed is None and not scenario.options and scenario.setup is None


@dataclass(frozen=True)
class Plan:
    """Job ``j`` is replica ``j % replicas`` of scenario ``j // replicas``."""

    scenarios: tuple[Scenario, ...]
    replicas: int
    max_steps: int | None

    def __len__(self) -> int:
        return len(self.scenarios) * self.replicas

    def seed_of(self, job: int) -> int | None:
        seed = self.scenarios[job // self.replicas].seed
        return None if seed is None else seed + job % self.replicas


def make_plan(episodes: Any, scenarios: Any, replicas: Any, max_steps: Any) -> Plan:
    limit = None if max_steps is None else parse_count("max_steps", max_steps)
    if scenarios is None:
        if episodes is None:
            raise ValueError("There is nothing to run. Pass episodes=K, or scenarios=[...].")
        if replicas not in (None, 1):
            raise ValueError(f"replicas={replicas!r} repeats scenarios. Pass episodes= alone.")
        return Plan((Scenario(DEFAULT_SCENARIO),), parse_count("episodes", episodes), limit)
    if episodes is not None:
        raise ValueError(
            "Both episodes and scenarios were given. To run each scenario K times, pass "
            "scenarios=[...] and replicas=K."
        )

    is_list = isinstance(scenarios, Iterable) and not isinstance(scenarios, str)
    listed = tuple(scenarios) if is_list else (scenarios,)
    if not listed:
        raise ValueError("scenarios is empty, so there are no episodes. Pass at least one.")
    for each in listed:
        if not isinstance(each, Scenario):
            raise TypeError(f"scenarios holds {each!r}. Pass Scenario(name, seed=...) objects.")
    name, count = Counter(each.name for each in listed).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"{count} scenarios are named {name!r}. Give each its own name, or repeat one with "
            "replicas=K."
        )
    return Plan(listed, parse_count("replicas", 1 if replicas is None else replicas), limit)
