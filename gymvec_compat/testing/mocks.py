"""Counter envs, whose every value can be predicted, in each style that ``wrap`` accepts.

One :class:`CounterTask` describes them all. The single env is written apart from the batched
ones, so that Gymnasium's ``SyncVectorEnv`` over it is an oracle for them.
"""

import functools
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space

from gymvec_compat.arrays.trees import tree_leaves, tree_map
from gymvec_compat.wrappers.base import leaf_spaces


@dataclass(frozen=True)
class CounterTask:
    """Each row counts its steps, is rewarded 1 for each, and ends at its length.

    Every array of the observation is filled with the last ``history`` counts, repeated so that
    the newest comes last, and wrapped around where the space is too small for them. Info has the
    per-row entry ``count``.

    Example:
        >>> task = CounterTask(lengths=(2, 3, 5), endings=("terminated", "truncated"))
        >>> [task.ending(row) for row in range(3)]
        ['terminated', 'truncated', 'terminated']
    """

    #: The episode length of each row.
    lengths: tuple[int, ...] = (2, 3, 5)
    #: How rows end, in turn: ``"terminated"``, ``"truncated"`` or ``"both"``.
    endings: tuple[str, ...] = ("truncated",)
    observation_space: gym.Space[Any] = field(default_factory=lambda: spaces.Box(-np.inf, np.inf))
    action_space: gym.Space[Any] = field(default_factory=lambda: spaces.Box(-1.0, 1.0))
    #: Observing pushes a count into a history of this length, so observing has state.
    history: int = 1
    #: Counts start at ten times the row. A step adds, to count and reward, how many elements of
    #: its action are positive.
    uses_actions: bool = False

    def ending(self, row: int) -> str:
        return self.endings[row % len(self.endings)]


def _encode(space: Any, counts: Any) -> Any:
    """An element of ``space`` for each history of counts along the last axis."""
    size, history = int(np.prod(space.shape)), counts.shape[-1]
    values = counts[..., np.arange(-size, 0) % history].reshape(counts.shape[:-1] + space.shape)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        values = space.start + values % (space.n if space.shape == () else space.nvec)  # type: ignore[union-attr]
    elif isinstance(space, spaces.MultiBinary):
        values = values % 2
    return np.asarray(values).astype(space.dtype)


class CounterEnv(gym.Env[Any, Any]):
    """One row of ``task`` as an ordinary Gymnasium env.

    Example:
        >>> env = CounterEnv(CounterTask(lengths=(1, 2)), row=0)
        >>> _ = env.reset()
        >>> env.step(env.action_space.sample())
        (array([1.], dtype=float32), 1.0, False, True, {'count': 1})
    """

    def __init__(self, task: CounterTask, row: int) -> None:
        self.metadata = {"render_modes": []}
        self.observation_space, self.action_space = task.observation_space, task.action_space
        self._task, self._row = task, row
        self._counts = [0]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._counts = [10 * self._row if self._task.uses_actions else 0]
        return self._observe(), {"count": self._counts[-1]}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        gain = 1
        if self._task.uses_actions:
            gain += sum(int(np.sum(np.asarray(leaf) > 0)) for leaf in tree_leaves(action))
        self._counts.append(self._counts[-1] + gain)
        ended, how = len(self._counts) > self._task.lengths[self._row], self._task.ending(self._row)
        flags = ended and how != "truncated", ended and how != "terminated"
        return self._observe(), float(gain), *flags, {"count": self._counts[-1]}

    def _observe(self) -> Any:
        padded = self._counts[:1] * self._task.history + self._counts
        recent = np.array(padded[-self._task.history :])
        leaves = leaf_spaces(self.observation_space)
        return tree_map(lambda space: _encode(space, recent)[()], leaves)


def counter_vector_env(task: CounterTask, mode: AutoresetMode) -> SyncVectorEnv:
    """``task`` in Gymnasium's own ``SyncVectorEnv``.

    Example:
        >>> envs = counter_vector_env(CounterTask(lengths=(1, 2)), AutoresetMode.SAME_STEP)
        >>> _ = envs.reset()
        >>> obs, *_, info = envs.step(envs.action_space.sample())
        >>> obs.tolist(), info["final_obs"][0].tolist()
        ([[0.0], [1.0]], [1.0])
    """
    rows = [functools.partial(CounterEnv, task, row) for row in range(len(task.lengths))]
    return SyncVectorEnv(rows, autoreset_mode=mode)


