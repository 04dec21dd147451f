import pytest

from tests.gpu.cases import all_cases


@pytest.mark.cuda
@pytest.mark.parametrize("name", all_cases())
def test_on_cuda(name, cuda):
    all_cases()[name](cuda)
