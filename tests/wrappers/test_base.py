"""What all wrappers share: attributes, plain vector envs, errors and bad arguments."""

import copy
import gc
import types

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from gymvec_compat import UnsupportedError, wrap, wrappers
from gymvec_compat.testing import mocks
from tests.helpers import DISABLED, NEXT_STEP, SAME_STEP, assert_same, step_through
from tests.wrappers.helpers import ZEROS, cartpoles, counters

BOX = spaces.Box(-np.inf, np.inf, (2,))
NESTED = mocks.CounterTask(observation_space=spaces.Dict(policy=BOX, critic=BOX))


def test_attributes_are_forwarded_even_through_other_wrappers(mode):
    source = mocks.SameStepCounterEnv()
    source.cfg, source.max_episode_length = types.SimpleNamespace(is_finite_horizon=True), 5
    inner = wrap(source, autoreset_mode=mode, array_type="numpy", max_episode_steps=4)
    envs = wrappers.ClipAction(gym.vector.VectorWrapper(wrappers.NormalizeReward(inner)))
    assert (envs.native, envs.cfg) == (source, source.cfg)
    assert (envs.max_episode_length, envs.max_episode_steps, envs.finite_horizon) == (5, 4, True)
    assert (envs.array_type, envs.device.type, envs.output_device.type) == ("numpy", "cpu", "cpu")
    assert envs.autoreset_mode is envs.metadata["autoreset_mode"] is mode
    envs.episode_length_buf = [1, 0, 2]
    assert source.episode_length_buf.tolist() == envs.episode_length_buf.tolist() == [1, 0, 2]


def test_an_attribute_is_read_no_more_often_through_many_wrappers_than_through_one():
    class Counts(mocks.SameStepCounterEnv):
        reads = 0

        @property
        def step_dt(self):
            self.reads += 1
            return 0.5

    def reads_through(depth):
        envs = wrap(task := Counts(), wrappers=[wrappers.ClipAction] * depth)
        task.reads = 0
        assert envs.step_dt == 0.5
        return task.reads

    assert reads_through(8) == reads_through(1)


def test_attributes_that_the_env_lacks_are_absent():
    envs = wrappers.ClipAction(counters())
    assert not any(hasattr(envs, name) for name in ("cfg", "finite_horizon", "max_episode_length"))


def test_the_mode_is_not_read_from_shared_metadata():
    envs = cartpoles(SAME_STEP)
    envs.metadata["autoreset_mode"] = DISABLED
    assert wrappers.NormalizeReward(envs).metadata["autoreset_mode"] is SAME_STEP


def test_dropping_or_refusing_a_wrapper_leaves_the_env_open():
    envs = counters()
    wrappers.ClipAction(envs)
    with pytest.raises(ValueError, match="stack_size"):
        wrappers.FrameStackObservation(envs, 0)
    gc.collect()
    assert not envs.closed
    with wrappers.ClipAction(envs):
        pass
    assert envs.closed


def test_a_reset_that_a_plain_env_rejects_changes_nothing():
    plain = mocks.counter_vector_env(mocks.CounterTask(), NEXT_STEP)
    envs = wrappers.RecordEpisodeStatistics(wrappers.FrameStackObservation(plain, 2))
    envs.reset()
    step_through(envs, np.zeros((3, 1)), 2)
    with pytest.raises((AssertionError, ValueError)):
        envs.reset(options={"reset_mask": [False] * 3})
    assert envs.step(np.zeros((3, 1)))[0].squeeze().tolist() == [[0, 0], [2, 3], [2, 3]]
    assert envs.episode_lengths.tolist() == [0, 3, 3]


def test_a_mask_that_would_be_ignored_is_refused():
    source = gym.make_vec("CartPole-v1", 2, vectorization_mode="vector_entry_point")
    envs = wrappers.RecordEpisodeStatistics(source)
    envs.reset()
    with pytest.raises(UnsupportedError, match="ignores reset_mask"):
        envs.reset(options={"reset_mask": [True, False]})


