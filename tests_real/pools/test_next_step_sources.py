"""A Next-Step source reaches a trainer, or is refused with remedies that work."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from gymvec_compat import ApproximationWarning, UnsupportedError, wrap
from gymvec_compat.trainers import to_sb3
from tests.helpers import assert_same
from tests_real.pools.single_envs import train_ppo

PUSH = np.ones(3, dtype=np.int64)
SOURCES = {
    "sync": lambda: gym.make_vec("CartPole-v1", 3, vectorization_mode="sync"),
    "async": lambda: gym.make_vec("CartPole-v1", 3, vectorization_mode="async"),
    "converted": lambda: wrap(SOURCES["sync"](), autoreset_mode="NextStep"),
    "wrapped": lambda: gym.wrappers.vector.ClipReward(SOURCES["sync"](), -5, 5),
}


@pytest.mark.parametrize("source", SOURCES)
def test_sb3_sees_what_its_own_vec_env_shows(source):
    envs, oracle = to_sb3(SOURCES[source]()), make_vec_env("CartPole-v1", 3, seed=4)
    envs.seed(4)
    assert_same(envs.reset(), oracle.reset())
    endings = 0
    for _ in range(30):
        (*got, infos), (*expected, own_infos) = envs.step(PUSH), oracle.step(PUSH)
        assert_same(got, expected)
        for info, own in zip(infos, own_infos, strict=True):
            assert_same(info.get("terminal_observation"), own.get("terminal_observation"))
        endings += got[2].sum()
    assert endings > 5
    envs.close()


def test_a_source_that_cannot_reset_some_rows_is_refused_with_remedies():
    with pytest.raises(UnsupportedError, match=r"vectorization_mode='sync'.*full_reset"):
        to_sb3(gym.make_vec("CartPole-v1", 3))
    assert train_ppo(gym.make_vec("CartPole-v1", 3, vectorization_mode="sync"), "MlpPolicy", 32)
    with pytest.warns(ApproximationWarning):
        assert train_ppo(gym.make_vec("CartPole-v1", 3), "MlpPolicy", 32, approximate="full_reset")
