"""Isaac Lab with its physics on, as a share of the bare env's throughput.

Each step is timed in units of its own physics time, which takes out most of the machine's noise.
"""

import statistics
from collections.abc import Iterator
from contextlib import closing

from benchmarks.isaac_tasks import GO2, make, time_physics, zero_actions
from benchmarks.measure import Result
from benchmarks.staggered import MODES, Turns, bare, converted

_TASKS = {GO2: 64, "Isaac-Cartpole": 1024, "Isaac-Cartpole-Camera-Direct": 64}


def run(device: str) -> Iterator[Result]:
    for task, rows in _TASKS.items():
        yield from _measure(task, rows, device)


def _measure(task: str, rows: int, device: str) -> Iterator[Result]:
    with closing(make(task, rows, device)) as env:
        physics, actions = time_physics(env), zero_actions(env)
        drivers = {"bare": bare(env, actions)} | {m: converted(env, actions, m) for m in MODES}
        costs: dict[str, list[float]] = {name: [] for name in drivers}
        for name, seconds in Turns(env, drivers, endings=rows // 64).laps(rounds=8, steps=8):
            costs[name].append(seconds / sum(physics[-env.cfg.decimation :]))
        for mode in MODES:
            share = statistics.median(costs["bare"]) / statistics.median(costs[mode])
            yield Result(f"{task}, {rows} rows, {mode}", 100 * share, "% of bare")
