"""Our commands and Isaac Lab's, run in this process, where each start would take ten seconds."""

import contextlib
import os
import sys
from pathlib import Path
from unittest import mock

import gymnasium as gym
import isaaclab_tasks  # noqa: F401
import skrl
import torch
from isaaclab_rl.entrypoints import dispatch

from gymvec_compat.cli import main
from gymvec_compat.workflows.checkpoints.files import read_checkpoint

CARTPOLE, PENDULUM = "Isaac-Cartpole", "Isaac-Pendulum-MARL-Direct"
NUM_ENVS = 16
#: For each library: what keeps it on the CPU, and the checkpoints of a run.
LIBRARIES = {
    "rsl_rl": (["agent.device=cpu"], "model_*.pt"),
    "sb3": (["agent.device=cpu"], "model.zip"),
    "skrl": ([], "agent_*.pt"),
    "rl_games": (
        [
            f"agent.params.config.{each}"
            for each in (
                "device=cpu",
                "device_name=cpu",
                "minibatch_size=64",
                "torch_compile=False",
            )
        ],
        "last_*.pth",
    ),
    "torchrl": ([], "model_*.pt"),
}


def register(name, task, entry_point=None, **kwargs):
    """``task`` under another name, with Cartpole's config for each library that it lacks."""
    spec = gym.spec(task)
    kwargs = gym.spec(CARTPOLE).kwargs | spec.kwargs | kwargs
    gym.register(name, entry_point or spec.entry_point, disable_env_checker=True, kwargs=kwargs)
    return name


@contextlib.contextmanager
def rl_games_compiling():
    """As it does by default. The other tests turn that off, to save time."""
    overrides, pattern = LIBRARIES["rl_games"]
    own = [each for each in overrides if "torch_compile" not in each]
    torch.compiler.reset()
    (graphs := torch._dynamo.utils.counters["stats"]).clear()
    with mock.patch.dict(LIBRARIES, rl_games=(own, pattern)):
        yield
    assert graphs["unique_graphs"]


def stock(argv):
    with mock.patch.object(sys, "argv", ["isaaclab", *argv[1:]]):
        return dispatch.run_cli(argv[0], argv[1:])


def arguments(action, library, task, *more):
    common = f"--rl_library {library} --task {task} --num_envs {NUM_ENVS} --device cpu --seed 1"
    return [action, *common.split(), *more, *LIBRARIES[library][0]]


def train(command, folder, library, task, *more, iterations=2):
    """Returns the run's last checkpoint."""
    Path(folder).mkdir(exist_ok=True)
    skrl.config.torch.key = 0  # As in a new process. Its wrapper resets with the last run's seed.
    with contextlib.chdir(folder):
        argv = arguments("train", library, task, "--max_iterations", str(iterations), *more)
        assert command(argv) == 0
        return max(Path.cwd().rglob(LIBRARIES[library][1]), key=os.path.getmtime)


def weights(path):
    """Every tensor of a checkpoint by its name, with those of normalisers and optimisers."""

    def walk(value, name):
        if isinstance(value, torch.Tensor):
            yield name, value
        for key, child in value.items() if isinstance(value, dict) else ():
            yield from walk(child, f"{name}/{key}")

    return dict(walk(read_checkpoint(str(path), None).contents, ""))


ours = main
