"""A ``TorchEnv`` without managers. UniLab's backend runs, but the task moves the cart itself."""

import gymnasium as gym
import numpy as np
import torch
from unilab.base.torch_env import TorchEnv

from tests_real.simulators.tasks import ROWS, on_unilab, start_of
from tests_real.simulators.tasks.on_unilab import autoreset

GROUP = "obs"


class PlainCart(TorchEnv):
    def __init__(self, managed, noisy):
        super().__init__(managed.cfg, managed.backend, managed.num_envs)
        self.managed = lambda: managed
        self.noisy, self.generator = noisy, torch.Generator()
        self.position = torch.zeros(self.num_envs, 1)

    @property
    def obs_groups_spec(self):
        return {"obs": 1}

    @property
    def action_space(self):
        return gym.spaces.Box(-1.0, 1.0, (1,), np.float64)

    def reset(self, env_ids=None):
        self.position[env_ids] = start_of(env_ids)
        if self.noisy:
            self.position[env_ids] = 0.05 * torch.rand(len(env_ids), 1, generator=self.generator)
        return {"obs": self.position.clone()}, {}

    def apply_action(self, actions, state):
        self.position += 0.1 * actions
        return actions

    def update_state(self, state):
        far = self.position[:, 0]
        return state.replace(
            obs={"obs": self.position.clone()}, reward=1 + far, terminated=far.abs() > 0.15
        )


def make(noisy=False, rows=ROWS):
    return PlainCart(on_unilab.make(rows=rows), noisy)


def reset(env, seed):
    env.generator.manual_seed(seed)
    return env.init_state().obs


def step_on(env, actions):
    env.set_autoreset(False)
    return autoreset(env)(actions)


def reset_rows(env, ids):
    env.state.info["steps"][ids] = 0
    return env.reset(ids)[0]
