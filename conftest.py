"""Fixtures for both the quick tests and those on real packages."""

import gymnasium as gym
import pytest
import torch


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture
def task_id():
    """An id for a test to register. It is free again afterwards."""
    yield "Test-Task-v0"
    gym.registry.pop("Test-Task-v0", None)
