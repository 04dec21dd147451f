import pytest
import torch


@pytest.fixture(autouse=True)
def _apart_from_other_tests(tmp_path, monkeypatch):
    """The commands write to the working directory, and change torch's settings."""
    monkeypatch.chdir(tmp_path)
    precision = torch.get_float32_matmul_precision()
    yield
    torch.set_float32_matmul_precision(precision)
