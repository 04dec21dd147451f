"""What a step of Go2 without physics pays for things that the task merely holds."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from benchmarks.isaac_tasks import GO2, without_physics, zero_actions
from benchmarks.measure import Result
from benchmarks.staggered import MODES, Driver, Turns, converted

_FEW, _MANY = 10, 100


def run(device: str) -> Iterator[Result]:
    with without_physics(GO2, device) as env:

        def constants(count: int, rows: int) -> dict[int, torch.Tensor]:
            return {index: torch.rand(rows, 256, device=device) for index in range(count)}

        # A list that is long from the start is a table, and one that grows is a record.
        growing = [torch.zeros(3, device=device) for _ in range(10_000)]
        cases: dict[str, Callable[[bool], Any]] = {
            f"{_MANY} constant tensors over {_FEW}": functools.cache(
                lambda more: constants(_MANY if more else _FEW, 1000)
            ),
            "the same with a value for each row": functools.cache(
                lambda more: constants(_MANY if more else _FEW, env.num_envs)
            ),
            "a list grown to 10,000 tensors over none": lambda more: growing if more else [],
        }
        for case, held in cases.items():
            drivers = {
                f"{mode} {more}": _holding(env, held(more), mode)
                for mode in MODES
                for more in (False, True)
            }
            seconds = Turns(env, drivers).seconds()
            for mode in MODES:
                ratio = seconds[f"{mode} True"] / seconds[f"{mode} False"]
                yield Result(f"Go2, {case}, {mode}", ratio, "x")


def _holding(env: Any, held: Any, mode: str) -> Driver:
    driver = converted(env, zero_actions(env), mode)

    def reset() -> None:
        env.held = held
        driver.reset()

    def step() -> None:
        if isinstance(held, list) and held:
            held.append(held[-1].clone())
        driver.step()

    return Driver(reset, step)
