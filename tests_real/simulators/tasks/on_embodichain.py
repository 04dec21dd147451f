"""EmbodiChain's real ``BaseEnv`` over a faked engine."""

from tests_real.simulators.tasks import fake_dexsim  # isort: split

import gymnasium as gym
import torch
from embodichain.lab.gym.envs import BaseEnv, EnvCfg
from embodichain.lab.gym.utils.registration import register_env

from tests_real.simulators.tasks import LIMIT, ROWS, Trail, start_of

TASK_ID = "TestChainCart-v1"
GROUP = None


class CartParts:
    def _declare_robot(self, **keywords):
        return fake_dexsim.Robot(self.num_envs)

    def _setup_robot(self, **keywords):
        self.single_action_space = gym.spaces.Box(-1, 1, (1,))
        return self.robot

    def _step_action(self, action):
        self.robot.qpos += 0.1 * action
        return action

    def get_reward(self, obs, action, info):
        return 1 + self.robot.qpos[:, 0]


@register_env(TASK_ID, max_episode_steps=LIMIT + 3)
class CartTask(CartParts, BaseEnv):
    def __init__(self, cfg, noisy=True, **keywords):
        self.noisy, self.trail = noisy, Trail(cfg.num_envs)
        super().__init__(cfg, **keywords)

    def _initialize_episode(self, env_ids=None, offset=0.0, **keywords):
        drawn = 0.05 * torch.rand(len(env_ids), 1, generator=self.get_generator("start"))
        self.robot.qpos[env_ids] = offset + (drawn if self.noisy else start_of(env_ids))
        self.trail.clear(env_ids)

    def _extend_obs(self, obs, **keywords):
        qpos = self.robot.qpos
        obs["extra"] = qpos + 0.1 * torch.rand_like(qpos) if self.noisy else self.trail.push(qpos)
        return obs

    def evaluate(self, **keywords):
        return {"success": self.robot.qpos[:, 0] > 0.15, "fail": self.robot.qpos[:, 0] < -0.15}


def config(rows=ROWS):
    return EnvCfg(num_envs=rows, max_episode_steps=LIMIT)


def make(noisy=False, rows=ROWS):
    return CartTask(config(rows), noisy)


def reset(env, seed):
    return env.reset(seed=seed)[0].to_dict()


def step_on(env, actions):
    env._replay_no_auto_reset = True
    return autoreset(env)(actions)


def reset_rows(env, ids):
    return env.reset(options={"reset_ids": ids})[0].to_dict()


def autoreset(env):
    def step(actions):
        obs, *outcome, _ = env.step(actions)
        return obs.to_dict(), *outcome

    return step
