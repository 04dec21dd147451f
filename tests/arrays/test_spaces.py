"""The spaces say what is really returned, and keep all that was truly declared."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from gymvec_compat import UnsupportedError, wrap
from gymvec_compat.arrays.spaces import fit_space, layout_mismatch, unbatch_space
from gymvec_compat.testing.mocks import CounterTask, SameStepCounterEnv, counter_vector_env
from tests.helpers import DISABLED

DIGIT, ANY_FLOAT = spaces.Box(0, 9, (1,)), spaces.Box(-np.inf, np.inf, (1,))
ZEROS = torch.zeros(3, 1)


@pytest.mark.parametrize(
    ("declared", "obs", "expected"),
    [
        (DIGIT, ZEROS + 9, DIGIT),
        (DIGIT, ZEROS + 10, ANY_FLOAT),
        (DIGIT, ZEROS - 1, ANY_FLOAT),
        (spaces.Box(0, 9, (1,), np.float64), ZEROS, DIGIT),
        (spaces.Box(0, 9, (2,)), ZEROS, ANY_FLOAT),
        (spaces.Box(0, 9, (1,), np.uint8), ZEROS.byte(), spaces.Box(0, 9, (1,), np.uint8)),
        (spaces.Box(-np.inf, 9, (1,)), ZEROS.byte(), spaces.Box(0, 255, (1,), np.uint8)),
        (None, ZEROS.bool(), spaces.Box(0, 1, (1,), np.bool_)),
        (spaces.MultiDiscrete([3]), ZEROS.int(), spaces.MultiDiscrete([3])),
        (spaces.MultiDiscrete([3]), ZEROS, ANY_FLOAT),
        (DIGIT, {"policy": ZEROS, "v": ZEROS}, spaces.Dict(policy=DIGIT, v=ANY_FLOAT)),
        (None, {"policy": ZEROS}, spaces.Dict(policy=ANY_FLOAT)),
        (spaces.Tuple([DIGIT]), (ZEROS,), spaces.Tuple([DIGIT])),
        (spaces.Tuple([DIGIT]), [ZEROS, ZEROS], spaces.Tuple([ANY_FLOAT] * 2)),
        (DIGIT, (ZEROS,), spaces.Tuple([ANY_FLOAT])),
    ],
)
def test_only_what_is_true_of_a_declared_space_is_kept(declared, obs, expected):
    assert fit_space(declared, obs) == expected


@pytest.mark.parametrize(
    ("single", "batched"),
    [
        (spaces.Discrete(4, start=-1), None),
        (spaces.Tuple([DIGIT, spaces.Dict(a=spaces.Discrete(2))]), None),
        (spaces.MultiBinary((2,)), spaces.MultiBinary((3, 2))),
        (spaces.MultiDiscrete([2, 5]), spaces.MultiDiscrete([[2, 5]] * 3)),
    ],
)
def test_one_rows_space_is_found_from_the_batched_one(single, batched):
    assert unbatch_space(batch_space(single, 3) if batched is None else batched, 3) == single


@pytest.mark.parametrize(
    ("obs", "expected"),
    [
        ({"a": [ZEROS]}, None),
        ({"a": (ZEROS,), "b": ZEROS}, "obs holds ['a', 'b'], not ['a']"),
        ({"a": (ZEROS, ZEROS)}, "obs['a'] holds [0, 1], not [0]"),
        ({"a": ZEROS}, "obs['a'] holds Tensor, not [0]"),
        ({"a": (ZEROS[:2],)}, "obs['a'][0] has shape (2, 1), not (3, 1)"),
    ],
)
def test_a_mismatch_is_named_by_its_path(obs, expected):
    assert layout_mismatch(spaces.Dict(a=spaces.Tuple([DIGIT])), obs, 3) == expected


def test_a_space_without_arrays_is_refused_at_any_depth():
    task = CounterTask(action_space=spaces.Tuple([spaces.Dict(say=spaces.Text(3))]))
    with pytest.raises(UnsupportedError, match="The space Text"):
        wrap(counter_vector_env(task, DISABLED))


def test_a_policy_group_tells_that_unprefixed_spaces_are_of_one_row():
    class Env(SameStepCounterEnv):
        def _get_observations(self):
            return {"policy": self.count[:, None].float()}

    env = Env()
    env.observation_space, env.action_space = spaces.Box(0, 9, (3, 1)), spaces.Box(-1, 1, (3, 2))
    del env.single_observation_space, env.single_action_space
    assert wrap(env).single_action_space == spaces.Box(-1, 1, (2,))
    env.observation_space = DIGIT
    assert wrap(env).single_action_space == spaces.Box(-1, 1, (3, 2))


def test_an_env_needs_an_action_space_but_no_observation_space():
    env = SameStepCounterEnv()
    env._encode_history = lambda: env.history.float()
    del env.single_observation_space, env.observation_space
    assert wrap(env).single_observation_space == ANY_FLOAT
    del env.single_action_space, env.action_space
    with pytest.raises(UnsupportedError, match="Give it single_action_space"):
        wrap(env)
