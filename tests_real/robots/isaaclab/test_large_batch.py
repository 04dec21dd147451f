"""A stock pose command, on a stand-in arm, that is first resampled late in a large run."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch
from isaaclab_tasks.utils import parse_env_cfg

import gymvec_compat
from tests.helpers import DISABLED, NEXT_STEP, SAME_STEP, as_numpy, assert_same
from tests_real.isaaclab.replay import forked, random_actions
from tests_real.robots.checks import in_modes
from tests_real.robots.isaaclab.tasks import REACH
from tests_real.robots.runs import replay_of

pytestmark = pytest.mark.full

#: A pose for each of so many rows takes more than 256 KiB.
ROWS = 9_400
#: Row t times out on step t, and on this step the commands of all later rows are due.
DUE = 36


@pytest.fixture(scope="module")
def env():
    cfg = parse_env_cfg(REACH, device="cpu", num_envs=ROWS)
    # One physics step for each of the task's, in place of eight, keeps the run to minutes.
    cfg.seed, cfg.decimation, cfg.sim.physics.num_substeps = 0, 1, 1
    cfg.commands.ee_pose.resampling_time_range = ((DUE + 0.5) * cfg.sim.dt,) * 2
    with closing(gym.make(REACH, cfg=cfg).unwrapped) as env:
        env.reset()
        env.step(random_actions(env, 0))
        yield env


def run(env, mode):
    """Each step's outcome, and for the step ``DUE`` the final observation and its replay."""
    envs = gymvec_compat.wrap(env, autoreset_mode=mode) if mode else env
    envs.reset(seed=0)
    env.episode_length_buf[: DUE + 1] = env.max_episode_length - 1 - torch.arange(DUE + 1)
    outcomes, filler = [], np.zeros(ROWS, dtype=bool)
    for step in range(DUE + 1):
        actions = random_actions(env, step)
        if step == DUE:
            before = as_numpy(env.command_manager.get_command("ee_pose"))
            replay = replay_of(env, actions, filler)
        *outcome, info = as_numpy(envs.step(actions))
        outcomes.append(outcome)
        ended = outcome[2] | outcome[3]
        assert ended[step]
        filler = ended & (mode is NEXT_STEP)
        if mode is DISABLED:
            envs.reset(options={"reset_mask": ended})
    resampled = (as_numpy(env.command_manager.get_command("ee_pose")) != before).any(1)
    assert resampled.mean() > 0.99
    return outcomes, info.get("final_obs", outcome[0])["policy"][ended], replay["policy"][ended]


@in_modes()
def test_a_final_observation_holds_the_command_that_was_due_on_its_step(env, mode):
    outcomes, final, replay = forked(run, env, mode)
    if mode is SAME_STEP:
        bare, _, replay = forked(run, env, None)
        assert_same(outcomes, bare)
    assert_same(final, replay)
