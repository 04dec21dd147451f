"""A report as strict JSON. A release must read every version up to its own."""

import json
import math
from collections.abc import Mapping
from types import UnionType
from typing import Any, get_args, get_origin

import numpy as np
import torch

from gymvec_compat.evaluation.summaries import Episode

_FORMAT = "gymvec-compat evaluation report"
_VERSION = 2
#: Strict JSON has no NaN or infinities, so they are spelled ``{"$float": "nan"}``.
_TAG = "$float"


def to_text(head: dict[str, Any], tables: dict[str, list[Any]]) -> str:
    """A JSON object with one line for each item of ``tables``, so that files diff well."""
    head = {"format": _FORMAT, "format_version": _VERSION} | head
    entries = [f'"{key}": {encode(value)}' for key, value in head.items()]
    for key, items in tables.items():
        lines = ",".join(f"\n    {encode(item)}" for item in items)
        entries.append(f'"{key}": [{lines}\n  ]')
    return "{\n  " + ",\n  ".join(entries) + "\n}\n"


def read_fields(data: bytes, types: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for a report, which have ``types``. What follows from them is not read."""
    try:
        document = json.loads(data, object_pairs_hook=_untagged)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"it is not JSON ({error})") from error
    if (kind := _entry(document, "format", str)) != _FORMAT:
        raise ValueError(f"its format is {kind!r}, not {_FORMAT!r}")
    version = _entry(document, "format_version", int)
    if version > _VERSION:
        raise ValueError(
            f"it has format version {version}, which is newer than version {_VERSION}, the last "
            "that this release reads. Upgrade gymvec-compat"
        )
    if version < 1:
        raise ValueError(f"it has format version {version}, but versions start at 1")
    if version == 1:
        document |= {"groups": {}, "provenance": {}}
    fields = {name: _entry(document, name, kind) for name, kind in types.items()}
    kinds = Episode.__annotations__.items()
    fields["episodes"] = [
        Episode(**{name: _entry(each, name, kind, f"episodes[{index}]") for name, kind in kinds})
        for index, each in enumerate(fields["episodes"])
    ]
    return fields


def _entry(document: Any, name: str, kind: Any, where: str = "it") -> Any:
    """The entry as the annotation ``kind`` has it. JSON has no tuples, and one type of number."""
    if not isinstance(document, dict) or name not in document:
        raise ValueError(f"{where} lacks the entry {name!r}")
    value = document[name]
    types = get_args(kind) if isinstance(kind, UnionType) else (get_origin(kind) or kind,)
    if type(value) in types:
        return value
    is_whole = type(value) is float and value.is_integer()
    if (type(value), types[0]) in ((list, tuple), (int, float)) or (is_whole and int in types):
        return types[0](value)
    expected = " or ".join(each.__name__ for each in types)
    raise ValueError(f"{where} has {name}={value!r}, where {expected} is expected")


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


def encode(value: Any) -> str:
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
