"""Fixtures for both the quick tests and those on real packages."""

import gymnasium as gym
import pytest


@pytest.fixture
def task_id():
    """An id for a test to register. It is free again afterwards."""
    yield "Test-Task-v0"
    gym.registry.pop("Test-Task-v0", None)
