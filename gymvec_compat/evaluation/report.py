"""The result of an evaluation, and its file. A release must read every version up to its own."""

import io
import itertools
import json
import math
import os
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gymvec_compat.core.options import suggestion
from gymvec_compat.evaluation.display import as_figure, as_table, as_text, image_format
from gymvec_compat.evaluation.summaries import Episode, Estimate, Group, Summary, mean_of, summarize

_FORMAT = "gymvec-compat evaluation report"
_FORMAT_VERSION = 1
#: Strict JSON has no NaN or infinities, so they are spelled ``{"$float": "nan"}``.
_TAG = "$float"

_NONE = type(None)
_REPORT_FIELDS: dict[str, tuple[type, ...]] = {
    "policies": (list,),
    "scenarios": (list,),
    "replicas": (int,),
    "max_steps": (int, _NONE),
    "stopped_by": (str, _NONE),
    "episodes": (list,),
}
_EPISODE_FIELDS: dict[str, tuple[type, ...]] = {
    "policy": (str,),
    "scenario": (str,),
    "replica": (int,),
    "seed": (int, _NONE),
    "total_reward": (float, int),
    "length": (int,),
    "terminated": (bool,),
    "truncated": (bool,),
    "success": (bool, _NONE),
    "info": (dict,),
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report:
    """Finished episodes, ordered by policy, scenario and replica. ``print`` shows a table.

    Example:
        >>> import gymnasium as gym, gymvec_compat.auto, tempfile
        >>> envs = gym.make_vec("GymvecCompat/Cartpole-v0", num_envs=2)
        >>> policies = {"left": lambda obs: [[-1.0]] * 2, "right": lambda obs: [[1.0]] * 2}
        >>> report = gymvec_compat.evaluate(envs, policies, episodes=4, max_steps=2)
        >>> report.summary(policy="left").length.mean
        2.0
        >>> report.difference("left", "right", measure="length")
        Estimate(mean=0.0, low=0.0, high=0.0, count=4)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     report.save(f"{folder}/report.json")
        ...     Report.load(f"{folder}/report.json") == report
        True
    """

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
        target = None if path is None else check_writable(path)
        figure = as_figure(self._groups(), self._shortfall())
        if target is not None:
            image = io.BytesIO()
            figure.savefig(image, format=image_format(target), dpi=130)
            _replace(target, image.getvalue())
        return figure

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write strict JSON. A file that is there already is replaced whole or not at all."""
        _replace(check_writable(path), self._text().encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Report":
        """Read what :meth:`save` wrote, in this release or an earlier one."""
        data = Path(path).expanduser().read_bytes()
        try:
            return cls(**_read_fields(data))
        except (ValueError, OverflowError, RecursionError) as error:
            raise ValueError(f"Cannot read {path} as an evaluation report: {error}.") from error

    def __eq__(self, other: object) -> bool:
        """Equal as saved, so a NaN equals a NaN."""
        return self._text() == other._text() if isinstance(other, Report) else NotImplemented

    def __repr__(self) -> str:
        return f"<Report of {len(self.episodes)} of {self.planned} episodes>"

    def __str__(self) -> str:
        return as_text(self.__rich__())

    def __rich__(self) -> Any:
        return as_table(self._groups(), self._shortfall(), self.stopped_by)

    def _select(self, policy: str | None, scenario: str | None) -> list[Episode]:
        if policy is None and len(self.policies) == 1:
            policy = self.policies[0]
        _check_name("policy", policy, self.policies)
        if scenario is not None:
            _check_name("scenario", scenario, self.scenarios)
        return [e for e in self.episodes if e.policy == policy and scenario in (None, e.scenario)]

    def _groups(self) -> list[Group]:
        """Each scenario's episodes by policy, then, under ``None``, those of all scenarios."""
        names: list[str | None] = [*self.scenarios, *[None] * (len(self.scenarios) > 1)]
        groups: dict[Any, list[Episode]] = {(s, p): [] for s in names for p in self.policies}
        for each in self.episodes:
            groups[each.scenario, each.policy].append(each)
            groups.get((None, each.policy), []).append(each)
        return [
            Group(scenario, policy, episodes, summarize(episodes, 0.95))
            for (scenario, policy), episodes in groups.items()
        ]

    def _shortfall(self) -> str | None:
        if self.complete:
            return None
        return (
            f"Incomplete: {len(self.episodes)} of {self.planned} episodes finished, so the means "
            "lean towards short ones."
        )

    def _text(self) -> str:
        """A JSON object with one line for each summary and episode, so that files diff well."""
        head = {"format": _FORMAT, "format_version": _FORMAT_VERSION}
        names = ("complete", "stopped_by", "policies", "scenarios", "replicas", "max_steps")
        head |= {name: getattr(self, name) for name in names}
        entries = [f'"{key}": {_encode(value)}' for key, value in head.items()]
        summaries = [
            {"policy": group.policy, "scenario": group.scenario} | asdict(group.summary)
            for group in self._groups()
        ]
        episodes = [{name: getattr(e, name) for name in _EPISODE_FIELDS} for e in self.episodes]
        for key, items in (("summaries", summaries), ("episodes", episodes)):
            lines = ",".join(f"\n    {_encode(item)}" for item in items)
            entries.append(f'"{key}": [{lines}\n  ]')
        return "{\n  " + ",\n  ".join(entries) + "\n}\n"


def _check_name(kind: str, name: str | None, known: tuple[str, ...]) -> None:
    if name not in known:
        raise ValueError(
            f"{kind}={name!r} is not in this report.{suggestion(name, known)} Pass one of "
            f"{list(known)}."
        )


def check_writable(path: str | os.PathLike[str]) -> Path:
    """The file that ``path`` names, once it is known that it can be written."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{path!r} is not a path. Pass one such as 'report.json'.")
    target = Path(path).expanduser().resolve()
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise IsADirectoryError(f"{os.fspath(path)!r} is a folder. Name a file in it.")
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {target}: there is no folder {target.parent}. Make it, or choose "
            "another path."
        )
    with _draft_of(target) as probe:
        if target.exists():
            if not target.is_file():
                raise OSError(0, "it is not a plain file")
            target.open("ab").close()
        probe.write_bytes(b"\0")  # A full disk still has room for an empty file.
    return target


def place_for(report: Report, path: str | os.PathLike[str]) -> Path:
    """``path``, or a free name beside it where an incomplete report would replace a file."""
    path = Path(path).expanduser()
    if report.complete or not (path.is_file() and path.stat().st_size):
        return path
    names = (path.with_suffix(f".incomplete-{n}{path.suffix}") for n in itertools.count(1))
    free = next(name for name in names if not name.exists())
    print(f"{path} is kept. The incomplete report goes to {free}.", file=sys.stderr)
    return free


def _replace(target: Path, content: bytes) -> None:
    """Whole or not at all."""
    with _draft_of(target) as draft:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


@contextmanager
def _draft_of(target: Path) -> Iterator[Path]:
    """A name beside ``target`` that leaves no file behind. An error names ``target``."""
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield draft
    except OSError as error:
        message = f"Cannot write {target}: {error.strerror or error}. Choose another path."
        raise type(error)(message) from error
    finally:
        if os.path.exists(draft):
            draft.unlink()


def plain(value: Any) -> Any:
    """``value`` in the types that JSON has. What has no such form becomes its text."""
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        value = float(value) if isinstance(value, np.floating) else value.tolist()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return int(value) if isinstance(value, int) else str(value)


def _encode(value: Any) -> str:
    return json.dumps(_tagged(plain(value)), allow_nan=False)


def _tagged(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return {_TAG: repr(value)}
    if isinstance(value, dict):
        # A second dollar sign keeps the user's own keys apart from the tag.
        return {"$" * key.startswith("$") + key: _tagged(each) for key, each in value.items()}
    return [_tagged(each) for each in value] if isinstance(value, list) else value


def _untagged(pairs: list[tuple[str, Any]]) -> Any:
    if len(pairs) == 1 and pairs[0][0] == _TAG:
        if pairs[0][1] not in ("nan", "inf", "-inf"):
            raise ValueError(f"{_TAG} is {pairs[0][1]!r}, not 'nan', 'inf' or '-inf'")
        return float(pairs[0][1])
    entries = {key[key.startswith("$$") :]: value for key, value in pairs}
    if len(entries) < len(pairs):
        raise ValueError(f"an object repeats one of its keys, {[key for key, _ in pairs]}")
    return entries


def _read_fields(data: bytes) -> dict[str, Any]:
    """The arguments for a report. What can be worked out from them is not read."""
    try:
        document = json.loads(data, object_pairs_hook=_untagged)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"it is not JSON ({error})") from error
    if (kind := _checked(document, {"format": (str,)}, "it")["format"]) != _FORMAT:
        raise ValueError(f"its format is {kind!r}, not {_FORMAT!r}")
    version = _checked(document, {"format_version": (int,)}, "it")["format_version"]
    if version > _FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version}, which is newer than version {_FORMAT_VERSION}, the "
            "last that this release reads. Upgrade gymvec-compat"
        )
    if version < 1:
        raise ValueError(f"it has format version {version}, but versions start at 1")
    fields = _checked(document, _REPORT_FIELDS, "it")
    for name in ("policies", "scenarios"):
        names = fields[name] = tuple(fields[name])
        if not all(isinstance(each, str) for each in names) or len(set(names)) < len(names):
            raise ValueError(f"its {name} are {list(names)}, not a list of distinct names")
    episodes = []
    for index, entry in enumerate(fields["episodes"]):
        values = _checked(entry, _EPISODE_FIELDS, f"episodes[{index}]")
        values["total_reward"] = float(values["total_reward"])
        episodes.append(Episode(**values))
    return fields | {"episodes": episodes}


def _checked(entry: Any, fields: Mapping[str, tuple[type, ...]], where: str) -> dict[str, Any]:
    values = {}
    for name, types in fields.items():
        if not isinstance(entry, dict) or name not in entry:
            raise ValueError(f"{where} lacks the entry {name!r}")
        value = entry[name]
        if type(value) is float and float not in types and value.is_integer():
            value = int(value)
        if type(value) not in types:
            expected = " or ".join("null" if each is _NONE else each.__name__ for each in types)
            raise ValueError(f"{where} has {name}={entry[name]!r}, where {expected} is expected")
        values[name] = value
    return values
