"""Episode returns, lengths and durations."""

import numbers
import time
from collections import deque
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info, is_log
from gymvec_compat.arrays.transfer import CPU, as_array, as_tensor, on_host
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.describe import Envs
from gymvec_compat.state.hooks import outside_inference_mode
from gymvec_compat.wrappers.base import StepResult, Wrapper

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
        self._history: _History = _History(int(buffer_length))
        self._counters: _HostCounters | _DeviceCounters = self._new_counters()

    @property
    def episode_count(self) -> int:
        """How many episodes have ended."""
        return self._read_history().count

    @episode_count.setter
    def episode_count(self, count: int) -> None:
        self._read_history().count = count

    @property
    def return_queue(self) -> deque[float]:
        """The latest returns, oldest first."""
        return self._read_history().returns

    @property
    def length_queue(self) -> deque[int]:
        """The latest lengths, oldest first."""
        return self._read_history().lengths

    @property
    def time_queue(self) -> deque[float]:
        """The latest durations in seconds, oldest first."""
        return self._read_history().times

    @property
    def episode_returns(self) -> Any:
        """A copy of each row's return so far."""
        return self._copy_out(self._counters.returns)

    @property
    def episode_lengths(self) -> Any:
        """A copy of each row's length so far."""
        return self._copy_out(self._counters.lengths)

    def start_episodes(self, rows: torch.Tensor) -> None:
        self._counters.restart(rows)

    def after_step(self, step: StepResult) -> None:
        info = self._with_log_moved(step.info)
        self._counters.add(step.reward)
        if not self._any_ended(step):
            return
        ended = step.ended
        entry = self._counters.finish(ended)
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
        return super()._process_reset(obs, self._with_log_moved(info), rows)

    def _with_log_moved(self, info: Info) -> Info:
        """A task's log goes under ``log``, if it has the key that the statistics need."""
        if self._key == "episode" and self._key in info and is_log(self._key, info):
            info["log"] = {**info.get("log", {}), **info.pop(self._key)}
        return info

    def _learn_arrays(self, obs: Tree) -> None:
        super()._learn_arrays(obs)
        if self._counters.device != self._device:
            self._counters.flush()
            self._counters = self._new_counters()

    @outside_inference_mode
    def _new_counters(self) -> "_HostCounters | _DeviceCounters":
        if self._is_numpy or on_host(self._device):
            return _HostCounters(self.num_envs, self._history)
        return _DeviceCounters(self.num_envs, self._history, self._device)

    @outside_inference_mode
    def _read_history(self) -> "_History":
        self._counters.flush()
        return self._history

    def _copy_out(self, values: Any) -> Any:
        return values.copy() if self._is_numpy else as_tensor(values).clone()


class _History:
    """The finished episodes: how many, and the latest returns, lengths and durations."""

    def __init__(self, size: int) -> None:
        self.size, self.count = size, 0
        self.returns: deque[float] = deque(maxlen=size)
        self.lengths: deque[int] = deque(maxlen=size)
        self.times: deque[float] = deque(maxlen=size)

    def add(self, count: int, returns: Any, lengths: Any, times: Any) -> None:
        self.count += count
        self.returns.extend(returns[-self.size :].tolist())
        self.lengths.extend(lengths[-self.size :].tolist())
        self.times.extend(times[-self.size :].tolist())


class _HostCounters:
    """Each row's running episode in NumPy, which is faster than torch for a few rows by index."""

    device = CPU

    def __init__(self, num_envs: int, history: _History) -> None:
        self._history = history
        self.returns = np.zeros(num_envs)
        self.lengths = np.zeros(num_envs, dtype=np.int64)
        self._starts = np.full(num_envs, time.perf_counter())

    def add(self, reward: torch.Tensor) -> None:
        self.returns += as_array(reward)
        self.lengths += 1

    def restart(self, mask: torch.Tensor) -> None:
        (ids,) = mask.numpy().nonzero()
        self.returns[ids] = self.lengths[ids] = 0
        self._starts[ids] = time.perf_counter()

    def finish(self, ended: torch.Tensor) -> dict[str, torch.Tensor]:
        """Record the ended rows, and give their entry for info."""
        (ids,) = ended.numpy().nonzero()
        seconds = (time.perf_counter() - self._starts[ids]).round(6)
        totals = self.returns[ids], self.lengths[ids], seconds
        self._history.add(len(ids), *totals)
        entry = {}
        for key, values in zip("rlt", totals, strict=True):
            column = np.zeros(len(ended), values.dtype)
            column[ids] = values
            entry[key] = torch.from_numpy(column)
        return entry

    def flush(self) -> None:
        """The history is always up to date."""


class _DeviceCounters:
    """The same without looking at a value. Episodes stay on the device until someone reads them."""

    def __init__(self, num_envs: int, history: _History, device: torch.device) -> None:
        self.device, self._history = device, history
        self._running = torch.zeros(3, num_envs, dtype=torch.float64, device=device)
        self.returns, self._lengths, self._seconds = self._running
        self._zero = self._running.new_zeros(())
        self._clock = time.perf_counter()
        #: Tables like ``_running``, oldest first. A column whose length is 0 is no episode.
        self._unread: list[torch.Tensor] = []
        #: How many unread episodes were too old for the queues.
        self._dropped: torch.Tensor | int = 0

    @property
    def lengths(self) -> Any:
        return self._lengths.long()

    def add(self, reward: torch.Tensor) -> None:
        self.returns += reward.detach()
        self._lengths += 1

    def restart(self, mask: torch.Tensor) -> None:
        self._update_seconds()
        self._running.masked_fill_(mask, 0)

    def finish(self, ended: torch.Tensor) -> dict[str, torch.Tensor]:
        self._update_seconds()
        totals = torch.where(ended, self._running, self._zero)
        self._unread.append(totals.clone())
        if len(self._unread) > _MOST_UNREAD:
            self._drop_oldest()
        return {"r": totals[0], "l": totals[1].long(), "t": totals[2]}

    def flush(self) -> None:
        if self._unread:
            self._drop_oldest()
            table = self._unread.pop().cpu().numpy()
            returns, lengths, times = table[:, table[1] > 0]
            count, self._dropped = int(self._dropped) + len(returns), 0
            self._history.add(count, returns, lengths.astype(np.int64), times)

    def _update_seconds(self) -> None:
        before, self._clock = self._clock, time.perf_counter()
        self._seconds += self._clock - before

    def _drop_oldest(self) -> None:
        """Leave one table. Sorting moves the episodes to its end, with no need for their number."""
        table, size = torch.cat(self._unread, dim=1), max(self._history.size, 1)
        is_episode, order = (table[1] > 0).to(torch.uint8).sort(stable=True)
        self._dropped = self._dropped + is_episode[:-size].sum()
        self._unread = [table.index_select(1, order[-size:])]
