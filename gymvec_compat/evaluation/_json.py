"""Strict JSON, in which NaN and the infinities are spelled ``{"$float": "nan"}``."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

_TAG = "$float"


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


def decode(data: bytes) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_untagged)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"it is not JSON ({error})") from error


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
