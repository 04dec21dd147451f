"""What a lab adds to the template's cart-pole: a term, an event and a ``step`` of its own.

The test copies this beside the config that the template has written.
"""

import os

import torch
from isaaclab.envs import ManagerBasedRLEnv
from isaaclab.managers import EventTermCfg, ObservationTermCfg
from isaaclab.utils import configclass

from gymvec_compat import Profile

from .env_cfg import BalanceEnvCfg


def pole_height(env):
    return env.scene["robot"].data.joint_pos.torch[:, 1:].cos()


def gust(env, env_ids):
    robot = env.scene["robot"]
    speeds = robot.data.joint_vel.torch[env_ids] + torch.randn(len(env_ids), 2, device=env.device)
    robot.write_joint_velocity_to_sim_index(velocity=speeds, env_ids=env_ids)


def clamped(obs):
    return {name: group.clamp(-1, 1) for name, group in obs.items()}


@configclass
class OwnCfg(BalanceEnvCfg):
    def __post_init__(self):
        super().__post_init__()
        self.episode_length_s = 0.1
        self.observations.policy.height = ObservationTermCfg(func=pole_height, history_length=2)
        self.events.gust = EventTermCfg(func=gust, mode="interval", interval_range_s=(0.01, 0.05))


class OwnEnv(ManagerBasedRLEnv):
    gymvec_profile = Profile(postprocess=clamped)

    def step(self, action):
        if str(self.common_step_counter) == os.environ.get("CTRL_C_AT_STEP"):
            raise KeyboardInterrupt  # play goes on until its user stops it.
        obs, reward, terminated, truncated, extras = super().step(action)
        extras["is_success"] = truncated.clone()
        return clamped(obs), reward, terminated, truncated, extras
