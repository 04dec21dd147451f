"""``call``, ``get_attr`` and ``set_attr``. Gymnasium's own vector env is the oracle."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from gymvec_compat import UnsupportedError, wrap, wrappers
from gymvec_compat.testing import SameStepCounterEnv
from tests.helpers import assert_same

STACKS = {
    "converted": wrap,
    "wrapped": lambda env: wrap(env, wrappers=[wrappers.NormalizeReward, wrappers.DictInfoToList]),
    "converted twice": lambda env: wrap(wrap(env, wrappers=[wrappers.NormalizeReward])),
    "beneath a foreign wrapper": lambda env: wrappers.CheckFinite(
        gym.vector.VectorWrapper(wrap(env))
    ),
}


@pytest.fixture(params=STACKS)
def stack(request):
    return STACKS[request.param]


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_single_envs_answer_as_they_do_unconverted(stack, kind):
    oracle = gym.make_vec("Pendulum-v1", 2, "sync")
    with stack(gym.make_vec("Pendulum-v1", 2, kind)) as envs:
        with pytest.raises(AttributeError, match="'gravity'"):
            envs.get_attr("gravity")
        for each in (oracle, envs):
            each.set_attr("g", [1.0, 2.0])
            each.set_attr("label", "new")
        for name in ("g", "label", "_max_episode_steps", "observation_space", "render_mode"):
            assert envs.get_attr(name) == oracle.get_attr(name)
        assert envs.call("get_wrapper_attr", "g") == (1.0, 2.0)
        assert len(envs) == 2


def test_a_batched_method_runs_once_and_its_result_is_split(stack):
    native, calls = SameStepCounterEnv(), []
    native.state = lambda add: calls.append(add) or {"a": native.lengths + add, "b": (np.eye(3),)}
    native.names, native._task, native.step_dt = ["a", "b", "c"], "push", 0.02
    envs = stack(native)
    assert_same(envs.call("state", add=1)[1], {"a": 4, "b": ([0.0, 1.0, 0.0] * np.ones(3),)})
    assert calls == [1]
    assert envs.get_attr("names") == ("a", "b", "c")
    assert envs.get_attr("_task") == ("push",) * 3
    assert envs.get_attr("action_space") == (native.single_action_space,) * 3
    assert envs.step_dt == envs.unwrapped.step_dt == 0.02


def test_rows_are_copies_in_the_envs_array_type():
    native = SameStepCounterEnv()
    envs = wrap(native, array_type="numpy")
    before = envs.get_attr("history")
    native.history += 1
    assert [type(row) for row in before] == [np.ndarray] * 3
    assert_same(before, [[0] * np.ones(1)] * 3)


@pytest.mark.parametrize(
    ("values", "expected"),
    [(1, [1, 1, 1]), ([1, 9, 1], [1, 9, 1]), (np.array([9, 1, 9]), [9, 1, 9])],
)
def test_a_per_row_array_is_written_in_place(stack, values, expected):
    native = SameStepCounterEnv()
    envs, lengths = stack(native), native.lengths
    envs.reset()
    envs.set_attr("lengths", values)
    assert lengths.tolist() == expected
    assert envs.step([0, 0, 0])[3].tolist() == [each == 1 for each in expected]


def test_a_property_that_gives_a_copy_is_set_through_its_setter():
    class Task(SameStepCounterEnv):
        doubled = property(lambda self: 2 * self.lengths, lambda self, x: self.lengths.copy_(x / 2))

    envs = wrap(Task())
    envs.set_attr("doubled", [2, 4, 6])
    assert envs.native.lengths.tolist() == [1, 2, 3]


def test_a_wrappers_own_attribute_is_found():
    inner = wrap(SameStepCounterEnv(), wrappers=[wrappers.NormalizeReward])
    envs = wrap(inner, array_type="numpy")
    envs.set_attr("gamma", 0.5)
    assert (inner.gamma, envs.get_attr("gamma")) == (0.5, (0.5,) * 3)


def test_bad_calls_change_nothing(stack):
    native = SameStepCounterEnv()
    native.gravity = 9.8
    envs = stack(native)
    with pytest.raises(UnsupportedError, match="share one 'gravity'"):
        envs.set_attr("gravity", [1.0, 2.0, 3.0])
    with pytest.raises(ValueError, match="2 values of 'lengths' for 3 rows"):
        envs.set_attr("lengths", [1, 2])
    with pytest.raises(ValueError, match="does not fit"):
        envs.set_attr("lengths", [1, 1, torch.ones(2)])
    with pytest.raises(ValueError, match="own reset"):
        envs.call("reset")
    with pytest.raises(AttributeError, match=r"SameStepCounterEnv.*'mass'"):
        envs.get_attr("mass")
    assert (native.gravity, native.lengths.tolist()) == (9.8, [2, 3, 5])
    assert not hasattr(envs, "step_dt")
    envs.set_attr("gravity", [1.0] * 3)
    assert native.gravity == 1.0
