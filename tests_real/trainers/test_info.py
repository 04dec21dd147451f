"""What the bare env tells a trainer still arrives, and an ended row's info is its last step's."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv
from torchrl.collectors import Collector
from torchrl.envs.utils import check_env_specs

from gymvec_compat import UnsupportedError, evaluate, trainers, wrap, wrappers
from gymvec_compat.testing.mocks import SameStepCounterEnv, counter_vector_env
from tests.helpers import MODES, assert_same
from tests.trainers.counters import GROUPS, STEPS, TASK, bare, counter_truth

ROWS = len(TASK.lengths)
ACTIONS = torch.zeros(ROWS, 1)
COUNTS = counter_truth().final[..., 0]
ADAPTERS = ["sb3", "skrl", "torchrl", "rsl_rl", "rl_games"]


class Talkative(SameStepCounterEnv):
    """As in AMP, its observation pass writes the extras. It logs as legged_gym does."""

    step_dt = 0.02

    def _get_observations(self):
        self.extras["amp_obs"] = self.count[:, None].float()
        self.extras["instruction"] = texts(self.count)
        self.extras["in_a_tuple"] = tuple(texts(self.count))
        return super()._get_observations()

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        self.extras["episode"] = {"rew_tracking": 0.25}

    def scaled(self, factor):
        return factor * self.lengths


def texts(counts):
    return [f"row {row} at {int(count)}" for row, count in enumerate(counts)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["skrl", "rsl_rl", "rl_games"])
def test_batched_info_is_the_last_steps(name, mode):
    env = getattr(trainers, f"to_{name}")(wrap(Talkative(TASK), autoreset_mode=mode))
    env.reset()
    for counts in COUNTS:
        info = env.step(ACTIONS)[-1]
        assert_same(info["amp_obs"][:, 0], counts)
        assert list(info["instruction"]) == list(info["in_a_tuple"]) == texts(counts)


@pytest.mark.parametrize("name", ["rsl_rl", "rl_games"])
def test_logs_under_both_keys_are_logged(name):
    env = getattr(trainers, f"to_{name}")(Talkative(TASK))
    env.reset()
    env.step(ACTIONS)
    assert env.step(ACTIONS)[-1]["episode"] == {"rew_tracking": 0.25, "episode_return": 2.0}


@pytest.mark.parametrize("mode", MODES)
def test_sb3_gets_each_rows_text_and_the_log(mode):
    env = trainers.to_sb3(wrap(Talkative(TASK), autoreset_mode=mode))
    env.reset()
    assert [info["instruction"] for info in env.reset_infos] == texts([0] * ROWS)
    for counts in COUNTS:
        _, _, dones, infos = env.step(ACTIONS.numpy())
        for key in ("instruction", "in_a_tuple"):
            assert [info[key] for info in infos] == texts(counts)
        assert all(infos[row]["log"]["rew_tracking"] == 0.25 for row in dones.nonzero()[0])


@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize("name", ADAPTERS[:2] + ADAPTERS[3:])
def test_an_entry_named_episode_may_be_a_plain_number(name, has_mask):
    task = bare()
    task.extras["episode"] = torch.zeros(ROWS)
    if has_mask:
        task.extras["_episode"] = torch.ones(ROWS, dtype=torch.bool)
    env = getattr(trainers, f"to_{name}")(task)
    env.reset()
    env.step(ACTIONS)
    _, _, ended, *more = env.step(ACTIONS)
    assert (more[0] if name == "skrl" else ended)[0]


class Game(gym.Env):
    """Three lives of two steps. Each ends an episode, and only a new game follows the last."""

    observation_space = action_space = spaces.Box(-9, 9)
    steps = 0

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(1, np.float32), 1.0, self.steps % 6 == 0, False, {}


class Lives(gym.Wrapper):
    def reset(self, **arguments):
        is_over = self.unwrapped.steps % 6 == 0
        return self.env.reset(**arguments) if is_over else (np.zeros(1, np.float32), {})

    def step(self, action):
        obs, reward, _, truncated, info = self.env.step(action)
        return obs, reward, self.unwrapped.steps % 2 == 0, truncated, info


class OwnReport(gym.Wrapper):
    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, {"episode": {"r": 6.0, "l": 6}} if outcome[2] else info


def logged_lengths(env):
    model = sb3.PPO("MlpPolicy", env, n_steps=18, batch_size=36, n_epochs=1).learn(1)
    return [episode["l"] for episode in model.ep_info_buffer]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("reporter", "options"),
    [(Monitor, {}), (gym.wrappers.RecordEpisodeStatistics, {}), (OwnReport, {"monitor": False})],
)
def test_sb3_logs_games_and_not_lives(reporter, options, mode):
    makers = [lambda: Lives(reporter(Game()))] * 2
    env = trainers.to_sb3(gym.vector.SyncVectorEnv(makers, autoreset_mode=mode), **options)
    with warnings.catch_warnings(action="error"):
        assert logged_lengths(env) == logged_lengths(DummyVecEnv(makers)) == [6] * 6


def test_a_report_that_could_not_be_foreseen_is_not_mixed_with_counted_episodes():
    env = trainers.to_sb3(gym.vector.SyncVectorEnv([lambda: Lives(OwnReport(Game()))] * 2))
    with pytest.raises(UnsupportedError, match="monitor=False"):
        logged_lengths(env)


@pytest.mark.parametrize("mode", MODES)
def test_torchrl_keeps_chosen_entries(mode):
    keys = ["amp_obs", "instruction", "in_a_tuple"]
    env = trainers.to_torchrl(wrap(Talkative(TASK), autoreset_mode=mode), info_keys=keys)
    check_env_specs(env, break_when_any_done="both")
    size, previous = STEPS * ROWS, counter_truth().previous[..., 0]
    rollout = env.rollout(STEPS, break_when_any_done=False)
    (collected,) = Collector(env, frames_per_batch=size, total_frames=size)
    for batch in (rollout, collected):
        assert_same(batch["next", "amp_obs"][..., 0].T, COUNTS)
        assert_same(batch["amp_obs"][..., 0].T, previous)
        for step in range(STEPS):
            for key in keys[1:]:
                assert list(batch[:, step]["next", key]) == texts(COUNTS[step])


@pytest.mark.parametrize("mode", MODES)
def test_torchrl_gives_zeros_where_a_row_has_no_entry(mode):
    envs = counter_vector_env(TASK, mode)
    envs.envs = [gym.wrappers.RecordEpisodeStatistics(each) for each in envs.envs]
    with pytest.raises(UnsupportedError, match=r"gave only \['count'\].*pass its space"):
        trainers.to_torchrl(envs, info_keys=["episode/l"])
    env = trainers.to_torchrl(envs, info_keys={"episode/l": spaces.Discrete(9), "count": None})
    rollout = env.rollout(STEPS, break_when_any_done=False)["next"]
    assert_same(rollout["count"].T, COUNTS.long())
    assert_same(rollout["episode/l"], rollout["count"] * rollout["done"][..., 0])


@pytest.mark.parametrize(
    ("keys", "error", "message"),
    [
        ([3], TypeError, "list of strings"),
        (["cuont"], UnsupportedError, "'count'"),
        (["log"], UnsupportedError, "last_info"),
        ({"policy": spaces.Box(0, 1)}, ValueError, "key of the rollout"),
    ],
)
def test_bad_info_keys(keys, error, message):
    with pytest.raises(error, match=message):
        trainers.to_torchrl(bare(), info_keys=keys)


@pytest.mark.parametrize("name", ADAPTERS)
def test_the_tasks_methods_and_attributes(name):
    task = Talkative(TASK)
    env = getattr(trainers, f"to_{name}")(task)
    assert env.step_dt == env.unwrapped.step_dt == 0.02
    env.set_attr("lengths", 4)
    assert task.lengths.tolist() == list(map(int, env.get_attr("lengths"))) == [4] * ROWS
    assert list(map(int, env.call("scaled", 2))) == [8] * ROWS


@pytest.mark.parametrize("name", ADAPTERS)
def test_the_normalisers_that_an_adapter_was_given(name):
    def make():
        stack = [wrappers.NormalizeObservation]
        return getattr(trainers, f"to_{name}")(bare(), obs_group="policy", wrappers=stack)

    trained, resumed = make(), make()
    trained.reset()
    trained.vector_env.step(ACTIONS)
    wrappers.load_state_dict(resumed, wrappers.state_dict(trained))
    with wrappers.frozen(resumed) as same:
        same.reset()
    # Each row has shown 1 once, and 0 at each reset. RSL-RL's adapter resets as it is made.
    mean = 1 / 3 if name == "rsl_rl" else 1 / 2
    assert resumed.vector_env.obs_rms.mean.tolist() == pytest.approx([mean] * 2, abs=1e-3)


def test_the_policy_gets_the_group_actor_alone():
    def make():
        return bare(observation_space=spaces.Dict(actor=GROUPS["policy"], critic=GROUPS["critic"]))

    assert trainers.to_sb3(make()).reset().shape == (ROWS, 2)
    skrl, rl_games = trainers.to_skrl(make()), trainers.to_rl_games(make()).reset()
    assert skrl.reset()[0].shape == rl_games["obs"].shape == (ROWS, 2)
    assert skrl.state().shape == rl_games["states"].shape == (ROWS, 3)
    model = sb3.PPO("MlpPolicy", trainers.to_sb3(make()))
    assert len(evaluate(make(), model, episodes=ROWS).episodes) == ROWS
