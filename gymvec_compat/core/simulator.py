"""What the modes need of a simulator: step under a reset plan, and reset rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import gymnasium as gym
import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.core.approximations import Approximations
from gymvec_compat.core.info import Info
from gymvec_compat.core.rows import Rows
from gymvec_compat.core.trees import Tree, copy_tensor

Seed: TypeAlias = int | list[int | None] | None


@dataclass(slots=True)
class ResetPlan:
    """Which rows one step resets. The three modes differ in nothing else."""

    #: Reset the rows that end in this step, and keep what they showed before.
    reset_ended: bool = False
    #: Rows that ended one step ago. This step is filler for them, and resets them.
    restart: Rows | None = None
    #: Rows that reach ``max_episode_steps`` in this step.
    cut: torch.Tensor | None = None
    #: Truncate every running row as soon as one ends (the ``"full_reset"`` approximation).
    end_together: bool = False
    #: Set by :meth:`flags` where it adds truncations: those that the simulator gave itself.
    own_time_outs: torch.Tensor | None = None

    @property
    def moves_resets(self) -> bool:
        """Whether any row can be reset at another time than a Same-Step simulator would."""
        return not self.reset_ended or self.cut is not None or self.end_together

    def flags(
        self, terminated: torch.Tensor, truncated: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """New boolean tensors: the simulator's flags with this plan applied."""
        terminated, truncated = _as_flag(terminated), _as_flag(truncated)
        if self.own_time_outs is None and (self.cut is not None or self.end_together):
            self.own_time_outs = truncated.clone()
        if self.cut is not None:
            truncated |= self.cut
        if self.restart is not None:
            terminated.masked_fill_(self.restart.mask, False)
            truncated.masked_fill_(self.restart.mask, False)
        if self.end_together:
            truncated |= (terminated | truncated).any() & ~terminated
        return terminated, truncated

    def reward(self, reward: torch.Tensor) -> torch.Tensor:
        """A new tensor of shape ``(N,)``: the simulator's reward, zero for filler rows."""
        reward = copy_tensor(reward if reward.ndim == 1 else reward.reshape(len(reward)))
        return reward if self.restart is None else reward.masked_fill_(self.restart.mask, 0)


def _as_flag(flag: torch.Tensor) -> torch.Tensor:
    flag = flag if flag.ndim == 1 else flag.reshape(len(flag))
    return flag.clone() if flag.dtype is torch.bool else flag.bool()


@dataclass(slots=True)
class Step:
    """One step's result, on the simulator's device.

    ``obs`` may be the simulator's own buffer, valid until its next call. The rest is handed over.
    """

    obs: Tree
    reward: torch.Tensor
    terminated: torch.Tensor
    truncated: torch.Tensor
    info: Info
    ended: Rows | None
    #: Under ``reset_ended``, what the ended rows showed before their reset: those rows only.
    final_obs: Tree | None = None
    final_info: Info = field(default_factory=dict)


class PlannedSimulator(ABC):
    """A batched simulator, speaking tensors on one device.

    Every observation returned may be a buffer that the next call overwrites. Every info
    returned is handed over, so it shares no memory with the simulator.
    """

    #: The simulator's own env.
    native: Any
    num_envs: int
    device: torch.device
    single_observation_space: gym.Space[Any]
    single_action_space: gym.Space[Any]
    #: Whether ``reset`` takes a list with one seed for each row.
    seeds_each_row: bool = False
    #: A per-row limit that replaces a scalar ``TimeLimit`` which the adapter bypasses.
    max_episode_steps: int | None = None

    @abstractmethod
    def reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        """Reset every row, whatever state an earlier exception left behind."""

    @abstractmethod
    def reset_rows(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        """Reset ``rows`` alone. Only those rows of the observation are read."""

    @abstractmethod
    def step(self, actions: Tree, plan: ResetPlan) -> Step:
        """Step every row, and reset those that ``plan`` names. ``actions`` is handed over."""

    def prepare(self, mode: AutoresetMode, approximations: Approximations) -> None:  # noqa: B027
        """Refuse ``mode``, or declare the approximations it needs, before the first reset."""

    def check_reset(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:  # noqa: B027
        """Raise if this reset's seed or options cannot be honoured. Changes nothing."""

    def row_reset_obstacle(self, rows: Rows | None = None) -> str | None:
        """Why some rows cannot be reset alone, with the remedy; ``None`` if they can.

        Given ``rows``, the answer is for a reset of just those, without a seed or options.
        """
        return None

    def needs_row_resets(self, mode: AutoresetMode, time_limit: bool) -> bool:
        """Whether :meth:`row_reset_obstacle` stands in the way of ``mode``."""
        return True

    @property
    def task(self) -> Any:
        """The object that has ``cfg``, ``max_episode_length`` and ``episode_length_buf``."""
        return self.native

    def render(self) -> Any:
        return self.native.render()

    def close(self) -> None:
        if hasattr(self.native, "close"):
            self.native.close()
