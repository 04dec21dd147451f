"""``evaluate`` on the env that a trainer is using."""

import warnings
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

from gymvec_compat import UnsupportedError, evaluate, wrap, wrappers
from gymvec_compat.testing import CounterTask, SameStepCounterEnv, counter_vector_env
from tests.diverging import VALUES, Diverging
from tests.evaluation.helpers import cartpoles, idle, lean, outcomes
from tests.helpers import MODES, NEXT_STEP, assert_same, step_through

SCALED = [wrappers.NormalizeReward, partial(wrappers.ClipReward, max_reward=0.5)]


@pytest.fixture(params=MODES, ids=lambda mode: mode.value)
def mode(request):
    return request.param


def training(mode, stack=(), **options):
    """Two steps into episodes that began at the ages 0, 10 and 20."""
    envs = wrap(
        SameStepCounterEnv(CounterTask((30, 30, 30))),
        autoreset_mode=mode,
        wrappers=stack,
        **options,
    )
    envs.reset()
    envs.episode_length_buf = [0, 10, 20]
    step_through(envs, [0, 0, 0], 2)
    return envs


@pytest.mark.parametrize("array_type", ["torch", "numpy"])
def test_returns_are_raw_and_the_normalisers_learn_nothing(mode, array_type):
    inner = training(mode, [wrappers.NormalizeObservation, *SCALED], array_type=array_type)
    for envs in (inner, wrap(inner, wrappers=[wrappers.NormalizeReward])):
        before = wrappers.state_dict(envs)
        assert outcomes(evaluate(envs, idle, 6)) == [(30.0, 30, False, True)] * 6
        assert_same(wrappers.state_dict(envs), before)
        envs.reset()
        assert envs.step([0, 0, 0])[1][0] != 1
        assert (
            wrappers.state_dict(envs)["normalizers"][0]["statistics"]["obs"]["count"]
            > (before["normalizers"][0]["statistics"]["obs"]["count"])
        )


def test_returns_are_raw_under_gymnasiums_normaliser_and_beneath_a_time_limit():
    envs = gym.wrappers.vector.NormalizeReward(counter_vector_env(CounterTask(), NEXT_STEP))
    assert [each.total_reward for each in evaluate(envs, idle, 6).episodes] == [2, 3, 5] * 2
    envs = training(NEXT_STEP, [*SCALED, partial(wrappers.TimeLimit, max_episode_steps=4)])
    assert outcomes(evaluate(envs, idle, 6)) == [(4.0, 4, False, True)] * 6


def scaled_cartpole():
    return gym.wrappers.NormalizeReward(gym.make("CartPole-v1"))


def test_returns_are_raw_under_a_normaliser_inside_each_single_env(mode):
    envs = gym.vector.SyncVectorEnv([scaled_cartpole] * 2, autoreset_mode=mode)
    report = evaluate(envs, "random", 6, seed=0)
    assert [each.total_reward for each in report.episodes] == [e.length for e in report.episodes]
    assert [round(each.count) for each in envs.get_attr("return_rms")] == [0, 0]
    assert envs.get_attr("update_running_mean") == (True, True)


def test_a_reward_normaliser_in_another_process_is_refused():
    envs = gym.vector.AsyncVectorEnv([scaled_cartpole])
    with closing(envs), pytest.raises(UnsupportedError, match="Use a SyncVectorEnv"):
        evaluate(envs, "random", 1)


def test_after_one_reset_training_goes_on_staggered(mode):
    envs = training(mode)
    for _ in range(2):
        evaluate(envs, idle, 4)
        assert envs.episode_length_buf.tolist() == [2, 12, 22]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert envs.reset()[0].flatten().tolist() == [0, 0, 0]
        flags = torch.stack([each[3] for each in step_through(envs, [0, 0, 0], 18)])
    assert flags.nonzero().tolist() == [[7, 2], [17, 1]]
    envs.reset()
    assert envs.episode_length_buf.tolist() == [0, 0, 0]


def test_a_seeded_reset_after_an_evaluation_starts_afresh():
    envs = training("SameStep")
    evaluate(envs, idle, 3)
    envs.reset(seed=0)
    assert envs.episode_length_buf.tolist() == [0, 0, 0]


@pytest.mark.parametrize("has_stepped", [True, False])
def test_a_step_across_an_evaluation_is_refused(has_stepped):
    envs = training("SameStep", SCALED)
    if not has_stepped:
        envs.reset()
    evaluate(envs, idle, 3)
    with pytest.raises(gym.error.ResetNeeded, match=r"evaluate\(\) has run"):
        envs.step([0, 0, 0])
    envs.reset()
    assert envs.step([0, 0, 0])[0].flatten().tolist() == [1, 1, 1]


def test_a_failed_evaluation_gives_the_env_back_too():
    envs = training("SameStep", SCALED[:1])
    with pytest.raises(ZeroDivisionError):
        evaluate(envs, lambda obs: 1 / 0, 3)
    assert envs.update_running_mean
    assert "step" not in vars(envs.env)
    assert envs.episode_length_buf.tolist() == [2, 12, 22]


def test_a_seeded_evaluation_leaves_the_trainers_random_numbers_alone():
    envs = cartpoles(4)
    envs.reset()
    envs.step([0] * 4)
    state = torch.get_rng_state()
    first = evaluate(envs, lean, 4, seed=1)
    assert torch.equal(torch.get_rng_state(), state)
    assert evaluate(cartpoles(4), lean, 4, seed=1) == first


@pytest.mark.parametrize("value", VALUES[:2])
@pytest.mark.parametrize("array_type", ["torch", "numpy"])
def test_a_policy_never_sees_a_diverged_row_but_success_does(mode, value, array_type):
    def strict(obs):
        assert np.isfinite(np.asarray(obs)).all()
        return idle(obs)

    envs = wrap(Diverging(value), autoreset_mode=mode, array_type=array_type)
    report = evaluate(envs, strict, 6, success=lambda end: np.isfinite(np.asarray(end.obs)))
    assert [each.success for each in report.episodes] == [True, True, False] * 2
