"""mjlab's Go1 task against its own autoreset, with the physics taken out and then with it."""

import sys
from collections.abc import Iterator
from contextlib import closing, redirect_stdout
from typing import Any

import torch

from benchmarks.floors import go1_floors
from benchmarks.measure import Result
from benchmarks.staggered import MODES, Turns, bare, compare, conversions
from gymvec_compat.state.hooks import Hooks, do_nothing

_ROWS = 64


def make_go1(device: str) -> tuple[Any, torch.Tensor]:
    """The env, and actions for it."""
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.tasks.registry import load_env_cfg

    cfg = load_env_cfg("Mjlab-Velocity-Flat-Unitree-Go1")
    cfg.scene.num_envs = _ROWS
    with redirect_stdout(sys.stderr):
        env = ManagerBasedRlEnv(cfg, device)
        actions = torch.zeros(env.action_space.shape, device=device)
        env.reset()
        env.step(actions)  # Warp prints as it loads each kernel
    return env, actions


def without_physics(env: Any) -> Hooks:
    """On a GPU each of these is one launch of a CUDA graph."""
    return Hooks((env.sim, name, do_nothing) for name in ("step", "forward", "sense", "reset"))


def run(device: str) -> Iterator[Result]:
    env, actions = make_go1(device)
    with closing(env):
        drivers = {"bare": bare(env, actions)} | conversions(env, actions)
        with without_physics(env):
            yield from compare("Go1", env, drivers | go1_floors(env, actions))
        seconds = Turns(env, {name: drivers[name] for name in ("bare", *MODES)}).seconds(rounds=5)
        for mode in MODES:
            yield Result(f"Go1 with physics, {mode}", seconds[mode] / seconds["bare"], "x bare")
