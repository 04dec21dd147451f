"""The public protocol: all that another package needs to add a simulator."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import torch


class Simulator(ABC):
    """An adapter for a batched simulator that can hold off its autoreset and reset chosen rows.

    Pass an instance to :func:`gymvec_compat.wrap`, or name the class in the entry-point group
    ``gymvec_compat.simulators``. Either way it gets the three autoreset modes and every option.

    Arrays are tensors on :attr:`device` with a first axis of :attr:`num_envs`, in the dicts and
    tuples that the spaces describe. What a method returns may be a buffer that the next call
    overwrites. Arguments have been checked, and are the adapter's to keep or change.

    Args:
        native: The simulator's own env. A subclass sets the four attributes below as well.
    """

    num_envs: int
    device: torch.device | str
    single_observation_space: gym.Space[Any]
    single_action_space: gym.Space[Any]

    def __init__(self, native: Any) -> None:
        self.native = native

    @abstractmethod
    def reset(self, seed: int | None, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Reset every row, and return the observation and info.

        With a seed, the process's generators and :meth:`generators` have been seeded already.
        Raise ``ValueError`` for options that the simulator would ignore.
        """

    @abstractmethod
    def reset_rows(self, ids: torch.Tensor, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Reset the rows ``ids`` (sorted int64, at least one), and leave the others as they are.

        Return the observation and info of the whole batch. Only the rows ``ids`` are read.
        """

    @abstractmethod
    def step(
        self, actions: Any
    ) -> tuple[Any, torch.Tensor, torch.Tensor, torch.Tensor, dict[str, Any]]:
        """Step every row and reset none: observation, reward, terminated, truncated and info.

        A row that ends shows its final observation. It is always reset before the next step.
        """

    def generators(self) -> Iterable[Any]:
        """The simulator's own torch, NumPy or Python random generators, for seeds to reach."""
        return ()

    def render(self) -> Any:
        """By default, what the env's ``render`` returns, if it has one."""
        return self.native.render() if hasattr(self.native, "render") else None

    def close(self) -> None:
        """Undo what the constructor changed, and close the env. Called once."""
        if hasattr(self.native, "close"):
            self.native.close()
