"""The whole stack that people train with, on Go2 without physics, against Isaac Lab's wrappers.

Theirs run with ``compute_final_obs`` on, and keep no episode statistics and no normaliser.
"""

import functools
from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from benchmarks.isaac_tasks import GO2, without_physics, zero_actions
from benchmarks.measure import Result
from benchmarks.staggered import Driver, Turns, with_settings
from gymvec_compat import trainers, wrap

_WRAPPERS = [gym.wrappers.vector.RecordEpisodeStatistics, gym.wrappers.vector.NormalizeObservation]


def run(device: str) -> Iterator[Result]:
    from isaaclab_rl.rsl_rl import RslRlVecEnvWrapper
    from isaaclab_rl.skrl import SkrlVecEnvWrapper

    adapters: dict[str, tuple[Any, Any]] = {
        "RSL-RL": (RslRlVecEnvWrapper, trainers.to_rsl_rl),
        "skrl": (SkrlVecEnvWrapper, trainers.to_skrl),
    }
    with without_physics(GO2, device) as env:

        def driver(adapted: Any, envs: Any) -> Driver:
            # skrl's wrappers reset only once.
            return Driver(envs.reset, functools.partial(adapted.step, zero_actions(env)))

        for name, (theirs, ours) in adapters.items():
            stacks = {"adapter alone": wrap(env), "whole stack": wrap(env, wrappers=_WRAPPERS)}
            drivers = {stack: driver(ours(envs), envs) for stack, envs in stacks.items()}
            drivers["theirs"] = with_settings(env, driver(theirs(env), env), compute_final_obs=True)
            turns = Turns(env, drivers)
            seconds = turns.seconds()
            for stack in drivers:
                ratio = seconds[stack] / seconds["theirs"]
                yield Result(f"{name}, {stack}", ratio, "x theirs", str(turns.work(stack)))
