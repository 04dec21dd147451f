"""Success and chosen info values, read from an episode's last step."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.final_obs import read_final_obs
from gymvec_compat.arrays.info import FINAL_KEYS, Info, is_per_row, split_rows
from gymvec_compat.arrays.transfer import as_tensors, like
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.options import suggestion
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.evaluation._batch import Batch, Ids, Mask
from gymvec_compat.evaluation._json import plain

_ABSENT = object()


@dataclass(frozen=True)
class EpisodeEnd:
    """What a ``success`` function gets: whole batches, in the env's array type.

    Only the rows whose episodes end here are read from its result.
    """

    #: The final observation.
    obs: Any
    #: The last step's info, from before any reset.
    info: dict[str, Any]
    total_reward: Any
    length: Any
    terminated: Any
    truncated: Any


class EndingReader:
    def __init__(self, batch: Batch, success: Any, info_keys: Any) -> None:
        if not (success is None or isinstance(success, str) or callable(success)):
            raise TypeError(f"success={success!r} is neither a key of info nor a function.")
        is_list = isinstance(info_keys, Iterable) and not isinstance(info_keys, str)
        self._keys = list(info_keys) if is_list else [info_keys]
        if not all(isinstance(key, str) for key in self._keys):
            raise TypeError(f"info_keys={info_keys!r} is not a list of strings, such as ['cost'].")
        for key in (*self._keys, success):
            if isinstance(key, str) and key.partition("/")[0] == "log":
                raise _not_per_row(key)
        self._batch = batch
        self._success: str | Callable[[EpisodeEnd], Any] | None = success
        self._unseen = set(self._keys)
        self._last_info: Info | None = None

    def __call__(
        self, ids: Ids, cut: Mask, info: Info, columns: tuple[Any, ...]
    ) -> tuple[Mask | None, dict[str, list[Any]]]:
        """Success, and the values of each chosen key, for the rows ``ids``."""
        if self._success is None and not self._keys:
            return None, {}
        successes = np.zeros(len(ids), dtype=bool)
        values: dict[str, list[Any]] = {key: [None] * len(ids) for key in self._keys}
        for is_cut in (False, True):
            places = np.flatnonzero(cut[ids] == is_cut)
            if not len(places):
                continue
            rows = ids[places]
            was_reset = self._batch.mode is AutoresetMode.SAME_STEP and not is_cut
            last_info = self._last_info = last_step_info(self._batch, info, was_reset)
            if isinstance(self._success, str):
                successes[places] = self._success_in(last_info, self._success, rows, is_cut)
            elif self._success is not None:
                obs = final_obs(self._batch, info) if was_reset else self._batch.obs
                end = EpisodeEnd(obs, last_info, *(self._batch.to_env(c.copy()) for c in columns))
                successes[places] = self._verdicts(self._success(end))[rows]
            for key, column in values.items():
                for place, value in zip(places, self._read(last_info, key, rows), strict=True):
                    if value is not _ABSENT:
                        column[place] = plain(value)
                        self._unseen.discard(key)
        return (None if self._success is None else successes), values

    def warn_of_unseen_keys(self) -> None:
        for key in sorted(self._unseen) if self._last_info is not None else ():
            message = f"No episode's last step had info[{key!r}]. {_known(self._last_info, key)}"
            warnings.warn(message, stacklevel=3)

    def _success_in(self, info: Info, key: str, rows: Ids, is_cut: bool) -> list[bool]:
        verdicts = []
        for value in self._read(info, key, rows):
            # Many envs give their verdict only as an episode ends, which one that is cut has not.
            if value is _ABSENT and not is_cut:
                raise ValueError(
                    f"success={key!r}, but an episode's last step has no such info. "
                    f"{_known(info, key)} If its absence means failure, pass a function."
                )
            verdict = plain(False if value is _ABSENT else value)
            if verdict not in (0, 1, [0], [1]):
                raise ValueError(
                    f"info[{key!r}] is {verdict!r}, not true or false. Pass a function, such as "
                    f"success=lambda end: end.info[{key!r}] > 0.5."
                )
            verdicts.append(verdict in (1, [1]))
        return verdicts

    def _verdicts(self, result: Any) -> Mask:
        verdicts, count = np.asarray(self._batch.to_host(result)), self._batch.num_envs
        if verdicts.dtype != bool or verdicts.shape not in ((count,), (count, 1)):
            raise ValueError(
                f"The success function returned dtype {verdicts.dtype} and shape {verdicts.shape}. "
                f"It gets the whole batch, so return {count} booleans."
            )
        return verdicts.reshape(count)

    def _read(self, info: Mapping[Any, Any], key: str, rows: Ids) -> list[Any]:
        """Each row's value. ``key`` may be a path into nested dicts, such as ``episode/r``."""
        head, _, rest = (key, "", "") if key in info else key.partition("/")
        if head not in info or (rest and not isinstance(info[head], Mapping)):
            return [_ABSENT] * len(rows)
        value, mask = info[head], info.get(f"_{head}")
        if not (isinstance(value, Mapping) or is_per_row(value, self._batch.num_envs, True)):
            raise _not_per_row(key)
        if rest:
            values = self._read(value, rest, rows)
        elif isinstance(value, Mapping):
            values = row_infos(self._batch, value, rows.tolist())
        else:
            on_host = self._batch.to_host(value)
            values = [on_host[row] for row in rows.tolist()]
        present = np.ones(len(rows), bool) if mask is None else self._batch.to_host(mask)[rows]
        return [each if has else _ABSENT for each, has in zip(values, present, strict=True)]


def last_step_info(batch: Batch, info: Info, was_reset: bool) -> Info:
    """A step's info as it speaks of rows that have ended, and that it may have reset."""
    top = {key: value for key, value in info.items() if key not in FINAL_KEYS}
    if not was_reset or not isinstance(info.get("final_info"), Mapping):
        return top
    # What wrappers add stays at the top. What a reset writes there belongs to the next episode.
    kept = {key: value for key, value in top.items() if key not in batch.reset_keys}
    return kept | dict(info["final_info"])


def final_obs(batch: Batch, info: Info) -> Tree:
    """The batch of observations from before a Same-Step env's resets."""
    if "final_obs" not in info or "_final_obs" not in info:
        raise UnsupportedError(
            f"A row of {batch.envs} ended, but its info lacks 'final_obs' or '_final_obs', which "
            "a Same-Step env must give. If it is in another mode, correct its metadata."
        )
    final = read_final_obs(info, as_tensors(batch.obs))
    assert final is not None
    return like(final.batch, batch.obs)


def row_infos(batch: Batch, info: Mapping[Any, Any], rows: list[int]) -> list[Info]:
    """The entries of each of ``rows``, on the host. Those about the whole batch are kept."""
    entries = {key: value for key, value in info.items() if key not in FINAL_KEYS}
    parts: list[Info] = batch.to_host(split_rows(entries, batch.num_envs, rows, split_lists=True))
    return parts


def _known(info: Info | None, key: str) -> str:
    keys = [each for each in info or () if isinstance(each, str) and not each.startswith("_")]
    return f"Its keys are {keys}.{suggestion(key, keys)}"


def _not_per_row(key: str) -> ValueError:
    return ValueError(
        f"info[{key!r}] is about the whole batch, so it says nothing of one episode. Choose an "
        "entry with a value for each row."
    )
