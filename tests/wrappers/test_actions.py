"""The action wrappers, beyond what the random stacks cover."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from gymvec_compat import UnsupportedError, wrap, wrappers
from gymvec_compat.testing import mocks
from gymvec_compat.testing.mocks import CounterTask
from tests.helpers import NEXT_STEP, as_numpy, assert_same, step_through
from tests.wrappers.helpers import BOX


class Recording(mocks.SameStepCounterEnv):
    def step(self, action):
        self.action = as_numpy(action)
        return super().step(action)


def recording(action_space, **options):
    return wrap(Recording(CounterTask(action_space=action_space)), **options)


@pytest.mark.parametrize(
    "form",
    [
        lambda values: values,
        lambda values: np.array(values, dtype=np.int16)[:, None],
        lambda values: np.array(values[::-1], dtype=np.float32)[::-1],
        lambda values: torch.tensor(values, dtype=torch.bfloat16),
        lambda values: torch.tensor(values, dtype=torch.float32, requires_grad=True),
    ],
)
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (wrappers.ClipAction, [-1, 0, 1]),
        (lambda envs: wrappers.RescaleAction(envs, 0, 4), [-3, -1, 0]),
        (lambda envs: wrappers.TransformAction(envs, lambda a: a.__imul__(2)), [-8, 0, 4]),
        (wrappers.CheckFinite, [-4, 0, 2]),
    ],
)
def test_every_form_of_actions_is_accepted_and_left_alone(array_type, form, make, expected):
    envs = make(recording(spaces.Box(-1.0, 1.0), array_type=array_type))
    envs.reset()
    actions = form([-4, 0, 2])
    envs.step(actions)
    assert envs.native.action.flatten().tolist() == expected
    assert np.ravel(actions if isinstance(actions, list) else actions.tolist()).tolist() == [
        -4,
        0,
        2,
    ]


def test_rescaling_is_gymnasiums_to_the_bit():
    low, high = np.array([-0.3, 2, -np.inf], np.float32), np.array([0.7, np.inf, 5], np.float32)
    box, bounds = spaces.Box(low, high), (low * 3 - 1, high * 7)
    envs = wrappers.RescaleAction(recording(box), *bounds)
    single = gym.wrappers.RescaleAction(mocks.CounterEnv(CounterTask(action_space=box), 0), *bounds)
    actions = np.random.default_rng(0).normal(size=(3, 3)).astype(np.float32)
    envs.reset()
    envs.step(actions)
    assert envs.single_action_space == single.action_space
    assert_same(envs.native.action, np.array([single.action(row) for row in actions]))


def test_each_box_of_nested_actions_is_changed():
    fixed = spaces.Box(np.array([0, 3], np.float32), np.array([2, 3], np.float32))
    space = spaces.Dict(arm=fixed, grip=spaces.Discrete(3))
    envs = wrappers.ClipAction(wrappers.RescaleAction(recording(space), -1, 1))
    envs.reset()
    envs.step({"grip": [0, 1, 2], "arm": [[-5, -5], [0, 0], [5, 5]]})
    expected = {"arm": np.array([[0, 3], [1, 3], [2, 3]]), "grip": np.arange(3)}
    assert_same(envs.native.action, expected)


def test_rescaling_unbounded_actions_names_action_bounds():
    with pytest.raises(UnsupportedError, match="action_bounds"):
        wrappers.RescaleAction(recording(BOX), -1, 1)
    with pytest.raises(TypeError, match="needs a Box"):
        wrappers.ClipAction(recording(spaces.Discrete(2)))


def test_a_filler_rows_action_may_be_anything():
    inner = recording(spaces.Box(-1.0, 1.0), autoreset_mode=NEXT_STEP)
    envs = wrappers.TransformAction(
        inner, lambda a: a - 1.0, single_action_space=spaces.Discrete(3)
    )
    envs = wrappers.CheckFinite(envs)
    envs.reset()
    step_through(envs, [0, 1, 2], 2)
    with pytest.raises(ValueError, match="row 1"):
        envs.step([0, 99, 2])
    assert envs.step([99, 1, 2])[1].tolist() == [0, 1, 1]
