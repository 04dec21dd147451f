"""NormalizeObservation and NormalizeReward: Gymnasium's numbers, freezing, saving, pooling."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from gymvec_compat import wrap
from gymvec_compat.testing.mocks import CounterTask
from gymvec_compat.wrappers import (
    NormalizeObservation,
    NormalizeReward,
    TimeLimit,
    TransformObservation,
)
from tests.helpers import NEXT_STEP, SAME_STEP, assert_same, step_through
from tests.two_ranks import on_two_ranks
from tests.wrappers.helpers import ZEROS, cartpoles, counters
from tests.wrappers.oracle import pooled_moments

PUSH = np.array([0, 1, 1])
BOX = spaces.Box(-np.inf, np.inf, (2,))
NESTED = CounterTask(observation_space=spaces.Dict(a=BOX, b=spaces.Tuple([BOX])), history=2)


def rollout(envs, actions=ZEROS, steps=7):
    return [envs.reset(seed=0)[0]] + [result[:2] for result in step_through(envs, actions, steps)]


def test_observations_are_gymnasiums(array_type):
    ours = wrap(cartpoles(NEXT_STEP), autoreset_mode=NEXT_STEP, array_type=array_type)
    ours = NormalizeObservation(ours)
    theirs = gym.wrappers.vector.NormalizeObservation(cartpoles(NEXT_STEP))
    assert_same(rollout(ours, PUSH, 50), rollout(theirs, PUSH, 50), atol=1e-4)
    assert_same(ours.obs_rms.mean, theirs.obs_rms.mean, atol=1e-5)
    assert_same(ours.obs_rms.var, theirs.obs_rms.var, atol=1e-5)
    assert ours.obs_rms.count == pytest.approx(theirs.obs_rms.count)


@pytest.mark.parametrize("mode", [SAME_STEP, NEXT_STEP])
def test_rewards_are_gymnasiums(mode):
    ours = NormalizeReward(cartpoles(mode, max_episode_steps=9), gamma=0.9)
    theirs = gym.wrappers.vector.NormalizeReward(cartpoles(mode, max_episode_steps=9), gamma=0.9)
    # Older releases count filler steps and never clear a sum, so agree only until a row ends.
    steps = 50 if hasattr(theirs, "_prev_dones") else 7
    assert_same(rollout(ours, PUSH, steps), rollout(theirs, PUSH, steps), atol=1e-4)
    assert_same(ours.accumulated_reward, theirs.accumulated_reward, atol=1e-4)


def test_a_small_spread_about_a_large_mean_is_not_rounded_away():
    envs = TransformObservation(counters(task=CounterTask((9, 9, 9))), lambda obs: obs + 1e6)
    envs = NormalizeObservation(envs)
    rollout(envs, steps=3)
    expected = pooled_moments([[1e6 + count] for count in range(4)] * 3)
    assert_same((envs.obs_rms.mean, envs.obs_rms.var), expected, atol=1e-2)


def test_each_observation_counts_once(mode, array_type):
    envs = NormalizeObservation(counters(mode, array_type, task=CounterTask((2,))))
    rollout(envs, [0.0], 4 if mode is NEXT_STEP else 3)
    mean, var = pooled_moments([[0], [1], [2], [0], [1]])
    assert envs.obs_rms.count == pytest.approx(5.0001)
    assert_same((envs.obs_rms.mean, envs.obs_rms.var), (mean, var), atol=1e-6)


@pytest.mark.parametrize("normalizer", [NormalizeObservation, NormalizeReward])
def test_a_time_limit_above_adds_nothing_to_the_statistics(mode, normalizer):
    inner = normalizer(counters(mode))
    rollout(TimeLimit(inner, 3), steps=12)
    outer = normalizer(counters(mode, max_episode_steps=3))
    rollout(outer, steps=12)
    assert_same(inner.state_dict(), outer.state_dict(), atol=1e-6)


@pytest.mark.parametrize("normalizer", [NormalizeObservation, NormalizeReward])
def test_saved_statistics_serve_a_frozen_env_of_another_kind(normalizer, tmp_path):
    trained = normalizer(counters(task=NESTED))
    rollout(trained)
    torch.save(trained.state_dict(), tmp_path / "state.pt")
    saved = torch.load(tmp_path / "state.pt", weights_only=True)

    loaded = normalizer(counters(SAME_STEP, "numpy", task=NESTED))
    with torch.inference_mode():
        loaded.load_state_dict(saved)
    trained.update_running_mean = loaded.update_running_mean = False
    assert_same(rollout(loaded), rollout(trained), atol=1e-6)
    assert_same(loaded.state_dict(), saved)
    loaded.update_running_mean = True
    rollout(loaded)
    assert_same(saved, trained.state_dict())
    with pytest.raises(AssertionError):
        assert_same(loaded.state_dict(), saved)


def test_statistics_can_be_set_as_in_gymnasium(array_type):
    envs = NormalizeObservation(counters(SAME_STEP, array_type))
    envs.obs_rms.mean, envs.obs_rms.var, envs.update_running_mean = np.ones(1), [4.0], False
    assert_same(envs.reset()[0], np.full((3, 1), -0.5), atol=1e-6)


def test_a_state_that_does_not_fit_changes_nothing():
    envs = NormalizeObservation(counters(task=NESTED))
    rollout(envs)
    before, half_wrong = envs.state_dict(), NormalizeObservation(counters(task=NESTED)).state_dict()
    half_wrong["statistics"]["obs['b'][0]"]["var"] = torch.ones(3)
    for state, message in [
        (half_wrong, r"var of obs\['b'\]\[0\] has shape \(3,\)"),
        (NormalizeReward(counters()).state_dict(), r"is for \['return'\]"),
        (before | {"version": 2}, "version 2"),
        ({"weight": 1}, "not a normaliser's state"),
    ]:
        with pytest.raises(ValueError, match=message):
            envs.load_state_dict(state)
    assert_same(envs.state_dict(), before)


def test_pooling_without_a_process_group_changes_nothing():
    envs = NormalizeReward(counters())
    rollout(envs)
    before = envs.state_dict()
    envs.pool_statistics()
    assert_same(envs.state_dict(), before)


def run_rank(rank, folder):
    task = CounterTask((9,) * (rank + 1), observation_space=NESTED.observation_space)
    envs = NormalizeReward(NormalizeObservation(counters(task=task)), gamma=1.0)
    envs.reset()
    for steps in (1 + rank, 0, 2):
        step_through(envs, torch.zeros(rank + 1), steps)
        envs.pool_statistics()
        envs.env.pool_statistics()
    torch.save([envs.env.state_dict(), envs.state_dict()], folder / f"{rank}.pt")
    return envs


def test_ranks_pool_each_sample_once(tmp_path):
    on_two_ranks(run_rank, tmp_path)
    states = [torch.load(tmp_path / f"{rank}.pt", weights_only=True) for rank in range(2)]
    assert_same(states[0], states[1])

    counts = [0, 1, 2, 3] + [0, 1, 2, 3, 4] * 2
    expected = {
        "obs['b'][0]": [[count, count] for count in counts],
        "return": [count for count in counts if count],
    }
    for state, (name, samples) in zip(states[0], expected.items(), strict=True):
        moments = (*pooled_moments(samples), len(samples) + 1e-4)
        assert_same(tuple(state["statistics"][name].values()), moments, atol=1e-6)
