"""mjlab's Go1 task against its own autoreset, with the physics taken out and then with it."""

import sys
from collections.abc import Iterator
from contextlib import closing, redirect_stdout

import torch

from benchmarks.measure import Result
from benchmarks.staggered import MODES, Turns, bare, compare, conversions
from gymvec_compat.state.hooks import Hooks, do_nothing

_ROWS = 64


def run(device: str) -> Iterator[Result]:
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.tasks.registry import load_env_cfg

    cfg = load_env_cfg("Mjlab-Velocity-Flat-Unitree-Go1")
    cfg.scene.num_envs = _ROWS
    with redirect_stdout(sys.stderr):
        env = ManagerBasedRlEnv(cfg, device)
    with closing(env):
        env.reset()
        actions = torch.zeros(env.action_space.shape, device=device)
        drivers = {"bare": bare(env, actions)} | conversions(env, actions)
        # On a GPU each of these is one launch of a CUDA graph.
        with Hooks((env.sim, name, do_nothing) for name in ("step", "forward", "sense", "reset")):
            yield from compare("Go1", env, drivers)
        seconds = Turns(env, {name: drivers[name] for name in ("bare", *MODES)}).seconds(rounds=5)
        for mode in MODES:
            yield Result(f"Go1 with physics, {mode}", seconds[mode] / seconds["bare"], "x bare")
