"""A point mass as each kind of Isaac Lab 2 env. It moves in torch, since the engine is faked."""

import torch
from isaaclab.envs import (
    DirectMARLEnv,
    DirectMARLEnvCfg,
    DirectRLEnv,
    DirectRLEnvCfg,
    ManagerBasedRLEnvCfg,
    mdp,
)
from isaaclab.managers import (
    ActionTerm,
    ActionTermCfg,
    EventTermCfg,
    ObservationGroupCfg,
    ObservationTermCfg,
    RewardTermCfg,
    TerminationTermCfg,
)
from isaaclab.scene import InteractiveSceneCfg
from isaaclab.sim import SimulationCfg
from isaaclab.utils import configclass

from tests_real.isaaclab.terms import STEP_DT


def state(env):
    """Position and velocity, kept on the scene as an engine's would be."""
    return vars(env.scene).setdefault("state", torch.zeros(env.num_envs, 2))


def accelerate(env, force):
    state(env)[:, 1] += force[:, 0]
    state(env)[:, 0] += 0.1 * state(env)[:, 1]


def scatter(env, env_ids):
    state(env)[env_ids] = torch.rand(len(env_ids), 2) - 0.5


def is_far(env):
    return state(env)[:, 0].abs() > 0.7


def common_settings(cfg):
    cfg.scene = InteractiveSceneCfg(num_envs=4, env_spacing=1.0)
    cfg.sim = SimulationCfg(dt=STEP_DT, device="cpu", save_logs_to_file=False)
    cfg.decimation, cfg.episode_length_s, cfg.seed = 1, 5.5 * STEP_DT, 0


class Force(ActionTerm):
    def __init__(self, cfg, env):
        self.cfg, self._env, self._debug_vis_handle = cfg, env, None
        self.force = torch.zeros(env.num_envs, 1)

    action_dim = 1
    raw_actions = processed_actions = property(lambda self: self.force)

    def process_actions(self, actions):
        self.force[:] = actions

    def apply_actions(self):
        accelerate(self._env, self.force)


def terms(base=object, **members):
    return configclass(type("TermsCfg", (base,), members))()


@configclass
class ManagerCfg(ManagerBasedRLEnvCfg):
    def __post_init__(self):
        common_settings(self)
        policy = terms(
            ObservationGroupCfg,
            joint_pos_rel=ObservationTermCfg(lambda env: state(env)[:, :1]),
            joint_vel_rel=ObservationTermCfg(lambda env: state(env)[:, 1:]),
        )
        self.observations = terms(policy=policy)
        self.actions = terms(force=ActionTermCfg(class_type=Force, asset_name="none"))
        self.events = terms(scatter=EventTermCfg(scatter, mode="reset"))
        self.rewards = terms(near=RewardTermCfg(lambda env: -state(env)[:, 0].abs(), weight=1.0))
        self.terminations = terms(
            time_out=TerminationTermCfg(mdp.time_out, time_out=True), far=TerminationTermCfg(is_far)
        )


@configclass
class DirectCfg(DirectRLEnvCfg):
    observation_space, action_space = 4, 1

    def __post_init__(self):
        common_settings(self)


class _PointMass:
    def _setup_scene(self):
        self.previous = torch.zeros(self.cfg.scene.num_envs, 2)

    def _apply_action(self):
        accelerate(self, self.force)

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        scatter(self, env_ids)
        self.previous[env_ids] = 0

    def observe(self):
        obs = torch.cat([state(self), self.previous], dim=1)
        self.previous[:] = state(self)
        return obs

    def is_late(self):
        return self.episode_length_buf >= self.max_episode_length


class DirectTask(_PointMass, DirectRLEnv):
    def _pre_physics_step(self, actions):
        self.force = actions

    def _get_observations(self):
        return {"policy": self.observe()}

    def _get_rewards(self):
        return -state(self)[:, 0].abs()

    def _get_dones(self):
        return is_far(self), self.is_late()


@configclass
class MultiAgentCfg(DirectMARLEnvCfg):
    def __post_init__(self):
        common_settings(self)
        self.possible_agents, self.state_space = ["left", "right"], 0
        self.observation_spaces = {"left": 4, "right": 2}
        self.action_spaces = {"left": 1, "right": 1}


class MultiAgentTask(_PointMass, DirectMARLEnv):
    def _pre_physics_step(self, actions):
        self.force = actions["left"] - actions["right"]

    def _get_observations(self):
        return {"left": self.observe(), "right": state(self)}

    def _get_rewards(self):
        return {"left": state(self)[:, 0].clone(), "right": state(self)[:, 1].clone()}

    def _get_dones(self):
        agents = self.cfg.possible_agents
        return dict.fromkeys(agents, is_far(self)), dict.fromkeys(agents, self.is_late())
