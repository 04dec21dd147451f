"""Episode returns, lengths and durations."""

import numbers
import time
from collections import deque
from typing import Any

import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info, is_log
from gymvec_compat.arrays.transfer import on_host
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.describe import Envs
from gymvec_compat.state.hooks import outside_inference_mode
from gymvec_compat.wrappers.base import StepResult, Wrapper

#: How many steps' episodes may wait on a GPU before the older ones are dropped.
_MOST_UNREAD = 32


class RecordEpisodeStatistics(Wrapper):
    """Adds ``info["episode"]`` and its mask ``info["_episode"]`` on steps where a row ends.

    The entry holds each ended row's return ``r``, length ``l`` and duration ``t`` in seconds, and
    zeros for other rows. In Same-Step it is in ``info["final_info"]`` too. A task's own log under
    ``"episode"`` moves to ``"log"``. An episode that a reset abandons is not recorded.

    On a GPU, ``episode_count`` and the queues stay on the device until one of them is read. So read
    the attribute each time: a queue that is kept in a variable does not fill by itself.

    Args:
        env: The vector env.
        buffer_length: How many episodes the three queues keep.
        stats_key: The key in info.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> envs = wrappers.RecordEpisodeStatistics(wrap(testing.SameStepCounterEnv()))
        >>> _ = envs.reset(), envs.step([0, 0, 0])
        >>> info = envs.step([0, 0, 0])[4]
        >>> info["episode"]["l"], info["_episode"], list(envs.return_queue)
        (tensor([2, 0, 0]), tensor([ True, False, False]), [2.0])
    """

    _counts_steps = counts_episodes = True

    def __init__(self, env: Envs, buffer_length: int = 100, stats_key: str = "episode") -> None:
        super().__init__(env)
        if not isinstance(buffer_length, numbers.Integral) or not 0 <= int(buffer_length) < 2**63:
            raise ValueError(
                f"buffer_length={buffer_length!r} is not a count. Pass how many episodes to keep, "
                "such as 100."
            )
        self._key: str = stats_key
        self._mask_key: str = f"_{stats_key}"
        self._size: int = int(buffer_length)
        self._count: int = 0
        self._queues: list[deque[Any]] = [deque(maxlen=self._size) for _ in range(3)]
        self._set_running(torch.zeros(3, self.num_envs, dtype=torch.float64))
        self._clock: float = time.perf_counter()
        #: Tables like ``_running`` of the ended episodes, oldest first. Other columns are zero.
        self._unread: list[torch.Tensor] = []
        #: How many unread episodes were too old for the queues.
        self._dropped: torch.Tensor | int = 0

    @property
    def episode_count(self) -> int:
        """How many episodes have ended."""
        self._fill_queues()
        return self._count

    @episode_count.setter
    def episode_count(self, count: int) -> None:
        self._fill_queues()
        self._count = count

    @property
    def return_queue(self) -> deque[float]:
        """The latest returns, oldest first."""
        return self._fill_queues()[0]

    @property
    def length_queue(self) -> deque[int]:
        """The latest lengths, oldest first."""
        return self._fill_queues()[1]

    @property
    def time_queue(self) -> deque[float]:
        """The latest durations in seconds, oldest first."""
        return self._fill_queues()[2]

    @property
    def episode_returns(self) -> Any:
        """A copy of each row's return so far."""
        return self._for_env(self._returns.clone())

    @property
    def episode_lengths(self) -> Any:
        """A copy of each row's length so far."""
        return self._for_env(self._lengths.long())

    def start_episodes(self, rows: torch.Tensor) -> None:
        self._add_seconds()
        self._running.masked_fill_(rows, 0)

    def after_step(self, step: StepResult) -> None:
        info = self._with_log_moved(step.info)
        self._returns += step.reward.detach()
        self._lengths += 1
        if not self._any_ended(step):
            return
        ended = step.ended
        entry = self._finish(ended)
        if self._key in info or self._mask_key in info:
            raise ValueError(
                f"info already has the key {self._key!r}. Record statistics only once, or give "
                "RecordEpisodeStatistics another stats_key."
            )
        info[self._key], info[self._mask_key] = step.as_output((entry, ended))
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            statistics = {key: info[key] for key in (self._key, self._mask_key)}
            info["final_info"] = {**info.get("final_info", {}), **statistics}
            info.setdefault("_final_info", info[self._mask_key])

    def _process_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        if self._running.device != self._device:
            self._set_running(self._running)
        return super()._process_reset(obs, self._with_log_moved(info), rows)

    def _with_log_moved(self, info: Info) -> Info:
        """A task's log goes under ``log``, if it has the key that the statistics need."""
        if self._key == "episode" and self._key in info and is_log(self._key, info):
            info["log"] = {**info.get("log", {}), **info.pop(self._key)}
        return info

    @outside_inference_mode
    def _set_running(self, table: torch.Tensor) -> None:
        """It has a column for each row: the return, length and seconds of its episode so far."""
        self._running: torch.Tensor = table.to(self._device, copy=True)
        self._returns, self._lengths, self._seconds = self._running
        self._zero = self._running.new_zeros(())

    def _add_seconds(self) -> None:
        before, self._clock = self._clock, time.perf_counter()
        self._seconds += self._clock - before

    def _finish(self, ended: torch.Tensor) -> dict[str, torch.Tensor]:
        """Record the ended rows without waiting for a GPU, and give their entry for info."""
        self._add_seconds()
        totals = self._running.where(ended, self._zero)
        self._unread.append(totals.clone())
        if on_host(self._device):
            self._fill_queues()
        elif len(self._unread) > _MOST_UNREAD:
            self._drop_oldest()
        return {"r": totals[0], "l": totals[1].long(), "t": totals[2]}

    def _drop_oldest(self) -> None:
        """Leave one table. Sorting moves the episodes to its end, with no need for their number."""
        table, size = torch.cat(self._unread, dim=1), max(self._size, 1)
        is_episode, order = (table[1] > 0).to(torch.uint8).sort(stable=True)
        self._dropped = self._dropped + is_episode[:-size].sum()
        self._unread = [table.index_select(1, order[-size:])]

    def _fill_queues(self) -> list[deque[Any]]:
        if self._unread:
            table = torch.cat(self._unread, dim=1).cpu().numpy()
            returns, lengths, seconds = table[:, table[1] > 0]
            self._count += int(self._dropped) + len(returns)
            self._unread, self._dropped = [], 0
            columns = returns, lengths.astype(int), seconds
            for queue, values in zip(self._queues, columns, strict=True):
                queue.extend(values[-self._size :].tolist())
        return self._queues
