"""Isaac Lab's robot tasks with the physics taken out, on stand-in robots.

On a GPU a step is mostly Python, kernel launches and waits. This is a stand-in for that.
"""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, redirect_stdout
from typing import Any

import gymnasium as gym
import torch

from benchmarks.measure import Result
from benchmarks.staggered import Driver, Turns, bare, converted
from gymvec_compat.state.hooks import Hooks, do_nothing
from gymvec_compat.tasks.stand_ins import stand_in_asset_root

GO2, REACH = "Isaac-Velocity-Flat-UnitreeGo2", "Isaac-Reach-Franka"
MODES = ("SameStep", "NextStep", "Disabled")


def with_history(cfg: Any) -> None:
    cfg.observations.policy.history_length = 5


@contextmanager
def without_physics(
    task: str, device: str, configure: Callable[[Any], None] = do_nothing, rows: int = 64
) -> Iterator[Any]:
    os.environ.setdefault("ISAACSIM_ASSET_ROOT", str(stand_in_asset_root()))
    from isaaclab_tasks.utils import parse_env_cfg

    with redirect_stdout(sys.stderr):
        cfg = parse_env_cfg(task, device=device, num_envs=rows)
        configure(cfg)
        env: Any = gym.make(task, cfg=cfg).unwrapped
    with closing(env), Hooks([(env.sim, "step", do_nothing)]):
        yield env


def drivers_of(env: Any) -> dict[str, Driver]:
    actions = torch.zeros(env.action_space.shape, device=env.device)
    drivers = {"bare": bare(env, actions), "flag": bare(env, actions, compute_final_obs=True)}
    drivers |= {mode: converted(env, actions, mode) for mode in MODES}
    for mode in MODES[:2]:
        drivers[f"{mode}, masked_resets=False"] = converted(env, actions, mode, masked_resets=False)
    return drivers


def compare(work: str, env: Any, drivers: Mapping[str, Driver]) -> Iterator[Result]:
    """Next-Step observes once in a step, as the bare env does, and the others twice."""
    for case, endings in (("a row ends", 1), ("no row ends", 0)):
        turns = Turns(env, drivers, endings)
        seconds = turns.seconds()
        yield Result(f"{work}, {case}, bare", 1e6 * seconds["bare"], "µs")
        for name in drivers:
            observes_twice = endings and name.startswith(("SameStep", "Disabled"))
            base = "flag" if observes_twice and "flag" in drivers else "bare"
            counts = turns.work(name)
            detail = f"{counts.operations} operations, {counts.waits} waits"
            yield Result(f"{work}, {case}, {name}", seconds[name] / seconds[base], f"x {base}", detail)


def run(device: str) -> Iterator[Result]:
    for work, task, configure in (
        ("Go2", GO2, do_nothing),
        ("Reach", REACH, do_nothing),
        ("Go2 with history", GO2, with_history),
    ):
        with without_physics(task, device, configure) as env:
            yield from compare(work, env, drivers_of(env))
