"""Episode returns, lengths and durations."""

import numbers
from collections import deque
from typing import Any

import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.transfer import CPU, as_tensor, on_host
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.describe import Envs
from gymvec_compat.core.env import ConvertedEnv
from gymvec_compat.state.hooks import outside_inference_mode
from gymvec_compat.wrappers._base import Wrapper
from gymvec_compat.wrappers._step import Step
from gymvec_compat.wrappers._tallies import DeviceTally, History, HostTally, Tally


class RecordEpisodeStatistics(Wrapper):
    """Adds ``info["episode"]`` and its mask ``info["_episode"]`` on steps where a row ends.

    The entry holds each ended row's return ``r``, length ``l`` and duration ``t`` in seconds, and
    zeros for other rows. An episode that a reset abandons is not recorded.

    Args:
        env: The vector env.
        buffer_length: How many episodes the three queues keep.
        stats_key: The key in info.
    """

    _uses_info = True
    _counts_steps = True

    def __init__(self, env: Envs, buffer_length: int = 100, stats_key: str = "episode") -> None:
        super().__init__(env)
        if not isinstance(buffer_length, numbers.Integral) or buffer_length < 0:
            raise ValueError(
                f"buffer_length={buffer_length!r} is not a count. Pass how many episodes to keep, "
                "such as 100."
            )
        self._key: str = stats_key
        self._mask_key: str = f"_{stats_key}"
        self._is_same_step: bool = self.autoreset_mode is AutoresetMode.SAME_STEP
        is_ours = isinstance(self.unwrapped, ConvertedEnv)
        self._info_tells_ends: bool = self._is_same_step and is_ours
        self._history: History = History(int(buffer_length))
        self._tally: Tally = self._new_tally()

    @property
    def episode_count(self) -> int:
        """How many episodes have ended."""
        return self._read_history().count

    @episode_count.setter
    def episode_count(self, count: int) -> None:
        self._read_history().count = count

    @property
    def return_queue(self) -> deque[float]:
        """The latest returns, oldest first. On a GPU, reading a queue is what fills it."""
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
        return self._copy_out(self._tally.returns)

    @property
    def episode_lengths(self) -> Any:
        """A copy of each row's length so far."""
        return self._copy_out(self._tally.lengths)

    def _after_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        if rows is None or self._tally_device != self._device:
            self._tally.flush()
            self._tally = self._new_tally()
        else:
            self._tally.restart(rows)
        return obs, info

    def _after_step(self, step: Step) -> None:
        tally, info = self._tally, step.info
        tally.add(step.reward)
        if step.filler is not None:
            tally.restart(step.filler)
        ended = step.terminated | step.truncated
        known_any = "_final_obs" in info if self._info_tells_ends else None
        entry = tally.finish(ended, known_any, restart=self._is_same_step)
        if entry is None:
            return
        if self._key in info or self._mask_key in info:
            raise ValueError(
                f"info already has the key {self._key!r}. Record statistics only once, or give "
                "RecordEpisodeStatistics another stats_key."
            )
        info[self._key], info[self._mask_key] = entry, ended

    @outside_inference_mode
    def _new_tally(self) -> Tally:
        self._tally_device = CPU if self._is_numpy else self._device
        if self._is_numpy or on_host(self._device):
            return HostTally(self.num_envs, self._history)
        return DeviceTally(self.num_envs, self._history, self._device)

    @outside_inference_mode
    def _read_history(self) -> History:
        self._tally.flush()
        return self._history

    def _copy_out(self, values: Any) -> Any:
        return values.copy() if self._is_numpy else as_tensor(values).clone()
