"""TransformObservation and FilterObservation, beyond what the random stacks cover."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from gymvec_compat import wrappers
from gymvec_compat.testing import mocks
from gymvec_compat.testing.mocks import CounterTask
from tests.helpers import SAME_STEP, assert_same, step_through
from tests.wrappers.helpers import BOX, NESTED, ZEROS, counters, sync


def test_a_random_function_never_redraws_other_rows():
    buffer = torch.empty(3, 1)
    envs = wrappers.TransformObservation(counters(), lambda obs: buffer.uniform_().add_(obs))
    envs.reset()
    (first, *_), (obs, *_, info) = step_through(envs, ZEROS, 2)
    assert first.floor().flatten().tolist() == [1, 1, 1]
    assert info["final_obs"][0].floor() == 2
    assert_same(info["final_obs"][1:], obs[1:])
    after, info = envs.reset(options={"reset_mask": [False, True, False]})
    assert_same(after[[0, 2]], obs[[0, 2]])
    assert_same(info["final_obs"], obs)


def test_a_function_may_change_structure_and_work_in_place(array_type):
    def policy_plus_ten(obs):
        obs["policy"] += 10
        return obs["policy"]

    inner = counters(SAME_STEP, array_type, task=NESTED)
    envs = wrappers.TransformObservation(inner, policy_plus_ten, single_observation_space=BOX)
    envs.reset()
    obs, *_, info = step_through(envs, ZEROS, 2)[-1]
    assert (obs[:, 0].tolist(), info["final_obs"][0].tolist()) == ([10, 12, 12], [12, 12])
    assert envs.observation_space.shape == (3, 2)


def test_an_undeclared_change_of_space_is_refused():
    envs = wrappers.TransformObservation(counters(task=NESTED), lambda obs: obs["policy"])
    with pytest.raises(ValueError, match="single_observation_space="):
        envs.reset()


def test_text_can_be_filtered_out():
    def make_row(row):
        env = mocks.CounterEnv(CounterTask(), row)
        space = spaces.Dict(count=env.observation_space, mission=spaces.Text(2))
        return gym.wrappers.TransformObservation(
            env, lambda o: {"count": o, "mission": "go"}, space
        )

    envs = wrappers.FilterObservation(sync(make_row, 3, SAME_STEP), ["count"])
    envs.reset()
    info = step_through(envs, np.zeros((3, 1)), 2)[-1][4]
    assert_same(info["final_obs"], ({"count": np.array([2.0])}, None, None))
