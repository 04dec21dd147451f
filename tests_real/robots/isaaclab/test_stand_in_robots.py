"""Isaac Lab's stock robot tasks, on stand-in robots, in each mode, against the bare env."""

from contextlib import closing

import pytest

from tests_real.robots.checks import Robot, RobotTests, Runs
from tests_real.robots.isaaclab.tasks import GO2, REACH, build

# A quadruped has 4 feet and 12 joints, and the arm 7 joints: sizes that could be taken for rows.
ROBOTS = [
    Robot(GO2),
    Robot("Isaac-Velocity-Rough-G1"),
    Robot("Isaac-Velocity-Flat-AnymalD", rows=12),
    Robot("IsaacContrib-Velocity-Flat-Spot", overrides=("physics=newton_mjwarp",)),
    Robot("IsaacContrib-Velocity-Rough-AnymalC-Direct", in_ci=True),
    Robot("IsaacContrib-Navigation-Flat-AnymalC", keeps_joints=True),
    Robot(REACH, rows=7),
    Robot(REACH, overrides=("presets=diffik",), in_ci=True),
    Robot(REACH, overrides=("presets=diffik_abs",)),
    Robot(REACH, overrides=("presets=newton_ik",)),
    Robot("Isaac-Reach-Franka-OSC"),
    Robot("IsaacContrib-Lift-Cube-Franka"),
    Robot("Isaac-Lift-Franka"),
    Robot("Isaac-Open-Drawer-Franka", stale_columns=slice(20, 23)),
    Robot("Isaac-Open-Drawer-Franka-Direct"),
]


@pytest.fixture(scope="module", params=[robot.as_param() for robot in ROBOTS])
def robot(request):
    return request.param


@pytest.fixture(scope="module")
def runs(robot):
    with closing(build(robot.task, robot.rows, robot.overrides)) as env:
        yield Runs(env)


class TestStandInRobots(RobotTests):
    pass
