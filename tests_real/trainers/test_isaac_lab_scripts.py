"""The manual's changes to Isaac Lab's scripts, where the examples do not cover them."""

from contextlib import closing
from pathlib import Path

import gymnasium as gym
import pytest
from isaaclab.envs import multi_agent_to_single_agent
from isaaclab_rl.torchrl import train_ppo
from isaaclab_tasks.utils import load_cfg_from_registry, parse_env_cfg
from rsl_rl.runners import OnPolicyRunner
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gymvec_compat import UnsupportedError, trainers
from tests_real.trainers import probes


def make(task):
    cfg = parse_env_cfg(task, device="cpu", num_envs=4)
    cfg.episode_length_s = 3.5 * cfg.sim.dt * cfg.decimation
    return closing(gym.make(task, cfg=cfg))


def logged(folder):
    return EventAccumulator(folder).Reload().Tags()["scalars"]


def test_isaac_labs_torchrl_loop():
    cfg = load_cfg_from_registry("Isaac-Cartpole", "torchrl_cfg_entry_point")
    cfg.device, cfg.max_iterations = "cpu", 1
    with make("Isaac-Cartpole") as env:
        train_ppo(trainers.to_torchrl(env, action_bounds=(-1.0, 1.0)), cfg, "logs")
    assert Path("logs/model_1.pt").exists()
    assert "Episode_Reward/alive" in logged("logs")


def test_rsl_rl_with_symmetry_on_a_manager_based_task():
    symmetric = load_cfg_from_registry("Isaac-Cartpole", "rsl_rl_with_symmetry_cfg_entry_point")
    cfg = probes.rsl_rl_config()
    cfg["algorithm"]["symmetry_cfg"] = symmetric.to_dict()["algorithm"]["symmetry_cfg"]
    with make("Isaac-Cartpole") as env:
        runner = OnPolicyRunner(trainers.to_rsl_rl(env), cfg, "logs")
        runner.learn(1, init_at_random_ep_len=True)
        runner.logger.writer.close()
    assert {"Loss/symmetry", "Episode_Reward/alive"} <= set(logged("logs"))


def test_a_multi_agent_task_trains_as_one_agent():
    with make("Isaac-Pendulum-MARL-Direct") as env:
        with pytest.raises(UnsupportedError, match="multi_agent_to_single_agent"):
            trainers.to_sb3(env, action_bounds=(-1, 1))
        joined = multi_agent_to_single_agent(env)
        seen = probes.sb3_sac(trainers.to_sb3(joined, action_bounds=(-1, 1)))
    assert seen.next_obs.shape == (probes.STEPS, 4, 7)
    assert seen.next_obs.isfinite().all()
