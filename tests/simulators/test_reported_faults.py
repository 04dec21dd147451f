"""Faults that people report against such layers, each with its right value.

Three rows whose episodes last 2, 3 and 5 steps. The observation is the step count.
"""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from gymvec_compat import register, wrap
from gymvec_compat.testing.mocks import (
    CounterTask,
    DisabledCounterEnv,
    IdResetCounterEnv,
    MaskResetCounterEnv,
    SameStepCounterEnv,
)
from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP, assert_same, step_through

ACTIONS = torch.zeros(3, 1)
ROW_0 = {"reset_mask": [True, False, False]}
HISTORY = CounterTask(observation_space=spaces.Box(0, 9, (3,)), history=3)
STYLES = [SameStepCounterEnv, DisabledCounterEnv, MaskResetCounterEnv, IdResetCounterEnv]


def started(env, **options):
    envs = wrap(env, **options)
    envs.reset()
    return envs


@pytest.mark.parametrize("style", STYLES)
def test_the_final_observation_is_kept(style):
    obs, _, _, _, info = step_through(started(style()), ACTIONS, 2)[-1]
    assert obs[:, 0].tolist() == [0, 2, 2]
    assert info["final_obs"][:, 0].tolist() == [2, 2, 2]
    assert info["_final_obs"].tolist() == [True, False, False]


def test_no_mask_outlives_its_step():
    info = step_through(started(SameStepCounterEnv()), ACTIONS, 7)[-1][4]
    assert not {"final_obs", "_final_obs", "final_info", "_final_info"} & info.keys()


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("mode", MODES)
def test_a_masked_reset_neither_doubles_history_nor_keeps_the_old_episode(style, mode):
    envs = started(style(HISTORY), autoreset_mode=mode)
    envs.step(ACTIONS)
    envs.step(ACTIONS)
    obs, _ = envs.reset(options=ROW_0)
    assert obs[0].tolist() == [0, 0, 0]
    assert obs[2].tolist() == [0, 1, 2]
    assert envs.step(ACTIONS)[0][2].tolist() == [1, 2, 3]


@pytest.mark.parametrize("mode", MODES)
def test_a_reset_that_clears_the_reward_does_not_reach_the_caller(mode):
    results = step_through(started(SameStepCounterEnv(), autoreset_mode=mode), ACTIONS, 2)
    assert results[-1][1].tolist() == [1, 1, 1]


def test_kept_outputs_are_not_overwritten():
    results = step_through(started(SameStepCounterEnv()), ACTIONS, 10)
    assert [obs[:, 0].tolist() for obs, *_ in results] == [
        [t % 2, t % 3, t % 5] for t in range(1, 11)
    ]


@pytest.mark.parametrize("style", STYLES)
def test_a_masked_reset_cancels_the_pending_one(style):
    envs = started(style(), autoreset_mode=NEXT_STEP)
    step_through(envs, ACTIONS, 2)
    envs.reset(options=ROW_0)
    obs, reward, *_ = envs.step(ACTIONS)
    assert (obs[0].item(), reward[0].item()) == (1, 1)


def test_the_reset_step_is_not_counted():
    wrappers = [gym.wrappers.vector.RecordEpisodeStatistics]
    envs = started(SameStepCounterEnv(), autoreset_mode=NEXT_STEP, wrappers=wrappers)
    infos = [result[4] for result in step_through(envs, ACTIONS, 8)]
    lengths = [i["episode"]["l"][0].item() for i in infos if "episode" in i and i["_episode"][0]]
    assert lengths == [2, 2, 2]


@pytest.mark.parametrize("through_gym_make", [False, True])
def test_a_registered_time_limit_counts_for_each_row(task_id, through_gym_make):
    gym.register(task_id, SameStepCounterEnv, max_episode_steps=4, disable_env_checker=True)
    register(task_id)
    envs = wrap(gym.make(task_id)) if through_gym_make else gym.make_vec(task_id)
    envs.reset()
    truncated = torch.stack([result[3] for result in step_through(envs, ACTIONS, 8)])
    assert_same(truncated, np.array([[t % n == 0 for n in (2, 3, 4)] for t in range(1, 9)]))


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("mode", [SAME_STEP, NEXT_STEP])
def test_each_episode_is_logged_once_and_without_filler(style, mode):
    envs = started(style(CounterTask(lengths=(2, 50, 50))), autoreset_mode=mode)
    logs = [result[4].get("log") for result in step_through(envs, ACTIONS, 6)]
    episode = [None] * (mode is NEXT_STEP) + [None, {"episode_return": 2.0}]
    assert logs == (episode * 3)[:6]


@pytest.mark.parametrize("value", [1, 1.0, True, "timeout", torch.tensor(1.0), np.float32(1)])
def test_a_log_entry_that_repeats_its_value_is_still_new(value):
    class Env(SameStepCounterEnv):
        def _reset_idx(self, env_ids):
            log = self.extras.get("log", {})
            super()._reset_idx(env_ids)
            self.extras["log"] = log
            log["constant"] = value

    envs = started(Env(CounterTask(lengths=(2, 2, 2))))
    logs = [result[4].get("log") for result in step_through(envs, ACTIONS, 4)]
    assert logs == [None, {"constant": value}] * 2


def test_a_group_that_the_declared_space_omits_is_in_ours():
    class Env(SameStepCounterEnv):
        def _get_observations(self):
            image = torch.full((3, 2, 2), 200, dtype=torch.uint8)
            return {"policy": super()._get_observations(), "critic": image}

    envs = wrap(Env(), array_type="numpy")
    obs, _ = envs.reset()
    assert obs in envs.observation_space
    assert envs.single_observation_space["critic"] == spaces.Box(0, 255, (2, 2), np.uint8)


def test_the_seed_is_applied_before_the_scene_is_built(task_id):
    class Env(SameStepCounterEnv):
        def __init__(self):
            super().__init__()
            self.scene = (torch.rand(1).item(), np.random.rand())

    gym.register(task_id, Env)
    register(task_id)
    first, second, other = (gym.make_vec(task_id, seed=s).native.scene for s in (1, 1, 2))
    assert first == second
    assert first[0] != other[0]
    assert first[1] != other[1]


@pytest.mark.parametrize("built_inside", [False, True])
def test_a_masked_reset_works_after_a_step_in_inference_mode(built_inside):
    class Env(SameStepCounterEnv):
        def step(self, action):
            self.count = self.count.clone()
            return super().step(action)

    with torch.inference_mode(built_inside):
        envs = started(Env(HISTORY), autoreset_mode=DISABLED)
    with torch.inference_mode():
        obs = envs.step(ACTIONS)[0]
    obs += 1
    assert envs.reset(options=ROW_0)[0].tolist() == [[0, 0, 0], [0, 0, 1], [0, 0, 1]]
