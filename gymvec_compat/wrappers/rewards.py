"""Wrappers that change rewards. A filler step's reward stays 0."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium.error import InvalidBound

from gymvec_compat.arrays.transfer import as_tensor
from gymvec_compat.core.describe import Envs
from gymvec_compat.wrappers.base import StepResult, Wrapper, check_function


class TransformReward(Wrapper):
    """Applies ``func`` to each batch of rewards, which it gets in the env's array type.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> envs = wrappers.TransformReward(wrap(testing.SameStepCounterEnv()), lambda r: r * 10)
        >>> _ = envs.reset()
        >>> envs.step([0, 0, 0])[1]
        tensor([10., 10., 10.])
    """

    _uses_info = False

    def __init__(self, env: Envs, func: Callable[[Any], Any]) -> None:
        super().__init__(env)
        check_function(func)
        self.func = func

    def after_step(self, step: StepResult) -> torch.Tensor:
        reward = as_tensor(self.func(step.as_output(step.reward)))
        return reward.detach().to(step.terminated.device)


class ClipReward(Wrapper):
    """Clips rewards to ``[min_reward, max_reward]``. One of the two may be left out.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> envs = wrappers.ClipReward(wrap(testing.SameStepCounterEnv()), max_reward=0.5)
        >>> _ = envs.reset()
        >>> envs.step([0, 0, 0])[1]
        tensor([0.5000, 0.5000, 0.5000])
    """

    _uses_info = False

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

    def after_step(self, step: StepResult) -> torch.Tensor:
        return step.reward.clamp(self._low, self._high)
