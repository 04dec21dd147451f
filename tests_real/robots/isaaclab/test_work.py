"""The operations and waits that the layer adds to a step of Go2, on a stand-in robot."""

import pytest

from benchmarks.isaac_tasks import GO2, without_physics, zero_actions
from tests_real.robots.work import assert_adds_at_most


@pytest.fixture(scope="module")
def env():
    with without_physics(GO2, "cpu") as env:
        yield env


@pytest.mark.parametrize(
    ("mode", "endings", "operations", "waits"),
    [
        # The wait is the look's, which asks whether a command's or an event's timer ran out.
        ("SameStep", 1, 75, 1),
        ("NextStep", 1, 80, 0),
        # The wait is for the caller's mask. Every saved array is put back, as a kernel's writes
        # to it cannot be seen.
        ("Disabled", 1, 162, 1),
        ("SameStep", 0, 7, 0),
        ("NextStep", 0, 7, 0),
        ("Disabled", 0, 11, 1),
    ],
)
def test_a_step_adds_no_more_work_than_it_did(env, mode, endings, operations, waits):
    assert_adds_at_most(env, zero_actions(env), mode, endings, operations, waits)
