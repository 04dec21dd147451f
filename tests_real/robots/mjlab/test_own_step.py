"""Go1 with a ``step`` of its own, which borrows the stock one's name."""

from contextlib import closing

import pytest

from tests_real.robots.mjlab.tasks import GO1, build
from tests_real.robots.own_steps import OwnStepTests


@pytest.fixture(scope="module")
def env():
    with closing(build(GO1)) as env:
        yield env


class TestGo1(OwnStepTests):
    pass
