import pytest

from tests.helpers import MODES


@pytest.fixture(params=MODES, ids=lambda mode: mode.value)
def mode(request):
    return request.param


@pytest.fixture(params=["torch", "numpy"])
def array_type(request):
    return request.param
