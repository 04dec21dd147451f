"""The episodes that Stable-Baselines3 logs: the env's own, or else those that we count."""

import time
from typing import Any

import numpy as np

from gymvec_compat.arrays.info import Info, episode_entries, split_rows
from gymvec_compat.arrays.trees import tree_map
from gymvec_compat.core.describe import Envs, describe
from gymvec_compat.errors import UnsupportedError

#: By these, single envs are seen to have SB3's Monitor or Gymnasium's RecordEpisodeStatistics.
_MONITORS = ("get_episode_rewards", "return_queue")


class EpisodeLog:
    """An env's own episode may span several endings, as a game spans lives, so ours give way."""

    def __init__(self, envs: Envs, counts: bool) -> None:
        described = describe(envs)
        has_monitor = described.is_made_of_single_envs and any(
            any(described.source.call("has_wrapper_attr", name)) for name in _MONITORS
        )
        self._counts, self._has_counted = counts and not has_monitor, False
        self._returns = np.zeros(envs.num_envs)
        self._first_steps = np.zeros(envs.num_envs, dtype=np.int64)
        self._steps = 0
        self._start_time = time.time()

    def restart(self, ids: Any = ...) -> None:
        self._returns[ids], self._first_steps[ids] = 0, self._steps

    def add_step(self, reward: Any) -> None:
        self._steps += 1
        self._returns += reward

    def find_statistics(self, info: Info) -> Info:
        """The env's own in a step's ``info``. They are from beneath any reward scaling."""
        for each in (info, info.get("final_info", {})):
            episode = each.get("episode")
            if "_episode" in each and isinstance(episode, dict) and {"r", "l"} <= episode.keys():
                self._stop_counting()
                return episode_entries(each)
        return {}

    def finish(self, ids: Any, statistics: Info) -> list[Info | None]:
        """``info["episode"]`` for each of the rows ``ids``, given ``statistics`` on the host."""
        returns, lengths = self._returns[ids], self._steps - self._first_steps[ids]
        self.restart(ids)
        now = round(time.time() - self._start_time, 6)
        if statistics:
            rows = split_rows(statistics, len(self._returns), ids.tolist())
            return [{"t": now} | tree_map(_plain, r["episode"]) if r else None for r in rows]
        if not self._counts:
            return [None] * len(ids)
        self._has_counted = True
        totals = zip(returns.tolist(), lengths.tolist(), strict=True)
        return [{"r": total, "l": length, "t": now} for total, length in totals]

    def _stop_counting(self) -> None:
        if self._has_counted:
            raise UnsupportedError(
                "This env reports its own episodes in info['episode'], but not at every ending, "
                "so SB3's means would mix those with the endings that were counted until now. "
                "Pass monitor=False to to_sb3."
            )
        self._counts = False


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
