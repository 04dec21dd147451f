"""Starting Go2, a stand-in robot, from a saved state. The oracle is the bare env's ``reset_to``."""

import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

from gymvec_compat import wrap, wrappers
from gymvec_compat.arrays.trees import copy_tree, row_of
from tests.helpers import DISABLED, as_numpy, assert_same
from tests_real.isaaclab.replay import forked
from tests_real.robots.checks import in_modes
from tests_real.robots.isaaclab.tasks import GO2, config

#: Row 0 has just ended when it is restored, and row 2 is running.
RESTORED, OTHERS = torch.tensor([0, 2]), [1, 3]
ACTIONS = 0.3 * torch.linspace(-1, 1, 48).reshape(4, 12)
STACK = [partial(wrappers.FrameStackObservation, stack_size=2), wrappers.RecordEpisodeStatistics]


def quiet_config():
    """No noise, pushes or random commands, so that a state decides what follows."""
    cfg = config(GO2)
    cfg.observations.policy.enable_corruption, cfg.observations.policy.history_length = False, 2
    cfg.observations.policy.velocity_commands = cfg.events.push_robot = None
    return cfg


@pytest.fixture(scope="module")
def env():
    env = gym.make(GO2, cfg=quiet_config()).unwrapped
    play(env, lambda state: env.reset_to(state, RESTORED))  # This loads the kernels, for all forks.
    yield env
    env.close()


def play(envs, restore):
    """Save after one step, restore after three, and take one more."""
    env = getattr(envs, "native", envs)
    envs.reset(seed=0)
    env.episode_length_buf[0] = env.max_episode_length - 3
    envs.step(ACTIONS)
    state = copy_tree(row_of(env.scene.get_state(), RESTORED))
    envs.step(ACTIONS)
    before, _, _, truncated, _ = as_numpy(envs.step(ACTIONS))
    assert truncated.tolist() == [True, False, False, False]
    restored = as_numpy(restore(state)[0])
    after, reward, *_ = as_numpy(envs.step(-ACTIONS))
    return before, restored, after, reward


@in_modes()
@pytest.mark.parametrize("owner", ["task", "scene"])
def test_restored_rows_start_anew_and_the_others_go_on(env, mode, owner):
    def ours():
        envs = wrap(env, autoreset_mode=mode, obs_group="policy", wrappers=STACK)
        reset_to = env.reset_to if owner == "task" else env.scene.reset_to
        mask = torch.tensor([True, False, True, False])

        def restore(state):
            return envs.reset(options={"reset_mask": mask, "set_state": partial(reset_to, state)})

        with warnings.catch_warnings():
            warnings.filterwarnings("error", message="Rows")
            return *play(envs, restore), as_numpy(envs.episode_lengths), envs.episode_count

    _, first, second, _ = forked(play, env, lambda state: env.reset_to(state, RESTORED))
    _, reset, undisturbed, _ = forked(play, env, lambda state: (env.obs_buf,))
    before, restored, after, reward, lengths, episodes = forked(ours)

    rows = RESTORED.tolist()
    first, second = first["policy"][rows], second["policy"][rows]
    assert np.abs(first - reset["policy"][rows]).max() > 0.1
    assert_same(restored[rows], np.stack([first, first], axis=1))
    assert_same(after[rows], np.stack([first, second], axis=1), atol=1e-4)
    assert (reward[rows] != 0).all()
    assert_same(restored[OTHERS], before[OTHERS])
    assert_same(after[OTHERS, 1], undisturbed["policy"][OTHERS], atol=1e-4)
    assert (lengths.tolist(), episodes) == ([1, 4, 1, 4], 1)


def test_the_tasks_own_attributes(env):
    def ask():
        envs = wrap(env, autoreset_mode=DISABLED, wrappers=STACK)
        envs.reset(seed=[5, 6, 5, 7])
        turns = as_numpy(env.scene["robot"].data.root_quat_w.torch)
        envs.set_attr("episode_length_buf", [0, 1, 2, 3])
        lengths = as_numpy(envs.get_attr("episode_length_buf"))
        return envs.step_dt, envs.call("_max_episode_steps"), lengths, turns

    step_dt, limits, lengths, turns = forked(ask)
    assert (step_dt, limits) == (pytest.approx(0.02), (6,) * 4)
    assert_same(lengths, [0, 1, 2, 3])
    assert_same(turns[0], turns[2], atol=1e-6)
    assert np.abs(turns[0] - turns[1]).max() > 0.01
