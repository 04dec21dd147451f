"""Real ALE, against its single env and against vector envs of one row."""

import gymnasium as gym
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv

from gymvec_compat import UnsupportedError, wrap
from gymvec_compat.cli import main
from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP, assert_same, step_through
from tests_real.pages import run_section
from tests_real.pools.single_envs import OneRow, assert_follows, assert_same_step, train_ppo


def breakout(num_envs=3, **keywords):
    settings = {"max_num_frames_per_episode": 140, "episodic_life": True} | keywords
    return AtariVectorEnv("breakout", num_envs, **settings)


def raw_breakout(**keywords):
    screen = {"img_height": 210, "img_width": 160, "stack_num": 1, "maxpool": False}
    plain = {"frameskip": 1, "noop_max": 0, "use_fire_reset": False}
    return AtariVectorEnv("breakout", 3, **screen, **plain, **keywords)


def single_breakout(**keywords):
    plain = {"obs_type": "grayscale", "frameskip": 1, "repeat_action_probability": 0.0}
    env = gym.make("ALE/Breakout-v5", **plain, **keywords)
    return gym.wrappers.ReshapeObservation(env, (1, 210, 160))


@pytest.mark.parametrize(
    ("own_mode", "mode"),
    [(NEXT_STEP, mode) for mode in MODES] + [(SAME_STEP, SAME_STEP), (SAME_STEP, DISABLED)],
)
def test_each_row_is_a_vector_env_of_one(own_mode, mode):
    sticky = {"repeat_action_probability": 0.25}
    source = breakout(autoreset_mode=own_mode, **sticky)
    envs = wrap(source, autoreset_mode=mode, array_type="numpy")
    singles = [OneRow(breakout(1, **sticky)) for _ in range(3)]
    first_obs = [single.reset(seed=7 + row)[0] for row, single in enumerate(singles)]
    assert assert_follows(envs, envs.reset(seed=7)[0], singles, first_obs, 150).all()


@pytest.mark.parametrize("mode", MODES)
def test_raw_frames_are_those_of_the_single_env(mode):
    envs = wrap(raw_breakout(), autoreset_mode=mode, array_type="numpy", max_episode_steps=60)
    singles = [single_breakout(max_episode_steps=60) for _ in range(3)]
    first_obs = [single.reset(seed=row)[0] for row, single in enumerate(singles)]
    assert assert_follows(envs, envs.reset(seed=0)[0], singles, first_obs, 130).any()


def test_ale_itself_takes_no_frame_on_the_step_that_it_ends():
    """The manual states this limit."""
    bare, single = raw_breakout(max_num_frames_per_episode=60), single_breakout()
    bare.reset(seed=0)
    single.reset(seed=0)
    frames = [(bare.step(np.ones(3, int))[0][0], single.step(1)[0]) for _ in range(60)]
    assert_same(frames[-1][0], frames[-2][1])
    assert (frames[-1][0] != frames[-1][1]).any()


def test_next_step_is_the_bare_run_with_its_info():
    envs, bare = wrap(breakout(), autoreset_mode=NEXT_STEP, array_type="numpy"), breakout()
    assert_same(envs.reset(seed=0), bare.reset(seed=0))
    for _ in range(80):
        actions = envs.action_space.sample()
        assert_same_step(envs.step(actions), bare.step(actions))


@pytest.mark.parametrize("own_mode", [NEXT_STEP, SAME_STEP])
def test_final_info_never_describes_the_new_episode(own_mode):
    envs = wrap(breakout(autoreset_mode=own_mode, max_num_frames_per_episode=9999))
    envs.reset(seed=0)
    while not (result := envs.step([1, 1, 1]))[2].any():
        pass
    ended, info = result[2], result[4]
    assert (info["lives"][ended] == 5).all()
    if own_mode is NEXT_STEP:
        assert (info["final_info"]["lives"][ended] == 4).all()
    else:
        assert "lives" not in info["final_info"]


@pytest.mark.parametrize("mode", [SAME_STEP, DISABLED])
def test_lives_go_as_under_ales_own_autoreset(mode):
    def lives_at_endings(envs):
        envs.reset(seed=0)
        results = step_through(envs, np.ones(1, int), 55)
        return [info.get("final_info", info)["lives"][0] for *_, end, _, info in results if end[0]]

    bare, source = (breakout(1, max_num_frames_per_episode=9999) for _ in range(2))
    envs = wrap(source, autoreset_mode=mode, array_type="numpy")
    assert lives_at_endings(envs) == lives_at_endings(bare) == [4, 4]


@pytest.mark.parametrize("seed", [40, [0, 0, 42]])
def test_a_masked_reset_gives_a_row_its_own_seed(seed):
    envs = wrap(breakout(), array_type="numpy")
    envs.reset(seed=0)
    _, info = envs.reset(seed=seed, options={"reset_mask": np.array([False, False, True])})
    starts = [breakout(1).reset(seed=each)[1]["episode_frame_number"][0] for each in (42, 40)]
    assert info["episode_frame_number"][2] == starts[0] != starts[1]


def test_an_asynchronous_env_is_refused():
    with pytest.raises(UnsupportedError, match="without batch_size"):
        wrap(breakout(batch_size=2))


def test_the_check_command_passes(task_id):
    gym.register(task_id, vector_entry_point=breakout)
    assert main(["check", task_id, "--num-envs", "3", "--steps", "40"]) == 0


def test_sb3_trains():
    assert train_ppo(breakout(), "CnnPolicy", 16)


def test_the_manuals_example_runs():
    assert run_section("ALE")["obs"].shape == (8, 4, 84, 84)
