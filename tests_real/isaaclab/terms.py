"""Changes to a config that work on both versions of Isaac Lab."""

import torch
from isaaclab.envs import mdp
from isaaclab.managers import CommandTerm, CommandTermCfg, ObservationTermCfg, RewardTermCfg
from isaaclab.utils import configclass, modifiers, noise

STEP_DT = 1 / 60
GAUSSIAN = noise.GaussianNoiseCfg(std=0.1)
BIASED = noise.NoiseModelWithAdditiveBiasCfg(
    noise_cfg=GAUSSIAN, bias_noise_cfg=noise.GaussianNoiseCfg(std=0.5, operation="abs")
)


def both(*changes):
    def configure(cfg):
        for change in changes:
            change(cfg)

    return configure


def term_history(cfg):
    cfg.observations.policy.joint_pos_rel.history_length = 3


def group_history(cfg):
    cfg.observations.policy.history_length = cfg.scene.num_envs  # so that no shape tells them apart


def filters(cfg):
    policy = cfg.observations.policy
    policy.joint_pos_rel.modifiers = [modifiers.IntegratorCfg(dt=STEP_DT)]
    policy.joint_vel_rel.modifiers = [modifiers.DigitalFilterCfg(A=[0.5], B=[0.3, 0.2])]


def term_noise(cfg):
    policy = cfg.observations.policy
    policy.enable_corruption = True
    policy.joint_pos_rel.noise, policy.joint_vel_rel.noise = GAUSSIAN.copy(), BIASED.copy()


def direct_noise(cfg):
    cfg.observation_noise_model, cfg.action_noise_model = BIASED.copy(), BIASED.copy()


class Target(CommandTerm):
    """A cart position that drifts on every step, and is drawn anew every three."""

    def __init__(self, cfg, env):
        super().__init__(cfg, env)
        self.target = torch.zeros(self.num_envs, 1)
        self.metrics["updates"] = torch.zeros(self.num_envs)

    @property
    def command(self):
        return self.target

    def _update_metrics(self):
        self.metrics["updates"] += 1

    def _resample_command(self, env_ids):
        spread = torch.rand_like(self.target[env_ids]) * self.cfg.spread
        self.target[env_ids] = self.command_counter[env_ids, None] + spread

    def _update_command(self):
        self.target += 0.01
        if self.cfg.writes:
            robot = self._env.scene["robot"]
            robot.write_joint_velocity_to_sim_index(velocity=robot.data.joint_vel.torch * 0.9)


@configclass
class TargetCfg(CommandTermCfg):
    class_type: type = Target
    resampling_time_range: tuple = (2.5 * STEP_DT, 2.5 * STEP_DT)
    spread: float = 0.0
    writes: bool = False


def command(**settings):
    def configure(cfg):
        cfg.commands = {"target": TargetCfg(**settings)}
        cfg.commands = configclass(type("Commands", (), cfg.commands))()
        params = {"command_name": "target"}
        cfg.observations.policy.target = ObservationTermCfg(mdp.generated_commands, params=params)
        cfg.rewards.target = RewardTermCfg(
            lambda env: mdp.generated_commands(env, "target")[:, 0], weight=1.0
        )

    return configure
