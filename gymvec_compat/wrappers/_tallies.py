"""Counting episodes: by index on the host, and without looking at a value on a GPU."""

import time
from abc import ABC, abstractmethod
from collections import deque
from typing import Any

import numpy as np
import torch

from gymvec_compat.arrays.transfer import to_numpy


class History:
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


class Tally(ABC):
    """Each row's running episode."""

    returns: Any
    lengths: Any
    starts: Any

    @abstractmethod
    def add(self, reward: Any) -> None:
        """Count one step of every row."""

    @abstractmethod
    def restart(self, mask: torch.Tensor) -> None: ...

    @abstractmethod
    def finish(self, ended: Any, known_any: bool | None, restart: bool) -> dict[str, Any] | None:
        """Record the ended rows, and give their ``r``, ``l`` and ``t``; ``None`` if none ended."""

    def flush(self) -> None:  # noqa: B027
        """Bring the history up to date."""


class HostTally(Tally):
    def __init__(self, num_envs: int, history: History) -> None:
        self._history = history
        self.returns = np.zeros(num_envs)
        self.lengths = np.zeros(num_envs, dtype=np.int64)
        self.starts = np.full(num_envs, time.perf_counter())

    def add(self, reward: Any) -> None:
        self.returns += to_numpy(reward.detach()) if isinstance(reward, torch.Tensor) else reward
        self.lengths += 1

    def restart(self, mask: torch.Tensor) -> None:
        self._restart(mask.numpy().nonzero()[0], time.perf_counter())

    def finish(self, ended: Any, known_any: bool | None, restart: bool) -> dict[str, Any] | None:
        (ids,) = to_numpy(ended).nonzero()
        if not len(ids):
            return None
        now = time.perf_counter()
        totals = self.returns[ids], self.lengths[ids], (now - self.starts[ids]).round(6)
        self._history.add(len(ids), *totals)
        if restart:
            self._restart(ids, now)
        entry = {}
        for key, values in zip("rlt", totals, strict=True):
            column = np.zeros(len(ended), values.dtype)
            column[ids] = values
            entry[key] = torch.from_numpy(column) if isinstance(ended, torch.Tensor) else column
        return entry

    def _restart(self, ids: Any, now: float) -> None:
        self.returns[ids] = self.lengths[ids] = 0
        self.starts[ids] = now


class DeviceTally(Tally):
    """Keeps finished episodes in a ring on the device until someone reads the history."""

    def __init__(self, num_envs: int, history: History, device: torch.device) -> None:
        self._history = history
        self._size = max(history.size, 1)
        self._running = torch.zeros(3, num_envs, dtype=torch.float64, device=device)
        self.returns, self._lengths, self.starts = self._running
        self.starts.fill_(time.perf_counter())
        # The last slot takes the rows that are not to be kept.
        self._ring = self._running.new_zeros(3, self._size + 1)
        self._unread = torch.zeros((), dtype=torch.long, device=device)

    @property
    def lengths(self) -> Any:
        return self._lengths.long()

    def add(self, reward: Any) -> None:
        self.returns += reward.detach()
        self._lengths += 1

    def restart(self, mask: torch.Tensor) -> None:
        self._running[:2].masked_fill_(mask, 0)
        self.starts.masked_fill_(mask, time.perf_counter())

    def finish(self, ended: Any, known_any: bool | None, restart: bool) -> dict[str, Any] | None:
        if not (ended.any() if known_any is None else known_any):
            return None
        totals = self._running.clone()
        totals[2].neg_().add_(time.perf_counter())
        totals.masked_fill_(~ended, 0)
        order = ended.cumsum(0).add_(self._unread)
        self._unread = order[-1]
        is_kept = ended & (order > self._unread - self._size)
        slots = (order % self._size).masked_fill_(~is_kept, self._size)
        self._ring.index_copy_(1, slots, totals)
        if restart:
            self.restart(ended)
        return {"r": totals[0], "l": totals[1].long(), "t": totals[2]}

    def flush(self) -> None:
        if count := int(self._unread):
            slots = np.arange(max(count - self._size, 0) + 1, count + 1) % self._size
            returns, lengths, times = self._ring.cpu().numpy()[:, slots]
            self._history.add(count, returns, lengths.astype(np.int64), times)
            self._unread = torch.zeros_like(self._unread)
