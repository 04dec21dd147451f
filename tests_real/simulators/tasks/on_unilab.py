"""A manager-based task on UniLab's MuJoCo backend. Its stock tasks download their meshes."""

from pathlib import Path

import torch
from unilab import managers
from unilab.base import registry
from unilab.base.entity import EntityCfg
from unilab.base.scene import SceneCfg
from unilab.envs import mdp
from unilab.envs.manager_based_rl_env import ManagerBasedRlEnvCfg, make_manager_based_rl_env
from unilab.managers._noise.noise_cfg import UniformNoiseCfg
from unilab.managers.recorder_manager import RecorderTerm

from tests_real.simulators.tasks import LIMIT, ROWS, start_of, terms

TASK_ID = "TestCartFlat"
GROUP = "obs"


def position(env):
    return mdp.joint_pos_rel(env)[:, :1]


def last_position(env):
    """During a reset the scene cannot be read, but the newest frame of the history can."""
    return env.state.obs["obs"][:, 4:5]


def place(env, env_ids, noisy):
    start = start_of(torch.arange(env.num_envs)).repeat(1, 2)
    if noisy:
        start = env.rng.uniform(-0.05, 0.05, (env.num_envs, 2))
    mask = torch.zeros(env.num_envs, dtype=torch.bool).index_fill_(0, env_ids, True)
    env.scene["robot"].write_joint_state_to_sim_mask(start, 0 * start, mask)


def config(noisy=False):
    term = managers.ObservationTermCfg
    robot = EntityCfg("cart", joint_names=("slider", "hinge"), actuator_names=("slider",))
    noise = UniformNoiseCfg(n_min=-0.1, n_max=0.1) if noisy else None
    policy = {
        "history": term(func=mdp.joint_pos_rel, history_length=3, noise=noise),
        "delayed": term(func=mdp.joint_vel_rel, delay_min_lag=2, delay_max_lag=2),
    }
    critic = {"action": term(func=mdp.last_action)}
    cfg = ManagerBasedRlEnvCfg(
        scene=SceneCfg(
            model_file=str(Path(__file__).with_name("cart.xml")), entities={"robot": robot}
        ),
        sim_dt=0.0625 / 4,
        ctrl_dt=0.0625,
        max_episode_seconds=LIMIT * 0.0625,
        observations={
            "policy": managers.ObservationGroupCfg(terms=policy, enable_corruption=True),
            "critic": managers.ObservationGroupCfg(terms=critic),
        },
        critic_observation_group="critic",
        actions={"push": mdp.JointEffortActionCfg(entity_name="robot", actuator_names=["slider"])},
        events={"place": managers.EventTermCfg(func=place, mode="reset", params={"noisy": noisy})},
        rewards={"far": managers.RewardTermCfg(func=lambda e: 1 + position(e)[:, 0], weight=1.0)},
        terminations={
            "time_out": managers.TerminationTermCfg(func=mdp.time_out, time_out=True),
            "off_rail": managers.TerminationTermCfg(func=lambda e: position(e)[:, 0].abs() > 0.15),
        },
        metrics={
            "position": managers.MetricsTermCfg(func=lambda env: position(env)[:, 0]),
        },
    )
    if not noisy:
        critic["trail"] = term(func=terms.trail_of(position))
        cfg.curriculum = {
            "note": managers.CurriculumTermCfg(func=terms.curriculum_of(last_position))
        }
        recorder = terms.recorder_of(RecorderTerm, last_position)
        cfg.recorders = {"note": managers.RecorderTermCfg(func=recorder)}
    return cfg


registry.register_env_config(TASK_ID, lambda: config(noisy=True))
registry.register_env(TASK_ID, make_manager_based_rl_env, "mujoco")


def make(noisy=False, rows=ROWS):
    return make_manager_based_rl_env(config(noisy), rows)


def reset(env, seed):
    env.reset()
    return env.reset(seed=seed)[0]


def step_on(env, actions):
    env.set_autoreset(False)
    env._manual_reset_pending.zero_()
    return autoreset(env)(actions)


def reset_rows(env, ids):
    return env.reset(ids)[0]


def autoreset(env):
    def step(actions):
        state = env.step(actions)
        return state.obs, state.reward, state.terminated, state.truncated

    return step
