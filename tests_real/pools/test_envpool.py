"""Real EnvPool, against pools of one."""

import functools

import envpool
import gymnasium as gym
import numpy as np
import pytest

from gymvec_compat import UnsupportedError, evaluate, wrap
from gymvec_compat.cli import main
from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP, assert_same, rows_of, step_through
from tests_real.pages import run_section
from tests_real.pools.single_envs import OneRow, assert_follows, assert_same_step, train_ppo

#: A time limit for each task, and whether random actions also terminate it before that.
TASKS = {
    "CartPole-v1": (20, True),
    "Hopper-v4": (20, True),
    "CheetahRun-v1": (9, False),
    "Go1JoystickFlatTerrain-v1": (9, False),
    "Breakout-v5": (25, False),
}


def pool(task="Hopper-v4", num_envs=3, **keywords):
    limit = TASKS[task][0]
    return envpool.make_gymnasium(task, num_envs=num_envs, max_episode_steps=limit, **keywords)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("task", TASKS)
def test_each_row_is_its_single_env(task, mode):
    envs = wrap(pool(task, seed=7), autoreset_mode=mode, array_type="numpy")
    singles = [OneRow(pool(task, 1, seed=7 + row)) for row in range(3)]
    obs, _ = envs.reset()
    assert obs in envs.observation_space
    terminated, truncated = assert_follows(envs, obs, singles, [s.reset()[0] for s in singles], 90)
    assert truncated
    assert terminated or not TASKS[task][1]


def lives(num_envs=3, **keywords):
    return envpool.make_gymnasium("Breakout-v5", num_envs=num_envs, episodic_life=True, **keywords)


class NeverForced(OneRow):
    """Its reset is the pool's own autoreset."""

    def reset(self):
        return rows_of(self._pool.step(np.zeros(1, int))[0], 0), {}


@pytest.mark.parametrize("mode", [SAME_STEP, DISABLED])
def test_a_lost_life_does_not_restart_the_game(mode):
    envs = wrap(lives(2, seed=7), autoreset_mode=mode, array_type="numpy")
    singles = [NeverForced(lives(1, seed=7 + row)) for row in range(2)]
    first_obs = [OneRow.reset(single)[0] for single in singles]
    assert assert_follows(envs, envs.reset()[0], singles, first_obs, 170)[0] >= 10  # Whole games.


def test_a_masked_reset_restarts_the_game_of_running_rows_only():
    envs = wrap(lives(), autoreset_mode=DISABLED, array_type="numpy")
    envs.reset()
    step_through(envs, [1, 1, 1], 10)
    envs.reset(options={"reset_mask": [False, True, False]})  # So that it is the last to end.
    while not (ended := envs.step([1, 1, 1])[2]).any():
        pass
    assert not ended.all()
    info = envs.reset(options={"reset_mask": [True] * 3})[1]
    assert info["lives"].tolist() == np.where(ended, 4, 5).tolist()
    assert envs.reset(options={"reset_mask": ended})[1]["lives"][ended].min() == 5


def test_next_step_is_the_bare_run_with_its_info():
    envs, bare = wrap(pool(), autoreset_mode=NEXT_STEP, array_type="numpy"), pool()
    assert_same(envs.reset(), bare.reset())
    for _ in range(50):
        actions = envs.action_space.sample()
        assert_same_step(envs.step(actions), bare.step(actions))


def test_final_info_is_from_before_the_reset():
    envs = wrap(pool("CheetahRun-v1"))
    envs.reset()
    for _ in range(9):
        info = envs.step(envs.action_space.sample())[4]
    assert info["final_info"]["elapsed_step"].tolist() == [9] * 3
    assert info["elapsed_step"].tolist() == [0] * 3


@pytest.mark.parametrize("seed", [5, [9, 2, 4]])
def test_a_seed_gives_the_pool_that_was_made_with_it(seed):
    envs = wrap(pool(seed=[1, 1, 1], reset_noise_scale=0.05), array_type="numpy")
    bare = pool(seed=seed, reset_noise_scale=0.05)
    assert_same(envs.reset(seed=seed), bare.reset())
    assert envs.unwrapped.native.config["reset_noise_scale"] == 0.05
    assert_same(envs.unwrapped.native.reset()[0], bare.reset()[0])


def test_a_masked_reset_speaks_of_its_own_rows_only():
    envs = wrap(pool(), autoreset_mode=DISABLED, array_type="numpy")
    envs.reset()
    before = envs.step(envs.action_space.sample())[0]
    obs, info = envs.reset(options={"reset_mask": [False, True, False]})
    assert_same(rows_of(obs, [0, 2]), rows_of(before, [0, 2]))
    assert info["_elapsed_step"].tolist() == [False, True, False]


@pytest.mark.parametrize(
    "asked",
    [
        {"seed": 2**31 - 2},
        {"seed": 1, "options": {"reset_mask": [True, False, False]}},
        {"options": {"level": 1}},
    ],
)
def test_a_reset_that_it_cannot_honour_costs_nothing(asked):
    envs = wrap(pool())
    envs.reset()
    with pytest.raises(ValueError, match="EnvPool"):
        envs.reset(**asked)
    assert envs.step(envs.action_space.sample())[4]["elapsed_step"].tolist() == [1] * 3


def test_other_kinds_of_pool_are_refused():
    with pytest.raises(UnsupportedError, match="without batch_size"):
        wrap(pool(batch_size=2))
    with pytest.raises(UnsupportedError, match="make_gymnasium"):
        wrap(envpool.make_dm("CartPole-v1", num_envs=2))


def test_a_pool_inside_wrappers_is_refused_with_a_remedy():
    clip = functools.partial(gym.wrappers.vector.ClipReward, max_reward=0.5)
    mask = {"reset_mask": [True, False, False]}
    envs = wrap(clip(pool("CartPole-v1")), native_reset="mask")
    envs.reset()
    with pytest.raises(UnsupportedError, match="pass those in wrappers="):
        envs.reset(options=mask)
    envs = wrap(pool("CartPole-v1"), wrappers=[clip])
    envs.reset()
    envs.reset(options=mask)
    assert envs.step([0, 0, 0])[1].tolist() == [0.5] * 3


def test_the_check_command_passes(task_id):
    gym.register(task_id, vector_entry_point=functools.partial(pool, "Hopper-v4"))
    assert main(["check", task_id, "--num-envs", "4"]) == 0


def test_evaluate_counts_whole_episodes():
    report = evaluate(wrap(pool("CheetahRun-v1")), lambda obs: np.zeros((3, 6)), episodes=6, seed=0)
    assert [each.length for each in report.episodes] == [9] * 6


def test_sb3_trains():
    episodes = train_ppo(pool(), "MlpPolicy", 32)
    assert max(each["l"] for each in episodes) == 20


def test_the_manuals_example_runs():
    assert run_section("EnvPool")["obs"].shape == (8, 27)
