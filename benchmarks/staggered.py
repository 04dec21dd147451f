"""One simulator, driven in turns by its own ``step`` and by conversions of it."""

import functools
import gc
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

import gymvec_compat
from benchmarks.measure import Result, Work, clock, count_work
from benchmarks.parts import profile_parts

MODES = ("SameStep", "NextStep", "Disabled")
#: The layer checks itself whenever it meets new code. This many steps leave that behind.
_STEPS_TO_SETTLE = 12
#: After a reset it takes so many steps until each step resets a row, in every mode.
_LEAD_IN = 3


@dataclass(frozen=True)
class Driver:
    reset: Callable[[], object]
    step: Callable[[], object]


def bare(env: Any, actions: Any, **cfg: Any) -> Driver:
    return with_settings(env, Driver(env.reset, functools.partial(env.step, actions)), **cfg)


def with_settings(env: Any, driver: Driver, **cfg: Any) -> Driver:
    """``cfg`` holds settings for this driver's steps alone, such as ``compute_final_obs``."""

    def step() -> None:
        before = {name: getattr(env.cfg, name) for name in cfg}
        vars(env.cfg).update(cfg)
        driver.step()
        vars(env.cfg).update(before)

    return Driver(driver.reset, step)


def conversions(env: Any, actions: Any) -> dict[str, Driver]:
    drivers = {mode: converted(env, actions, mode) for mode in MODES}
    for mode in MODES[:2]:
        drivers[f"{mode}, masked_resets=False"] = converted(env, actions, mode, masked_resets=False)
    return drivers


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

    def laps(self, rounds: int, steps: int) -> Iterator[tuple[str, float]]:
        """After each step, its driver and its seconds."""
        for _ in range(rounds):
            for name, driver in self._drivers.items():
                self._begin(driver)
                for _ in range(steps):
                    start = clock()
                    driver.step()
                    yield name, clock() - start

    def seconds(self, rounds: int = 30) -> dict[str, float]:
        """The usual time of a step. The machine's speed drifts, so each round is its own scale."""
        scales, shares = [], defaultdict(list)
        gc.collect()
        for _ in range(rounds):
            laps = defaultdict(list)
            for name, seconds in self.laps(rounds=1, steps=8):
                laps[name].append(seconds)
            usual = {name: statistics.median(times) for name, times in laps.items()}
            scales.append(statistics.fmean(usual.values()))
            for name, seconds in usual.items():
                shares[name].append(seconds / scales[-1])
        scale = statistics.median(scales)
        return {name: scale * statistics.median(each) for name, each in shares.items()}

    def parts(self, name: str) -> str:
        self._begin(driver := self._drivers[name])
        return profile_parts(driver.step, steps=40)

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


def compare(work: str, env: Any, drivers: Mapping[str, Driver]) -> Iterator[Result]:
    """A mode that observes twice is held against the flag, which does so too."""
    for case, endings in (("a row ends", 1), ("no row ends", 0)):
        turns = Turns(env, drivers, endings)
        seconds = turns.seconds()
        yield Result(f"{work}, {case}, bare", 1e6 * seconds["bare"], "µs")
        for name in drivers:
            observes_twice = endings and ("SameStep" in name or "Disabled" in name)
            base = "flag" if observes_twice and "flag" in drivers else "bare"
            detail = (
                f"{turns.work(name)}; {turns.parts(name)}" if name in MODES else turns.work(name)
            )
            ratio = seconds[name] / seconds[base]
            yield Result(f"{work}, {case}, {name}", ratio, f"x {base}", str(detail))
