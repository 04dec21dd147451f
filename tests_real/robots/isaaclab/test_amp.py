"""AMP's poses, which its observation pass writes into info. A stand-in, with Go2's physics."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from isaaclab_tasks.utils import parse_env_cfg

from gymvec_compat import wrap
from tests.helpers import SAME_STEP, as_numpy, assert_same
from tests_real.isaaclab.replay import forked
from tests_real.robots.checks import in_modes
from tests_real.robots.isaaclab.tasks import GO2

AMP = "IsaacContrib-Humanoid-AMP-Walk-Direct"


@pytest.fixture(scope="module")
def env():
    cfg = parse_env_cfg(AMP, device="cpu", num_envs=3)
    cfg.sim.physics, cfg.early_termination = parse_env_cfg(GO2, device="cpu").sim.physics, False
    env = gym.make(AMP, cfg=cfg).unwrapped
    second_step(env, ends=True)  # This loads the kernels, for all forks.
    yield env
    env.close()


def second_step(envs, ends):
    env = getattr(envs, "native", envs)
    envs.reset(seed=0)
    env.episode_length_buf[1] = env.max_episode_length - 3 if ends else 0
    actions = torch.full(env.action_space.shape, 0.1)
    envs.step(actions)
    *_, truncated, info = as_numpy(envs.step(actions))
    assert truncated.tolist() == [False, ends, False]
    return info


@in_modes()
def test_an_ended_row_has_its_last_pose(env, mode):
    last, after_reset = (forked(second_step, env, ends)["amp_obs"] for ends in (False, True))
    assert np.abs(last[1] - after_reset[1]).max() > 0.01
    info = forked(lambda: second_step(wrap(env, autoreset_mode=mode), ends=True))
    if mode is SAME_STEP:
        assert_same(info["amp_obs"], after_reset)
        assert_same(info["final_info"]["amp_obs"][1], last[1])
    else:
        assert_same(info["amp_obs"], last)
