"""mjlab's stock robot tasks in each mode, against the bare env."""

from contextlib import closing

import pytest

from tests_real.robots.checks import Robot, RobotTests, Runs
from tests_real.robots.mjlab.tasks import GO1, LIFT, TRACKING, build

# Each foot has a contact flag and a force. Go1 has as many feet as rows, and then as many joints.
ROBOTS = [
    Robot(GO1, contact_columns=4 * 4, in_ci=True),
    Robot("Mjlab-Velocity-Rough-Unitree-Go1", rows=12, contact_columns=4 * 4),
    Robot("Mjlab-Velocity-Flat-Unitree-G1", contact_columns=2 * 4),
    Robot("Mjlab-Velocity-Rough-Unitree-G1", contact_columns=2 * 4),
    Robot(LIFT),
    Robot(TRACKING),
]


@pytest.fixture(scope="module", params=[robot.as_param() for robot in ROBOTS])
def robot(request):
    return request.param


@pytest.fixture(scope="module")
def runs(robot):
    with closing(build(robot.task, robot.rows)) as env:
        yield Runs(env)


class TestRobots(RobotTests):
    pass
