"""The result of an evaluation."""

import dataclasses
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gymvec_compat.core.options import suggestion
from gymvec_compat.evaluation._episode import Episode
from gymvec_compat.evaluation._files import check_writable, write_whole
from gymvec_compat.evaluation._format import episode_entry, read_fields, to_text
from gymvec_compat.evaluation._json import decode
from gymvec_compat.evaluation._statistics import Estimate, Summary, mean_of, summarize


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report:
    """Finished episodes, ordered by policy, scenario and replica. ``print`` shows a table."""

    episodes: list[Episode]
    policies: tuple[str, ...]
    scenarios: tuple[str, ...]
    replicas: int
    max_steps: int | None = None
    #: The exception that ended the evaluation early, as text.
    stopped_by: str | None = None

    def __post_init__(self) -> None:
        policies = {name: index for index, name in enumerate(self.policies)}
        scenarios = {name: index for index, name in enumerate(self.scenarios)}
        places = {}
        for each in self.episodes:
            place = policies.get(each.policy, -1), scenarios.get(each.scenario, -1), each.replica
            if min(place) < 0 or each.replica >= self.replicas or place in places:
                raise ValueError(
                    f"replica {each.replica} of the scenario {each.scenario!r} under the policy "
                    f"{each.policy!r} is listed twice, or is not among those planned"
                )
            places[place] = each
        object.__setattr__(self, "episodes", [places[place] for place in sorted(places)])

    @property
    def planned(self) -> int:
        """How many episodes were asked for."""
        return len(self.policies) * len(self.scenarios) * self.replicas

    @property
    def complete(self) -> bool:
        """Whether all of them finished. If not, the means lean towards short episodes."""
        return len(self.episodes) == self.planned

    def summary(
        self, scenario: str | None = None, *, policy: str | None = None, confidence: float = 0.95
    ) -> Summary:
        """The means over one scenario, or over all. Name a policy if there are several."""
        return summarize(self._select(policy, scenario), confidence)

    def difference(
        self,
        policy: str,
        baseline: str,
        scenario: str | None = None,
        *,
        measure: str = "total_reward",
        confidence: float = 0.95,
    ) -> Estimate:
        """The mean of ``policy`` less ``baseline``, paired by scenario and replica.

        ``measure`` is ``"total_reward"``, ``"length"`` or ``"success"``.
        """
        has_success = any(each.success is not None for each in self.episodes)
        _check_name("measure", measure, ("total_reward", "length", "success")[: 2 + has_success])
        ones, others = (
            {(e.scenario, e.replica): getattr(e, measure) for e in self._select(name, scenario)}
            for name in (policy, baseline)
        )
        return mean_of([ones[key] - others[key] for key in ones if key in others], confidence)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A matplotlib ``Figure`` of the episodes and their means, saved to ``path`` if given."""
        from gymvec_compat.evaluation._plot import draw, image_format

        target = None if path is None else check_writable(path)
        figure = draw(self)
        if target is not None:
            figure.savefig(target, format=image_format(target), dpi=130)
        return figure

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write strict JSON. A file that is there already is replaced whole or not at all."""
        write_whole(path, self._text())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Report":
        """Read what :meth:`save` wrote, in this release or an earlier one."""
        data = Path(path).expanduser().read_bytes()
        try:
            return cls(**read_fields(decode(data)))
        except (ValueError, OverflowError, RecursionError) as error:
            raise ValueError(f"Cannot read {path} as an evaluation report: {error}.") from error

    def __eq__(self, other: object) -> bool:
        """Equal as saved, so a NaN equals a NaN."""
        return self._text() == other._text() if isinstance(other, Report) else NotImplemented

    def __repr__(self) -> str:
        return f"<Report of {len(self.episodes)} of {self.planned} episodes>"

    def __str__(self) -> str:
        from gymvec_compat.evaluation._table import as_text

        return as_text(self)

    def __rich__(self) -> Any:
        from gymvec_compat.evaluation._table import as_table

        return as_table(self)

    def _select(self, policy: str | None, scenario: str | None) -> list[Episode]:
        if policy is None and len(self.policies) == 1:
            policy = self.policies[0]
        _check_name("policy", policy, self.policies)
        if scenario is not None:
            _check_name("scenario", scenario, self.scenarios)
        return [e for e in self.episodes if e.policy == policy and scenario in (None, e.scenario)]

    def _groups(self) -> Iterator[tuple[str | None, str, list[Episode]]]:
        """Each scenario's episodes by policy, then, under ``None``, those of all scenarios."""
        names: list[str | None] = [*self.scenarios, *[None] * (len(self.scenarios) > 1)]
        groups: dict[Any, list[Episode]] = {(s, p): [] for s in names for p in self.policies}
        for each in self.episodes:
            groups[each.scenario, each.policy].append(each)
            groups.get((None, each.policy), []).append(each)
        return ((scenario, policy, group) for (scenario, policy), group in groups.items())

    def _shortfall(self) -> str:
        return (
            f"Incomplete: {len(self.episodes)} of {self.planned} episodes finished, so the means "
            "lean towards short ones."
        )

    def _text(self) -> str:
        names = ("complete", "stopped_by", "policies", "scenarios", "replicas", "max_steps")
        summaries = [
            {"policy": policy, "scenario": scenario} | dataclasses.asdict(summarize(group, 0.95))
            for scenario, policy, group in self._groups()
        ]
        lists = {"summaries": summaries, "episodes": list(map(episode_entry, self.episodes))}
        return to_text({name: getattr(self, name) for name in names}, lists)


def _check_name(kind: str, name: str | None, known: tuple[str, ...]) -> None:
    if name not in known:
        raise ValueError(
            f"{kind}={name!r} is not in this report.{suggestion(name, known)} Pass one of "
            f"{list(known)}."
        )
