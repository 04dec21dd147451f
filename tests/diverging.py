"""A task in which one row blows up, and is reset before the bare env shows it."""

import torch

from gymvec_compat.testing import CounterTask, SameStepCounterEnv

VALUES = (float("nan"), float("inf"), -1e12)


class Diverging(SameStepCounterEnv):
    """Episodes last 2, 3 and 5 steps. The last row's ends on ``value``."""

    def __init__(self, value, ending="terminated", in_reward=False):
        super().__init__(CounterTask(endings=(ending,)))
        self.value, self.in_reward = value, in_reward

    def step(self, action):
        blows_up = (self.count == 4) & self.in_reward
        obs, reward, *rest = super().step(action)
        return obs, reward.masked_fill(blows_up, self.value), *rest

    def _get_observations(self):
        obs = super()._get_observations()
        return torch.where(self.count[:, None] >= 5, self.value, obs)
