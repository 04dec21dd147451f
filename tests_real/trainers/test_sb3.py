import warnings

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
)

from gymvec_compat import UnsupportedError, wrap, wrappers
from gymvec_compat.testing.mocks import (
    CounterEnv,
    CounterTask,
    SameStepCounterEnv,
    counter_vector_env,
)
from gymvec_compat.trainers import to_sb3
from gymvec_compat.trainers.sb3 import ChannelsLastCNN
from tests.helpers import NEXT_STEP, assert_same
from tests.trainers.counters import STEPS, TASK, bare, counter_truth
from tests_real.trainers import probes

ROWS = len(TASK.lengths)
ACTIONS = np.zeros((ROWS, 1), np.float32)
VECTOR = spaces.Box(-np.inf, np.inf, (2,))
PARTS = spaces.Dict(image=spaces.Box(0, 255, (36, 36, 3), np.uint8), vector=VECTOR)
SOURCES = {
    "bare": SameStepCounterEnv,
    "torch": lambda task: wrap(SameStepCounterEnv(task)),
    "dense NumPy": lambda task: wrap(
        SameStepCounterEnv(task), array_type="numpy", final_obs_format="dense"
    ),
    "NumPy": lambda task: wrap(SameStepCounterEnv(task), array_type="numpy"),
    "SyncVectorEnv": lambda task: counter_vector_env(task, NEXT_STEP),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "space", [VECTOR, PARTS, spaces.Discrete(50)], ids=["Box", "Dict", "Discrete"]
)
@pytest.mark.parametrize("all_info", [False, True])
def test_it_gives_what_sb3s_own_vec_env_gives(source, space, all_info):
    task = CounterTask(TASK.lengths, TASK.endings, space, uses_actions=True)
    ours = to_sb3(SOURCES[source](task), all_info=all_info)
    theirs = DummyVecEnv([lambda row=row: Monitor(CounterEnv(task, row)) for row in range(ROWS)])
    assert isinstance(ours, VecEnv)
    assert (ours.observation_space, ours.action_space) == (space, task.action_space)
    for _ in range(2):
        assert_same(ours.reset(), dict(obs) if isinstance(obs := theirs.reset(), dict) else obs)
        assert ours.reset_infos == theirs.reset_infos
        actions = np.random.default_rng(0).uniform(-1, 1, (9, ROWS, 1))
        # Compared afterwards, since no step may change what an earlier one returned.
        for actual, expected in [(ours.step(each), theirs.step(each)) for each in actions]:
            assert_same(actual[:3], expected[:3])
            assert actual[1].dtype == np.float32
            assert len(set(map(id, actual[3]))) == ROWS
            for done, info, their_info in zip(*actual[2:], expected[3], strict=True):
                if not done:
                    assert info == ({"count": their_info["count"]} if all_info else {})
                    continue
                info.pop("log", None)
                info["episode"]["t"] = their_info["episode"]["t"]
                assert_same(info, their_info)


@pytest.mark.parametrize("algorithm", [sb3.PPO, sb3.SAC])
def test_training_with_dict_observations_normalising_monitoring_and_evaluation(algorithm):
    def make():
        env = to_sb3(bare(observation_space=spaces.Dict(policy=PARTS, critic=VECTOR)))
        with pytest.warns(UserWarning, match="already wrapped with a `Monitor`"):
            return VecNormalize(VecMonitor(VecTransposeImage(env)), norm_obs_keys=["vector"])

    settings = (
        {"n_steps": 8, "batch_size": 48, "n_epochs": 1}
        if algorithm is sb3.PPO
        else {"buffer_size": 60, "learning_starts": 40, "batch_size": 4}
    )
    model = algorithm("MultiInputPolicy", make(), device="cpu", **settings)
    evaluation = EvalCallback(make(), n_eval_episodes=ROWS, eval_freq=8, verbose=0)
    model.learn(8 * ROWS, callback=evaluation)
    assert evaluation.last_mean_reward == np.mean(TASK.lengths)
    assert {episode["l"] for episode in model.ep_info_buffer} == set(TASK.lengths)


def test_sac_stores_final_observations_through_vec_normalize():
    seen = probes.sb3_sac(VecNormalize(to_sb3(bare()), clip_obs=1e9))
    np.testing.assert_allclose(seen.next_obs, counter_truth().final[:STEPS], atol=1e-4)


def test_evaluation_needs_no_monitor_and_reports_unscaled_returns():
    envs = wrappers.RecordEpisodeStatistics(wrap(bare()))
    env = to_sb3(wrappers.TransformReward(envs, lambda reward: 10 * reward))
    with warnings.catch_warnings(action="error"):
        model = sb3.PPO("MlpPolicy", env, device="cpu")
        returns, _ = sb3.common.evaluation.evaluate_policy(
            model, env, ROWS, return_episode_rewards=True
        )
    assert sorted(returns) == sorted(TASK.lengths)


@pytest.mark.parametrize(
    "space", [spaces.Discrete(3), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]
)
def test_discrete_actions(space):
    truth = counter_truth()
    assert probes.verdict(probes.sb3_ppo(to_sb3(bare(action_space=space))), truth) == probes.exact(
        truth
    )


