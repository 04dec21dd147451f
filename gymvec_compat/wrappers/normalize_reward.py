"""Rewards scaled by the running deviation of the discounted return."""

from typing import Any

import torch
from gymnasium.error import InvalidBound
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.transfer import as_tensor, like
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.describe import Envs
from gymvec_compat.wrappers._moments import RunningMeanStd
from gymvec_compat.wrappers._normalizer import Normalizer, check_epsilon
from gymvec_compat.wrappers._step import Step


class NormalizeReward(Normalizer):
    """Divides rewards by the standard deviation of each row's discounted sum of rewards.

    Args:
        env: The vector env.
        gamma: The discount of that sum.
        epsilon: Added to the variance.
    """

    def __init__(self, env: Envs, gamma: float = 0.99, epsilon: float = 1e-8) -> None:
        super().__init__(env)
        if not 0 <= gamma <= 1:
            raise InvalidBound(f"gamma={gamma!r} is not a discount. Pass one from 0 to 1.")
        self.gamma, self.epsilon = gamma, check_epsilon(epsilon)
        #: ``mean``, ``var`` and ``count`` of the discounted sums.
        self.return_rms = RunningMeanStd((), self._is_numpy)
        self._sums = torch.zeros(self.num_envs, dtype=torch.float64)

    @property
    def accumulated_reward(self) -> Any:
        """A copy of each row's discounted sum."""
        return self._sums.numpy().copy() if self._is_numpy else self._sums.clone()

    def _after_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        sums = self._sums.to(self._device)
        self._sums = torch.zeros_like(sums) if rows is None else sums.masked_fill(rows, 0)
        return obs, info

    def _after_step(self, step: Step) -> None:
        reward, terminated = as_tensor(step.reward).detach(), as_tensor(step.terminated)
        before = self._sums.to(reward.device)
        sums = (before * self.gamma).masked_fill_(terminated, 0).add_(reward)
        if self.update_running_mean:
            self.return_rms.update(sums, None if step.filler is None else ~step.filler)
        if step.filler is not None:
            # As in Gymnasium, the sum runs on into the next episode in this mode.
            sums = torch.where(step.filler, before, sums)
        elif self.autoreset_mode is AutoresetMode.SAME_STEP:
            sums.masked_fill_(terminated | as_tensor(step.truncated), 0)
        self._sums = sums
        scaled = reward.double() / (self.return_rms.on(reward.device).var + self.epsilon).sqrt()
        dtype = reward.dtype if reward.is_floating_point() else torch.float32
        step.reward = like(scaled.to(dtype), step.reward)

    def _statistics(self) -> dict[str, RunningMeanStd]:
        return {"return": self.return_rms}
