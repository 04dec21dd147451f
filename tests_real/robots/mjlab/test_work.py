"""The operations and waits that the layer adds to a step of mjlab's Go1."""

from contextlib import closing

import pytest

from benchmarks.mjlab import make_go1, without_physics
from tests_real.robots.work import assert_adds_at_most


@pytest.fixture(scope="module")
def go1():
    env, actions = make_go1("cpu")
    with closing(env), without_physics(env):
        yield env, actions


@pytest.mark.parametrize(
    ("mode", "endings", "operations", "waits"),
    [
        # The waits are the command term's own, in the look.
        ("SameStep", 1, 135, 4),
        # The wait is for the ids of the rows that ended. Its reset gets a copy of our ids.
        ("NextStep", 1, 399, 1),
        # So is one here, and one is for the caller's mask. The rest are in mjlab's own reset().
        ("Disabled", 1, 718, 6),
        ("SameStep", 0, 8, 0),
        ("NextStep", 0, 11, 1),
        ("Disabled", 0, 16, 2),
    ],
)
def test_a_step_adds_no_more_work_than_it_did(go1, mode, endings, operations, waits):
    assert_adds_at_most(*go1, mode, endings, operations, waits)
