"""Wrappers that change rewards. A filler step's reward stays 0."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium.error import InvalidBound

from gymvec_compat.arrays.transfer import as_tensor, like
from gymvec_compat.arrays.trees import copy_tensor
from gymvec_compat.core.describe import Envs
from gymvec_compat.wrappers._base import Wrapper
from gymvec_compat.wrappers._declared import check_function
from gymvec_compat.wrappers._step import Step


class TransformReward(Wrapper):
    """Applies ``func`` to each batch of rewards, which it gets in the env's array type."""

    def __init__(self, env: Envs, func: Callable[[Any], Any]) -> None:
        super().__init__(env)
        check_function(func)
        self.func = func

    def _after_step(self, step: Step) -> None:
        reward = copy_tensor(as_tensor(self.func(step.reward)))
        if reward.shape != (self.num_envs,):
            raise ValueError(
                f"TransformReward's func returned shape {tuple(reward.shape)}. It gets a batch, "
                f"and must return one reward for each row: shape ({self.num_envs},)."
            )
        _set_reward(step, reward.to(as_tensor(step.terminated).device))


class ClipReward(Wrapper):
    """Clips rewards to ``[min_reward, max_reward]``. One of the two may be left out."""

    def __init__(self, env: Envs, min_reward: Any = None, max_reward: Any = None) -> None:
        super().__init__(env)
        given = f"min_reward={min_reward!r} and max_reward={max_reward!r}"
        try:
            self._low = -np.inf if min_reward is None else as_tensor(min_reward).double().item()
            self._high = np.inf if max_reward is None else as_tensor(max_reward).double().item()
        except (RuntimeError, TypeError) as error:
            raise TypeError(f"{given} must each be one number, or None.") from error
        if (min_reward is None and max_reward is None) or not self._low <= self._high:
            raise InvalidBound(f"{given} are not a range. Pass one or both, such as -1 and 1.")

    def _after_step(self, step: Step) -> None:
        _set_reward(step, as_tensor(step.reward).clamp(self._low, self._high))


def _set_reward(step: Step, reward: torch.Tensor) -> None:
    if step.filler is not None:
        reward.masked_fill_(step.filler, 0)
    step.reward = like(reward, step.reward)
