"""mjlab's stock cartpole, with history, delay, a command and a term that has state."""

from dataclasses import dataclass

import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.managers import command_manager, recorder_manager
from mjlab.managers.curriculum_manager import CurriculumTermCfg
from mjlab.managers.event_manager import EventTermCfg
from mjlab.managers.observation_manager import ObservationTermCfg
from mjlab.managers.termination_manager import TerminationTermCfg
from mjlab.tasks.registry import load_env_cfg
from mjlab.utils.noise import UniformNoiseCfg

from tests_real.simulators.tasks import LIMIT, ROWS, start_of, terms

TASK_ID = "Mjlab-Cartpole-Balance"
GROUP = "actor"


def position(env):
    return env.scene["cartpole"].data.joint_pos[:, :1]


def place(env, env_ids):
    start = torch.cat([start_of(env_ids)] * 2, dim=1)
    env.scene["cartpole"].write_joint_state_to_sim(start, 0 * start, env_ids=env_ids)


class Updates(command_manager.CommandTerm):
    """Its metric counts its updates, as the stock velocity command's sums its errors."""

    def __init__(self, cfg, env):
        super().__init__(cfg, env)
        self.metrics["count"] = torch.zeros(env.num_envs)

    @property
    def command(self):
        return self.metrics["count"][:, None]

    def _update_metrics(self):
        self.metrics["count"] += 1

    def _resample_command(self, env_ids):
        pass

    def _update_command(self, env_ids):
        pass


@dataclass(kw_only=True)
class UpdatesCfg(command_manager.CommandTermCfg):
    def build(self, env):
        return Updates(self, env)


def config(noisy=False, rows=ROWS):
    cfg = load_env_cfg(TASK_ID)
    cfg.scene.num_envs, cfg.decimation, cfg.sim.mujoco.timestep = rows, 1, 0.0625
    cfg.episode_length_s = LIMIT * 0.0625
    noise = UniformNoiseCfg(n_min=-0.1, n_max=0.1) if noisy else None
    cfg.observations["actor"].terms |= {
        "history": ObservationTermCfg(func=position, history_length=3, noise=noise),
        "delayed": ObservationTermCfg(func=position, delay_min_lag=2, delay_max_lag=2),
    }
    critic = cfg.observations["critic"]
    critic.concatenate_terms = False
    # Unlike joint positions, this is right only after a forward pass.
    critic.terms["links"] = ObservationTermCfg(
        func=lambda env: env.scene["cartpole"].data.body_link_pos_w
    )
    cfg.terminations["off_rail"] = TerminationTermCfg(
        func=lambda env: position(env)[:, 0].abs() > 0.15
    )
    if not noisy:
        cfg.events = {"place": EventTermCfg(func=place, mode="reset")}
        cfg.commands = {"updates": UpdatesCfg(resampling_time_range=(9.0, 9.0))}
        critic.terms |= {
            "trail": ObservationTermCfg(func=terms.trail_of(position)),
            "updates": ObservationTermCfg(func=lambda e: e.command_manager.get_command("updates")),
        }
        cfg.curriculum = {"note": CurriculumTermCfg(func=terms.curriculum_of(position))}
        recorder = terms.recorder_of(recorder_manager.RecorderTerm, position)
        cfg.recorders = {"note": recorder_manager.RecorderTermCfg(func=recorder)}
    return cfg


def make(noisy=False, rows=ROWS):
    return ManagerBasedRlEnv(config(noisy, rows), "cpu")


def reset(env, seed):
    return env.reset(seed=seed)[0]


def step_on(env, actions):
    env.cfg.auto_reset = False
    env._manual_reset_pending.zero_()
    return env.step(actions)[:4]


def reset_rows(env, ids):
    return env.reset(env_ids=ids)[0]


def autoreset(env):
    return lambda actions: env.step(actions)[:4]
