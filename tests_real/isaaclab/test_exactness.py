"""Each task feature in each mode, against the bare env and the replay oracle."""

from contextlib import closing

import pytest

from tests_real.isaaclab.exactness import ExactnessTests
from tests_real.isaaclab.features import FEATURES, warm_up


@pytest.fixture(scope="module", params=FEATURES)
def case(request):
    return FEATURES[request.param]


@pytest.fixture(scope="module")
def env(case):
    warm_up(case)
    with closing(case.bare()) as env:
        yield env


class TestExactness(ExactnessTests):
    pass
