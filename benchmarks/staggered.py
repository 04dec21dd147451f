"""One simulator, driven in turns by its own ``step`` and by conversions of it."""

import functools
import gc
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

import gymvec_compat
from benchmarks.measure import Work, clock, count_work

#: The layer checks itself often at first. This many steps leave that behind.
_STEPS_TO_SETTLE = 36
#: After a reset it takes so many steps until each step resets a row, in every mode.
_LEAD_IN = 3


@dataclass(frozen=True)
class Driver:
    reset: Callable[[], object]
    step: Callable[[], object]


def bare(env: Any, actions: Any, **cfg: Any) -> Driver:
    """``cfg`` holds settings for its turns, such as ``compute_final_obs``."""

    def step() -> None:
        before = {name: getattr(env.cfg, name) for name in cfg}
        vars(env.cfg).update(cfg)
        env.step(actions)
        vars(env.cfg).update(before)

    return Driver(env.reset, step)


def converted(env: Any, actions: Any, mode: str, **options: Any) -> Driver:
    envs = gymvec_compat.wrap(env, autoreset_mode=mode, **options)

    def step_and_reset() -> None:
        _, _, terminated, truncated, _ = envs.step(actions)
        envs.reset(options={"reset_mask": terminated | truncated})

    step = step_and_reset if mode == "Disabled" else functools.partial(envs.step, actions)
    return Driver(envs.reset, step)


class Turns:
    """Each turn begins with a reset. Then ``endings`` rows time out in each step."""

    def __init__(self, env: Any, drivers: Mapping[str, Driver], endings: int = 1) -> None:
        self._env, self._drivers, self._endings = env, drivers, endings
        for driver in drivers.values():
            self._begin(driver, _STEPS_TO_SETTLE)

    def seconds(self, rounds: int = 30, steps: int = 12) -> dict[str, float]:
        """The median time of a step."""
        samples: dict[str, list[float]] = {name: [] for name in self._drivers}
        gc.collect()
        for _ in range(rounds):
            for name, driver in self._drivers.items():
                self._begin(driver)
                for _ in range(steps):
                    start = clock()
                    driver.step()
                    samples[name].append(clock() - start)
        return {name: statistics.median(times) for name, times in samples.items()}

    def work(self, name: str, steps: int = 7) -> Work:
        """That of a usual step: one without a push, a new command or a check of the layer's."""
        self._begin(driver := self._drivers[name])
        return min(count_work(driver.step) for _ in range(steps))

    def _begin(self, driver: Driver, steps: int = _LEAD_IN) -> None:
        env = self._env
        driver.reset()
        if self._endings:
            left = 1 + torch.arange(env.num_envs, device=env.device) // self._endings
            env.episode_length_buf[:] = (int(env.max_episode_length) - left).clamp(min=0)
        for _ in range(steps):
            driver.step()