def test_a_torch_vector_env_that_reuses_buffers_and_gives_no_final_obs():
    class Bare(mocks.SameStepCounterEnv, gym.vector.VectorEnv):
        def step(self, action):
            obs, _, _, _, info = super().step(action)
            ended = self.episode_length_buf == 0
            return obs, torch.ones(3), ended, ended & False, info

    envs = wrappers.FrameStackObservation(wrappers.ClipAction(Bare()), 2)
    envs = wrappers.RecordEpisodeStatistics(envs)
    envs.reset()
    results = step_through(envs, ZEROS, 4)
    assert [result[0][0].flatten().tolist() for result in results] == [[0, 1], [0, 0]] * 2
    assert ["episode" in result[4] for result in results] == [False, True, True, True]
    assert "episode" not in envs.unwrapped.extras


def test_after_a_function_fails_a_full_reset_recovers(mode):
    divisors = iter([1, 0, 1])
    envs = wrappers.TransformReward(counters(mode), lambda reward: reward * (1 / next(divisors)))
    envs.reset()
    with pytest.raises(ZeroDivisionError):
        step_through(envs, ZEROS, 2)
    with pytest.raises(gym.error.ResetNeeded, match="TransformReward failed"):
        envs.step(ZEROS)
    envs.reset()
    assert envs.step(ZEROS)[1].tolist() == [1, 1, 1]


def test_a_copy_goes_on_alone():
    envs = wrappers.NormalizeObservation(wrappers.RecordEpisodeStatistics(cartpoles(SAME_STEP)))
    envs.reset(seed=0)
    twin = copy.deepcopy(envs)
    results = [step_through(each, np.ones(3, int), 12)[-1][:4] for each in (envs, twin)]
    assert_same(*results)
    assert twin.env.length_queue == envs.env.length_queue


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("RecordEpisodeStatistics", {"buffer_length": -1}, "buffer_length=-1"),
        ("NormalizeObservation", {"epsilon": 0}, "epsilon=0"),
        ("NormalizeReward", {"gamma": 99}, "gamma=99"),
        ("ClipReward", {}, "not a range"),
        ("ClipReward", {"min_reward": 1, "max_reward": 0}, "not a range"),
        ("ClipReward", {"min_reward": "low"}, "one number"),
        ("RescaleAction", {"min_action": 1, "max_action": 1}, "not a range"),
        ("RescaleAction", {"min_action": [0, 0], "max_action": 1}, r"shape \(1,\)"),
        ("TransformReward", {"func": 2}, "not callable"),
        ("TransformAction", {"func": abs, "action_space": BOX}, "num_envs=3"),
        ("FilterObservation", {"filter_keys": "policy"}, "not a list"),
        ("FilterObservation", {"filter_keys": ["Policy"]}, "Did you mean 'policy'"),
        ("FilterObservation", {"filter_keys": []}, "one or more"),
        ("FrameStackObservation", {"stack_size": 2, "padding_type": "edge"}, "'reset', 'zero'"),
        ("FrameStackObservation", {"stack_size": 2, "padding_type": {"policy": 0}}, "one row's"),
        ("TimeLimit", {"max_episode_steps": 2.5}, "not an integer"),
    ],
)
def test_bad_arguments_are_named(name, keywords, message):
    with pytest.raises((TypeError, ValueError, gym.error.Error), match=message):
        getattr(wrappers, name)(counters(task=NESTED), **keywords)


def test_an_unconverted_env_names_wrap():
    with pytest.raises(TypeError, match=r"gymvec_compat\.wrap"):
        wrappers.ClipAction(mocks.SameStepCounterEnv())


def test_an_env_that_declares_no_mode_is_refused_and_the_remedy_works():
    source = gym.vector.VectorWrapper(mocks.counter_vector_env(mocks.CounterTask(), SAME_STEP))
    source.metadata = {"render_modes": []}
    with pytest.raises(UnsupportedError, match="native_mode="):
        wrappers.RecordEpisodeStatistics(source)
    envs = wrappers.RecordEpisodeStatistics(wrap(source, native_mode="SameStep"))
    envs.reset()
    step_through(envs, ZEROS, 4)
    assert list(envs.length_queue) == [2, 3, 2]
