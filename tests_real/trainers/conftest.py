import pytest
import torch


@pytest.fixture(autouse=True)
def _apart_from_other_tests(tmp_path, monkeypatch):
    """Trainers write to the working directory, and rl_games changes torch's settings."""
    monkeypatch.chdir(tmp_path)
    precision = torch.get_float32_matmul_precision()
    torch.manual_seed(0)
    yield
    torch.set_float32_matmul_precision(precision)