class SameStepCounterEnv(gym.Env[Any, Any]):
    """``task`` as Isaac Lab would run it.

    It reuses every buffer, resets inside ``step``, clears reward and flags in that reset, and
    leaves the log entry ``episode_return`` in ``extras`` until the next reset.

    Example:
        >>> env = SameStepCounterEnv(CounterTask(lengths=(1, 2)))
        >>> _ = env.reset()
        >>> obs, *_ = env.step(torch.zeros(2, 1))
        >>> obs.tolist()  # The first row's final observation, 1, is lost.
        [[0.0], [1.0]]
    """

    _mode = AutoresetMode.SAME_STEP

    def __init__(self, task: CounterTask | None = None, device: str = "cpu") -> None:
        task = self.task = task or CounterTask()
        rows = range(len(task.lengths))
        self.num_envs, self.device = len(rows), device
        self.metadata = {"render_modes": [], "autoreset_mode": self._mode}
        self.single_observation_space = task.observation_space
        self.single_action_space = task.action_space
        self.observation_space = batch_space(task.observation_space, self.num_envs)
        self.action_space = batch_space(task.action_space, self.num_envs)

        tensor = functools.partial(torch.tensor, device=device)
        self.lengths = tensor(task.lengths)
        self.terminates = tensor([task.ending(row) != "truncated" for row in rows])
        self.truncates = tensor([task.ending(row) != "terminated" for row in rows])
        self.starts = tensor([10 * row * task.uses_actions for row in rows])
        self.count = self.starts.clone()
        self.history = self.count[:, None].repeat(1, task.history)
        self.episode_length_buf = torch.zeros_like(self.count)
        self.episode_return = torch.zeros(self.num_envs, device=device)
        self.reward_buf = torch.zeros(self.num_envs, device=device)
        self.reset_terminated = torch.zeros_like(self.terminates)
        self.reset_time_outs = torch.zeros_like(self.terminates)
        self.obs_buf = self._encode_history()
        self.extras: dict[str, Any] = {"count": self.count}
        self.is_closed = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._reset_idx(torch.arange(self.num_envs, device=self.device))
        return self._get_observations(), self.extras

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self.reward_buf.fill_(1)
        for leaf in tree_leaves(action) if self.task.uses_actions else ():
            self.reward_buf += (leaf > 0).reshape(self.num_envs, -1).sum(1)
        self.count += self.reward_buf.long()
        self.episode_return += self.reward_buf
        self.episode_length_buf += 1
        ended = self.episode_length_buf >= self.lengths
        self.reset_terminated[:] = ended & self.terminates
        self.reset_time_outs[:] = ended & self.truncates
        if self._mode is AutoresetMode.SAME_STEP and ended.any():
            self._reset_idx(ended.nonzero().squeeze(1))
        obs = self._get_observations()
        return obs, self.reward_buf, self.reset_terminated, self.reset_time_outs, self.extras

    def close(self) -> None:
        self.is_closed = True

    def _reset_idx(self, env_ids: torch.Tensor) -> None:
        self.extras["log"] = {"episode_return": self.episode_return[env_ids].mean()}
        self.count[env_ids] = self.starts[env_ids]
        self.history[env_ids] = self.starts[env_ids, None]
        for buffer in (self.episode_length_buf, self.episode_return, self.reward_buf):
            buffer[env_ids] = 0
        self.reset_terminated[env_ids] = self.reset_time_outs[env_ids] = False

    def _get_observations(self) -> Any:
        self.history[:] = torch.cat([self.history[:, 1:], self.count[:, None]], dim=1)
        return tree_map(torch.Tensor.copy_, self.obs_buf, self._encode_history())

    def _encode_history(self) -> Any:
        counts = self.history.cpu().numpy().copy()
        return tree_map(
            lambda space: torch.tensor(_encode(space, counts), device=self.device),
            leaf_spaces(self.single_observation_space),
        )


class DisabledCounterEnv(SameStepCounterEnv):
    """Never resets by itself, and refuses to step an ended row. Offers only ``_reset_idx``.

    Example:
        >>> env = DisabledCounterEnv(CounterTask(lengths=(1, 2)))
        >>> _ = env.reset()
        >>> obs, _, _, truncated, _ = env.step(torch.zeros(2, 1))
        >>> obs.tolist(), truncated.tolist()
        ([[1.0], [1.0]], [True, False])
    """

    _mode = AutoresetMode.DISABLED

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if (self.reset_terminated | self.reset_time_outs).any():
            raise RuntimeError("A row has ended. Reset it before the next step.")
        return super().step(action)


class MaskResetCounterEnv(DisabledCounterEnv):
    """Also offers ``reset(options={"reset_mask": ...})``.

    Example:
        >>> env = MaskResetCounterEnv(CounterTask(lengths=(1, 2)))
        >>> _ = env.reset()
        >>> _, _, _, truncated, _ = env.step(torch.zeros(2, 1))
        >>> env.reset(options={"reset_mask": truncated})[0].tolist()
        [[0.0], [1.0]]
    """

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if not options or "reset_mask" not in options:
            return super().reset()
        self._reset_idx(options["reset_mask"].nonzero().squeeze(1))
        return self._get_observations(), self.extras


class IdResetCounterEnv(DisabledCounterEnv):
    """Also offers ``reset(env_ids=...)``.

    Example:
        >>> env = IdResetCounterEnv(CounterTask(lengths=(1, 2)))
        >>> _ = env.reset()
        >>> _ = env.step(torch.zeros(2, 1))
        >>> env.reset(env_ids=torch.tensor([0]))[0].tolist()
        [[0.0], [1.0]]
    """

    def reset(
        self,
        *,
        seed: int | None = None,
        options: dict[str, Any] | None = None,
        env_ids: torch.Tensor | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        if env_ids is None:
            return super().reset()
        self._reset_idx(env_ids)
        return self._get_observations(), self.extras
