"""What the caller of ``check_vector_env`` gives and gets."""

import pickle
import random
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from gymvec_compat.testing import check_vector_env, checker
from tests.helpers import NEXT_STEP, SAME_STEP
from tests.testing.toy import Toy


def test_the_error_lists_the_broken_rules_and_holds_the_report():
    with pytest.raises(AssertionError) as raised:
        check_vector_env(lambda: Toy(NEXT_STEP, fault="rewards the reset step"), steps=8)
    assert "reset_step: " in str(raised.value)
    assert "step 5, row 0, expected 0.0, got 1." in str(raised.value)
    assert "seeding" not in str(raised.value)
    assert pickle.loads(pickle.dumps(raised.value)).report == raised.value.report


def test_one_env_lives_at_a_time_and_the_generators_are_given_back():
    live = []

    class Counted(Toy):
        def close_extras(self):
            live.remove(self)

    def make_env():
        assert not live
        live.append(Counted(SAME_STEP, "noisy"))
        return live[0]

    def draws(between):
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(1)
        between()
        return torch.rand(()).item(), np.random.rand(), random.random()

    assert draws(lambda: check_vector_env(make_env, steps=8)) == draws(lambda: None)
    assert not live


ONE_ENV = Toy(SAME_STEP)


@pytest.mark.parametrize(
    ("make_env", "settings", "message"),
    [
        (ONE_ENV, {}, "not callable"),
        (lambda: ONE_ENV, {"steps": 3}, "same env twice"),
        (lambda: gym.make("CartPole-v1"), {}, "make_vec"),
        (Toy, {"rules": ["Final-Ob"]}, "Did you mean 'final_obs'"),
        (Toy, {"steps": 0}, "steps=0"),
        (Toy, {"seed": None}, "seed=None"),
        (Toy, {"tolerance": float("nan")}, "tolerance=nan"),
    ],
)
def test_bad_arguments(make_env, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check_vector_env(make_env, **settings)


def test_the_checker_uses_nothing_of_the_state_package():
    sources = [path.read_text() for path in Path(checker.__file__).parent.glob("*.py")]
    assert any("gymvec_compat.core" in source for source in sources)
    assert not any("gymvec_compat.state" in source for source in sources)