def test_unbounded_actions_are_refused_and_the_env_stays_usable():
    env = bare(action_space=spaces.Box(-np.inf, np.inf))
    with pytest.raises(UnsupportedError, match="action_bounds"):
        to_sb3(env)
    assert to_sb3(env, action_bounds=(-2, 2)).action_space == spaces.Box(-2, 2)


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"action_space": spaces.Dict(arm=spaces.Box(-1, 1))}, "TransformAction"),
        ({"action_space": spaces.Discrete(3, start=-1)}, "counts actions from 0"),
        ({"observation_space": spaces.Tuple([VECTOR, VECTOR])}, "FlattenObservation"),
        ({"observation_space": spaces.Dict(parts=PARTS)}, "FlattenObservation"),
    ],
)
def test_spaces_that_sb3_lacks_are_refused(changes, remedy):
    with pytest.raises(UnsupportedError, match=remedy):
        to_sb3(bare(**changes))


def test_a_seed_and_options_govern_the_next_reset_as_in_sb3s_own():
    ours = to_sb3(gym.make_vec("Pendulum-v1", 3, "sync"))
    theirs = DummyVecEnv([lambda: gym.make("Pendulum-v1")] * 3)
    for env in (ours, theirs):
        env.seed(4)
        env.set_options({"x_init": 0.1})
    for _ in range(2):
        assert_same(ours.reset(), theirs.reset())
    ours.set_options([{"x_init": 0.1}, {}, {}])
    with pytest.raises(UnsupportedError, match="Pass one dict"):
        ours.reset()


def test_attributes_and_methods_of_a_batched_env():
    native = bare()
    native.add = lambda amount: native.lengths + amount
    env = to_sb3(native)
    assert env.get_attr("lengths", [1, 2]) == [3, 5]
    assert not env.has_attr("gravity")
    env.set_attr("lengths", 9, indices=1)
    assert env.env_method("add", 1) == [3, 10, 6, 5, 8, 7]
    with pytest.raises(UnsupportedError, match="Leave indices out"):
        env.set_attr("is_closed", True, indices=0)
    assert env.get_attr("is_closed") == [False] * ROWS
    env.close()
    assert native.is_closed


def test_attributes_methods_and_frames_of_single_envs():
    env = to_sb3(gym.make_vec("Pendulum-v1", 2, "sync", render_mode="rgb_array"))
    env.set_attr("g", 1.0, indices=1)
    assert env.get_attr("g") == env.env_method("get_wrapper_attr", "g") == [10.0, 1.0]
    env.reset()
    assert env.render().shape == (1000, 500, 3)


GOALS = spaces.Dict(observation=VECTOR, achieved_goal=VECTOR, desired_goal=VECTOR)


class BatchedGoals(SameStepCounterEnv):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -(achieved_goal - desired_goal).abs().sum(dim=-1)


class SingleGoal(CounterEnv):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.abs(achieved_goal - desired_goal).sum(axis=-1)


@pytest.mark.parametrize("kind", ["batched", "sync", "async"])
@pytest.mark.parametrize("relabelled", [ROWS, 20])
def test_hindsight_replay(kind, relabelled):
    """A batch of as many goals as there are rows is still one result."""
    task = CounterTask(TASK.lengths, TASK.endings, GOALS)
    singles = [lambda row=row: SingleGoal(task, row) for row in range(ROWS)]
    if kind == "batched":
        envs = wrappers.RecordEpisodeStatistics(wrap(BatchedGoals(task)))
    elif kind == "sync":
        envs = gym.vector.SyncVectorEnv(singles)
    else:  # TorchRL makes "spawn" the default, and each worker would import the trainers anew.
        envs = gym.vector.AsyncVectorEnv(singles, context="fork")
    her = {
        "seed": 0,
        "replay_buffer_class": sb3.HerReplayBuffer,
        "buffer_size": 600,
        "learning_starts": 60,
    }
    model = sb3.SAC("MultiInputPolicy", to_sb3(envs), batch_size=8, device="cpu", **her).learn(90)
    model.replay_buffer.her_ratio = (relabelled + 0.5) / (relabelled + 1)
    sample = model.replay_buffer.sample(relabelled + 1)
    distances = sample.next_observations["achieved_goal"] - sample.observations["desired_goal"]
    assert distances[1:].any()
    assert_same(sample.rewards[1:, 0], -distances[1:].abs().sum(dim=1))
    envs.close()


def test_float_images_with_channels_last():
    env = to_sb3(bare(observation_space=spaces.Box(-np.inf, np.inf, (36, 40, 3))))
    cnn = {"features_extractor_class": ChannelsLastCNN}
    sb3.PPO("CnnPolicy", env, n_steps=4, batch_size=24, policy_kwargs=cnn).learn(1).save("model")
    extractor = sb3.PPO.load("model", device="cpu").policy.features_extractor
    reference = NatureCNN(spaces.Box(0, 1, (3, 36, 40)), normalized_image=True)
    reference.load_state_dict(extractor.state_dict())
    images = torch.rand(2, 3, 36, 40)
    torch.testing.assert_close(extractor(images.permute(0, 2, 3, 1)), reference(images))
    with pytest.raises(UnsupportedError, match="leave it out"):
        ChannelsLastCNN(PARTS["image"])
