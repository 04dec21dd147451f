"""Fixtures for both the quick tests and those on real packages."""

from contextlib import nullcontext
from importlib.util import find_spec

import gymnasium as gym
import pytest
import torch

#: The examples in these modules run in the nox sessions that install these packages.
_NEEDS = {
    "simulators/brax/batch.py": ("brax",),
    "trainers/*": ("rl_games", "rsl_rl", "skrl", "stable_baselines3", "torchrl"),
    "wrappers/minari_writer.py": ("minari",),
    "wrappers/record_episodes.py": ("minari",),
    "wrappers/record_video.py": ("imageio_ffmpeg",),
}
#: Two act when imported, one answers to any name, pytest's own included, and the workflows import
#: simulators. None has an example.
_NOT_FOR_DOCTEST = ["__main__.py", "auto.py", "registration/entry_points.py", "workflows/*"]
_UNMET = [module for module, packages in _NEEDS.items() if not all(map(find_spec, packages))]

collect_ignore_glob = [f"gymvec_compat/{module}" for module in _NOT_FOR_DOCTEST + _UNMET]


def pytest_addoption(parser):
    parser.addoption("--pretend-cuda", action="store_true", help="emulate a GPU for the cuda tests")


def pytest_ignore_collect(collection_path, config):
    """Or ``--doctest-modules`` imports the tests' helpers too, whatever packages they need."""
    in_package = collection_path.is_relative_to(config.rootpath / "gymvec_compat")
    is_helper = collection_path.suffix == ".py" and not collection_path.name.startswith("test_")
    return True if is_helper and not in_package else None


@pytest.fixture
def cuda(request):
    """For a test marked ``cuda``: the last device, so if possible not the current one."""
    from tests.gpu.pretend import pretend_cuda

    with pretend_cuda() if request.config.getoption("--pretend-cuda") else nullcontext():
        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device, or --pretend-cuda")
        yield f"cuda:{torch.cuda.device_count() - 1}"


@pytest.fixture
def task_id():
    """An id for a test to register. It is free again afterwards."""
    yield "Test-Task-v0"
    gym.registry.pop("Test-Task-v0", None)
