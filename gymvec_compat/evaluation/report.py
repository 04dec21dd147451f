"""The result of an evaluation."""

import io
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from gymvec_compat.core.options import suggestion
from gymvec_compat.core.reset_arguments import parse_single_seed
from gymvec_compat.evaluation import summaries
from gymvec_compat.evaluation.display import Row, as_tables, as_text, printable
from gymvec_compat.evaluation.figure import as_figure, image_format
from gymvec_compat.evaluation.files import check_writable, write_whole
from gymvec_compat.evaluation.report_format import encode, read_fields, to_text
from gymvec_compat.evaluation.summaries import MEASURES, Episode, Estimate, Sample, Summary

#: The episodes of each scenario and policy. Under the scenario ``None`` are those of all.
_Cells: TypeAlias = dict[tuple[str | None, str], list[Episode]]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report:
    """Finished episodes, ordered by policy, scenario and replica. ``print`` shows a table.

    Example:
        >>> import gymvec_compat
        >>> envs = gymvec_compat.make_vec("GymvecCompat/Cartpole-v0", num_envs=2)
        >>> policies = {"left": lambda obs: [[-1.0]] * 2, "right": lambda obs: [[1.0]] * 2}
        >>> report = gymvec_compat.evaluate(envs, policies, episodes=4, max_steps=2)
        >>> report.difference("left", "right", measure="length")
        Estimate(mean=0.0, low=0.0, high=0.0, count=4)
    """

    policies: tuple[str, ...]
    scenarios: tuple[str, ...]
    replicas: int
    max_steps: int | None = None
    #: The exception that ended the evaluation early, as text.
    stopped_by: str | None = None
    #: For each group of runs, its policies with the seeds that they were trained with.
    groups: dict[str, dict[str, int | None]] = field(default_factory=dict)
    #: The task, settings, seed and versions that it came from. ``==`` ignores this.
    provenance: dict[str, Any] = field(default_factory=dict)
    episodes: list[Episode]

    def __post_init__(self) -> None:
        names = {"policies and groups": (*self.policies, *self.groups), "scenarios": self.scenarios}
        for kind, own in names.items():
            if not all(isinstance(each, str) for each in own) or len(set(own)) < len(own):
                raise ValueError(f"The {kind} need distinct names, but have {list(own)}")
        groups = {name: _seeds_of(name, runs) for name, runs in dict(self.groups).items()}
        for policy, count in Counter(each for runs in groups.values() for each in runs).items():
            _check_name("policy", policy, self.policies)
            if count > 1:
                raise ValueError(f"The policy {policy!r} is in {count} groups. Put it in one")
        object.__setattr__(self, "groups", groups)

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
        """The means over one scenario, or over all. Name a policy or a group if there are several.

        A policy's intervals are over its episodes, and a group's over its runs.
        """
        name = self.policies[0] if policy is None and len(self.policies) == 1 else policy
        self._check_question([name], scenario)
        sample = self._sample(self._cells(), name, scenario, name in self.groups)
        return summaries.summarize(sample, confidence)

    def interquartile_mean(
        self,
        group: str,
        scenario: str | None = None,
        *,
        measure: str = "total_reward",
        confidence: float = 0.95,
    ) -> Estimate:
        """The mean of a group's runs, without the best and the worst quarter of them."""
        _check_name("group", group, self.groups)
        self._check_question([group], scenario, measure)
        runs = self._sample(self._cells(), group, scenario, as_runs=True)
        return summaries.interquartile_mean_of(summaries.values_of(runs, measure), confidence)

    def difference(
        self,
        policy: str,
        baseline: str,
        scenario: str | None = None,
        *,
        measure: str = "total_reward",
        confidence: float = 0.95,
    ) -> Estimate:
        """The mean of ``policy`` less ``baseline``, each of which is a policy or a group.

        Policies are paired by scenario and replica, and groups by seed if they have the same.
        ``measure`` is ``"total_reward"``, ``"length"`` or ``"success"``.
        """
        self._check_question([policy, baseline], scenario, measure)
        cells, as_runs = self._cells(), policy in self.groups or baseline in self.groups
        ones, others = (self._sample(cells, each, scenario, as_runs) for each in (policy, baseline))
        return summaries.difference_of(ones, others, measure, confidence)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A matplotlib ``Figure`` of the groups, or else the policies. ``path`` saves it too."""
        target = None if path is None else check_writable(path)
        rows = self._rows(of_groups=bool(self.groups))
        figure = as_figure(rows, self.provenance.get("task"), self._warnings())
        if target is not None:
            image = io.BytesIO()
            figure.savefig(image, format=image_format(target), dpi=130)
            write_whole(target, image.getvalue())
        return figure

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write strict JSON. A file that is there already is replaced whole or not at all."""
        head: dict[str, Any] = {"complete": self.complete} | vars(self)
        tables = {
            "group_summaries": [_as_saved(row, "group") for row in self._rows(of_groups=True)],
            "summaries": [_as_saved(row, "policy") for row in self._rows(of_groups=False)],
            "episodes": [_fields_of(each) for each in head.pop("episodes")],
        }
        write_whole(check_writable(path), to_text(head, tables).encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Report":
        """Read what :meth:`save` wrote, in this release or an earlier one."""
        data = Path(path).expanduser().read_bytes()
        try:
            return cls(**read_fields(data, Report.__annotations__))
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise ValueError(f"Cannot read {path} as an evaluation report: {error}.") from error

    def __eq__(self, other: object) -> bool:
        """Equal as saved, so a NaN equals a NaN."""
        return self._results() == other._results() if isinstance(other, Report) else NotImplemented

    def __repr__(self) -> str:
        return f"<Report of {len(self.episodes)} of {self.planned} episodes>"

    def __str__(self) -> str:
        return as_text(self)

    def __rich_console__(self, console: Any, options: Any) -> Iterator[Any]:
        for rows in filter(None, (self._rows(of_groups=False), self._rows(of_groups=True))):
            yield from as_tables(rows, options.max_width)
        for warning in self._warnings():
            yield console.render_str(warning, style="bold yellow", markup=False, emoji=False)

    def _results(self) -> str:
        episodes = [_fields_of(each) for each in self.episodes]
        return encode(vars(self) | {"provenance": None, "episodes": episodes})

    def _check_question(self, names: list[Any], scenario: Any, measure: str = "length") -> None:
        for name in names:
            _check_name("policy", name, (*self.policies, *self.groups))
        if scenario is not None:
            _check_name("scenario", scenario, self.scenarios)
        has_success = any(each.success is not None for each in self.episodes)
        _check_name("measure", measure, MEASURES[: 2 + has_success])

    def _cells(self) -> _Cells:
        cells: _Cells = defaultdict(list)
        for each in self.episodes:
            cells[each.scenario, each.policy].append(each)
            cells[None, each.policy].append(each)
        return cells

    def _sample(self, cells: _Cells, name: Any, scenario: str | None, as_runs: bool) -> Sample:
        if not as_runs:
            return cells[scenario, name]
        seeds = self.groups.get(name, {name: None})
        found = [(seed, cells[scenario, policy]) for policy, seed in seeds.items()]
        return [summaries.run_of(seed, episodes) for seed, episodes in found if episodes]

    def _rows(self, of_groups: bool) -> list[Row]:
        """A policy that is in no group comes after the groups, and among them is one run."""
        if of_groups and not self.groups:
            return []
        cells, rows = self._cells(), []
        group_of = {policy: name for name, runs in self.groups.items() for policy in runs}
        loners = [each for each in self.policies if each not in group_of]
        names = [*(self.groups if of_groups else group_of), *loners]
        for scenario in [*self.scenarios, *[None] * (len(self.scenarios) > 1)]:
            samples = {name: self._sample(cells, name, scenario, of_groups) for name in names}
            for name, sample in samples.items():
                summary, first = summaries.summarize(sample, 0.95), samples[names[0]]
                rows.append(row := Row(scenario, name, sample, summary, group_of.get(name)))
                if of_groups:
                    returns = summaries.values_of(sample, "total_reward")
                    row.iqm = summaries.interquartile_mean_of(returns, 0.95)
                if name != names[0] and (of_groups or not self.groups):
                    row.difference = summaries.difference_of(sample, first, "total_reward", 0.95)
                    row.is_paired = summaries.are_paired(sample, first)
        return rows

    def _warnings(self) -> list[str]:
        if self.complete:
            return []
        shortfall = (
            f"Incomplete: {len(self.episodes)} of {self.planned} episodes finished, so the means "
            "lean towards short ones."
        )
        cause = [f"Stopped by {printable(self.stopped_by)}"] if self.stopped_by else []
        return [shortfall, *cause]


def _seeds_of(group: str, runs: Any) -> dict[str, int | None]:
    seeds = dict.fromkeys(runs) if isinstance(runs, list | tuple) else runs
    if not (seeds and isinstance(seeds, Mapping)):
        raise ValueError(f"The group {group!r} is {runs!r}, not {{policy: seed}} or [policy]")
    return {policy: parse_single_seed(seed) for policy, seed in seeds.items()}


def _fields_of(episode: Episode) -> dict[str, Any]:
    return {name: getattr(episode, name) for name in Episode.__annotations__}


def _as_saved(row: Row, kind: str) -> dict[str, Any]:
    saved = {kind: row.name, "scenario": row.scenario} | asdict(row.summary)
    if row.iqm is not None:
        saved["interquartile_mean"] = asdict(row.iqm)
    if row.difference is not None:
        saved["difference_from_first"] = asdict(row.difference) | {"paired": row.is_paired}
    return saved


def _check_name(kind: str, name: str | None, known: Collection[str]) -> None:
    if name not in known:
        raise ValueError(
            f"{kind}={name!r} is not in this report.{suggestion(name, known)} Pass one of "
            f"{list(known)}."
        )
