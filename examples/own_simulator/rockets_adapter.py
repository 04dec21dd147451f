"""An adapter for it: ``gymvec_compat.wrap(RocketsAdapter(Rockets(4)))`` has all three modes."""

import gymnasium as gym
import numpy as np
import torch

from gymvec_compat import Simulator


class RocketsAdapter(Simulator):
    def __init__(self, env):
        super().__init__(env)
        self.num_envs = env.count
        self.device = "cpu"
        self.single_observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
        self.single_action_space = gym.spaces.Box(0.0, 1.0, (1,))
        self._did_relaunch, env.relaunch = env.relaunch, False

    def check_reset(self, rows, seed, options):
        if options:
            raise ValueError(f"Rockets has no reset options, but got {list(options)}.")

    def reset(self, seed, options):
        return self.reset_rows(torch.arange(self.num_envs), options)

    def reset_rows(self, ids, options):
        self.native.launch(ids)
        return self.native.height, {"ticks": self.native.ticks}

    def step(self, actions):
        arrived, out_of_time = self.native.tick(actions)
        info = {"ticks": self.native.ticks}
        return self.native.height, arrived.float(), arrived, out_of_time, info

    def generators(self):
        return [self.native.random]

    def close(self):
        self.native.relaunch = self._did_relaunch
        super().close()
