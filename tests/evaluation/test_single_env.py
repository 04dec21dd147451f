"""One row as a ``gymnasium.Env``."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

from gymvec_compat import SingleEnv, wrap
from gymvec_compat.testing.mocks import CounterEnv, CounterTask, SameStepCounterEnv
from tests.evaluation.helpers import COUNTER_ENVS, cartpoles, play_alone, push, sync_cartpoles
from tests.helpers import MODES, assert_same

pytestmark = pytest.mark.filterwarnings(
    "ignore:SingleEnv shows",
    "ignore:.*A Box .* space m",
    "ignore:.*render modes",
    "ignore:.*symmetric",
)

NESTED = spaces.Dict(a=spaces.Discrete(50), b=spaces.Tuple([spaces.Box(0, 99, (2,))]))


@pytest.mark.parametrize("make", COUNTER_ENVS.values(), ids=COUNTER_ENVS)
@pytest.mark.parametrize("index", [0, 2])
def test_a_row_behaves_as_its_own_env(make, index):
    task = CounterTask(
        endings=("terminated", "both"), observation_space=NESTED, history=2, uses_actions=True
    )
    env, oracle = SingleEnv(make(task), index), CounterEnv(task, index)
    for steps in (9, 9, 1, 9):
        (obs, info), expected = env.reset(), oracle.reset()
        assert_same((obs, {"count": info["count"]}), expected)
        for step in range(min(steps, task.lengths[index])):
            *result, info = env.step([step % 2])
            assert_same((*result, {"count": info["count"]}), oracle.step([step % 2]))
    with pytest.raises(gym.error.ResetNeeded):
        env.step([0.0])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("num_envs", [1, 3])
@pytest.mark.parametrize("make", [cartpoles, sync_cartpoles])
def test_gymnasiums_checker_passes(make, num_envs, mode):
    check_env(SingleEnv(make(num_envs, mode), num_envs - 1))


def test_gymnasiums_checker_passes_with_nested_spaces():
    task = CounterTask((9, 9), observation_space=NESTED, action_space=NESTED)
    check_env(SingleEnv(SameStepCounterEnv(task), 1))


@pytest.mark.parametrize("mode", MODES)
def test_a_seed_gives_the_episodes_of_gymnasiums_own_env(mode):
    def episodes(env):
        return [play_alone(env, push, seed=seed) for seed in (4, None, None, 9)]

    assert episodes(SingleEnv(sync_cartpoles(3, mode), 1)) == episodes(gym.make("CartPole-v1"))


@pytest.mark.parametrize(
    "action", [1, 0.5, [1.0], np.ones((1, 1)), torch.ones(1), [[0], [1], [0]], np.array([0, 1, 0])]
)
def test_forms_of_action(action):
    env = SingleEnv(SameStepCounterEnv(CounterTask(uses_actions=True)), 1)
    env.reset()
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        env.step([1.0, 1.0])
    assert env.step(action)[1] == 2


def test_wasted_rows_are_warned_of_once():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for num_envs in (1, 3):
            play_alone(SingleEnv(cartpoles(num_envs)), lambda obs: 1.0)
    assert [str(each.message)[:27] for each in caught] == ["SingleEnv shows 1 of 3 rows"]


@pytest.mark.parametrize("index", [3, -1, 0.5])
def test_a_row_that_is_not_there(index):
    with pytest.raises((TypeError, ValueError), match="0 to 2"):
        SingleEnv(SameStepCounterEnv(), index)


def test_it_renders_its_own_row_and_closes_the_batch():
    native = SameStepCounterEnv()
    native.render = lambda: torch.arange(3).view(3, 1, 1, 1).expand(3, 2, 2, 3)
    env = SingleEnv(wrap(native), 2)
    assert_same(env.render(), np.full((2, 2, 3), 2))
    env.close()
    assert native.is_closed
