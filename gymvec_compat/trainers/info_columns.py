"""Chosen entries of info as columns that have a value for every row in every step."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from gymnasium import spaces

from gymvec_compat.arrays.info import Info, is_per_row, parse_info_keys
from gymvec_compat.arrays.rows import choose
from gymvec_compat.arrays.spaces import check_array_space
from gymvec_compat.arrays.transfer import as_tensor
from gymvec_compat.core.options import suggestion
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.trainers.common import Source


class InfoColumns:
    """A column is a tensor, or a list for text and other objects. Missing values are blanks.

    Args:
        source: It is reset, and stepped if need be, to see the entries that have no space.
        keys: Names or paths such as ``"metrics/cost"``, or a dict from those to one row's spaces.
    """

    def __init__(self, source: Source, keys: Iterable[str] | Mapping[str, spaces.Space[Any]]):
        names = parse_info_keys(keys)
        self._source = source
        #: What each column holds where no row has the entry.
        self.blanks: dict[str, Any] = {}
        for key, space in keys.items() if isinstance(keys, Mapping) else ():
            if space is not None:
                self.blanks[key] = self._blank_of_space(space)
        self._unknown: list[Any] = [name for name in names if name not in self.blanks]

    def look_at_source(self) -> None:
        envs, info = self._source.envs, {}
        if self._unknown:
            self._learn(envs.reset()[1])
        if self._unknown:
            info = envs.step(envs.action_space.sample())[4]
            self._learn(info)
            self._learn(info.get("final_info", {}))
        for key in self._unknown:
            known = [each for each in map(str, info) if not each.startswith("_")]
            raise UnsupportedError(
                f"info_keys has {key!r}, but a reset and a step gave only {known}."
                f"{suggestion(key, known)} For an entry that comes later, pass its space: "
                f"info_keys={{{key!r}: gymnasium.spaces.Box(...)}}."
            )

    def __call__(self, info: Info) -> dict[str, Any]:
        return {key: self._column(info, key) for key in self.blanks}

    def before_reset(self, info: Info, columns: dict[str, Any]) -> dict[str, Any]:
        """``columns``, with each ended row's values from its last step."""
        ended, last = info["_final_obs"], self(info.get("final_info", {}))
        return {key: _choose(ended, last[key], column) for key, column in columns.items()}

    def _learn(self, info: Info) -> None:
        for key in list(self._unknown):
            value, _ = self._find(info, key)
            if value is not None:
                is_tensor = isinstance(value, torch.Tensor)
                self.blanks[key] = torch.zeros_like(value) if is_tensor else [None] * len(value)
                self._unknown.remove(key)

    def _blank_of_space(self, space: Any) -> Any:
        if isinstance(space, spaces.Text):
            return [None] * self._source.num_envs
        check_array_space(space)
        row = as_tensor(space.sample())
        return row.new_zeros(self._source.num_envs, *row.shape, device=self._source.device)

    def _column(self, info: Info, key: str) -> Any:
        (value, mask), blank = self._find(info, key), self.blanks[key]
        if isinstance(blank, list):
            value = blank if value is None else list(value)
        elif value is None:
            value = blank.clone()
        elif isinstance(value, torch.Tensor) and value.numel() == blank.numel():
            value = value.to(blank).reshape(blank.shape)
        else:
            raise UnsupportedError(
                f"info[{key!r}] is no longer an array of shape {tuple(blank.shape)}. To keep it as "
                f"objects, pass info_keys={{{key!r}: gymnasium.spaces.Text(1)}}."
            )
        return value if mask is None else _choose(mask, value, blank)

    def _find(self, info: Mapping[str, Any], key: str) -> tuple[Any, torch.Tensor | None]:
        head, _, rest = (key, "", "") if key in info else key.partition("/")
        value = info.get(head)
        if rest:
            return self._find(value, rest) if isinstance(value, Mapping) else (None, None)
        if value is not None and not is_per_row(value, self._source.num_envs, or_list=True):
            raise UnsupportedError(
                f"info_keys has {key!r}, which is no array or list with an item for each row. Name "
                f"a part of a dict as '{key}/part', and read the rest from env.last_info."
            )
        return value, info.get(f"_{head}")


def _choose(mask: torch.Tensor, chosen: Any, other: Any) -> Any:
    if isinstance(chosen, list):
        return [a if has else b for has, a, b in zip(mask.tolist(), chosen, other, strict=True)]
    return choose(mask, chosen, other)
