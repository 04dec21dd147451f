"""Isaac Lab's tasks for the benchmarks, on stand-in robots."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from typing import Any

import gymnasium as gym
import torch

from benchmarks.measure import clock
from gymvec_compat.state.hooks import Hooks, do_nothing
from gymvec_compat.tasks.stand_ins import stand_in_asset_root

GO2 = "Isaac-Velocity-Flat-UnitreeGo2"
Configure = Callable[[Any], None]


def make(task: str, rows: int, device: str, configure: Configure = do_nothing) -> Any:
    os.environ.setdefault("ISAACSIM_ASSET_ROOT", str(stand_in_asset_root()))
    from isaaclab_tasks.utils import parse_env_cfg

    with redirect_stdout(sys.stderr):
        cfg = parse_env_cfg(task, device=device, num_envs=rows)
        configure(cfg)
        return gym.make(task, cfg=cfg).unwrapped


@contextmanager
def without_physics(task: str, device: str, configure: Configure = do_nothing) -> Iterator[Any]:
    """What is left is Python and small tensor operations, as most of a step on a GPU is."""
    with closing(make(task, 64, device, configure)) as env, Hooks([(env.sim, "step", do_nothing)]):
        yield env


def with_history(cfg: Any) -> None:
    cfg.observations.policy.history_length = 5


def zero_actions(env: Any) -> torch.Tensor:
    return torch.zeros(env.action_space.shape, device=env.device)


def time_physics(env: Any) -> list[float]:
    """A list that gets the duration of each physics step."""
    durations, step = [], env.sim.step

    def timed(*args: Any, **kwargs: Any) -> None:
        start = clock()
        step(*args, **kwargs)
        durations.append(clock() - start)

    env.sim.step = timed
    return durations
