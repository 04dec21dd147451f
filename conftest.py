"""Fixtures for both the quick tests and those on real packages."""

from importlib.util import find_spec

import gymnasium as gym
import pytest
import torch

_TRAINERS = ("rl_games", "rsl_rl", "skrl", "stable_baselines3", "torchrl")

# It answers to any name, pytest's own included, and has no example.
collect_ignore_glob = ["gymvec_compat/registration/entry_points.py"]
# The examples that need a trainer run in ``nox -s trainers``.
if not all(map(find_spec, _TRAINERS)):
    collect_ignore_glob.append("gymvec_compat/trainers/*")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.name == "gymvec_compat.evaluation.policies.from_sb3":
        pytest.importorskip("stable_baselines3")


@pytest.fixture
def task_id():
    """An id for a test to register. It is free again afterwards."""
    yield "Test-Task-v0"
    gym.registry.pop("Test-Task-v0", None)
