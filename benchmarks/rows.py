"""How the layer's own time and memory grow with the rows and the steps."""

import gc
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.free_env import FreeEnv
from benchmarks.measure import Result, seconds_per_call
from benchmarks.staggered import MODES, converted

_ROWS = 4096


def run(device: str) -> Iterator[Result]:
    for mode in MODES:
        steps = {size: _stepper(device, int(size) * _ROWS, mode) for size in ("1", "10")}
        seconds = seconds_per_call(steps, batch=10)
        memory = {size: _bytes_allocated(step, device) for size, step in steps.items()}
        for name, amounts in (("time", seconds), ("memory allocated", memory)):
            yield Result(
                f"40,960 over 4096 rows, {mode}: {name}", amounts["10"] / amounts["1"], "x"
            )
    yield _growth_over_many_steps(device)


def _stepper(device: str, rows: int, mode: str, **options: Any) -> Callable[[], object]:
    driver = converted(FreeEnv(rows, device), torch.zeros(rows, 12, device=device), mode, **options)
    driver.reset()
    for _ in range(40):  # past the first checks
        driver.step()
    return driver.step


def _bytes_allocated(step: Callable[[], Any], device: str) -> float:
    if device.startswith("cuda"):
        before = torch.cuda.memory_stats()["allocated_bytes.all.allocated"]
        step()
        return float(torch.cuda.memory_stats()["allocated_bytes.all.allocated"] - before)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        step()
    return float(sum(max(event.self_cpu_memory_usage, 0) for event in profiler.events()))


def _growth_over_many_steps(device: str) -> Result:
    import psutil

    step = _stepper(device, 256, "SameStep", wrappers=[gym.wrappers.vector.RecordEpisodeStatistics])

    def memory_after(steps: int) -> float:
        for _ in range(steps):
            step()
        gc.collect()
        on_device = torch.cuda.memory_allocated() if device.startswith("cuda") else 0
        return float(psutil.Process().memory_info().rss + on_device)

    before = memory_after(2000)
    return Result("50,000 steps: growth in memory", (memory_after(50_000) - before) / 2**20, "MiB")
