"""The report's file format. A release must read every version up to its own."""

from collections.abc import Mapping
from typing import Any

from gymvec_compat.evaluation._episode import Episode
from gymvec_compat.evaluation._json import encode

FORMAT = "gymvec-compat evaluation report"
FORMAT_VERSION = 1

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


def to_text(head: Mapping[str, Any], lists: Mapping[str, list[Any]]) -> str:
    """A JSON object with one line for each item of ``lists``, so that files diff well."""
    head = {"format": FORMAT, "format_version": FORMAT_VERSION, **head}
    entries = [f"{encode(key)}: {encode(value)}" for key, value in head.items()]
    for key, items in lists.items():
        lines = ",".join(f"\n    {encode(item)}" for item in items)
        entries.append(f"{encode(key)}: [{lines}\n  ]")
    return "{\n  " + ",\n  ".join(entries) + "\n}\n"


def episode_entry(episode: Episode) -> dict[str, Any]:
    return {name: getattr(episode, name) for name in _EPISODE_FIELDS}


def read_fields(document: Any) -> dict[str, Any]:
    """The arguments for a report. What can be worked out from them is not read."""
    if (kind := _checked(document, {"format": (str,)}, "it")["format"]) != FORMAT:
        raise ValueError(f"its format is {kind!r}, not {FORMAT!r}")
    version = _checked(document, {"format_version": (int,)}, "it")["format_version"]
    if version > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version}, which is newer than version {FORMAT_VERSION}, the "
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
