"""Evaluating and recording on real Isaac Lab, against the bare env's throughput.

Bare and measured steps take turns on one env, and each is timed in units of its own physics
time. Episodes are staggered, so that some rows end in every step.
"""

import functools
import statistics
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

import gymvec_compat
from benchmarks.isaac_tasks import make, time_physics, zero_actions
from benchmarks.measure import Result, clock
from gymvec_compat.wrappers import RecordEpisodes

_TASK, _NUM_ENVS = "Isaac-Cartpole-Direct", 1024
_ROUNDS, _STEPS_A_TURN = 20, 10
_TIMED_STEPS = 100


class _Laps:
    """The time from one call to the next, in units of the physics time within it."""

    def __init__(self, physics: list[float]) -> None:
        self.costs: list[float] = []
        self._physics, self._start, self._calls = physics, 0.0, 0

    def new_turn(self) -> None:
        self._calls = 0

    def __call__(self) -> int:
        # The first step of a turn clears up after the other's last.
        if self._calls > 1:
            self.costs.append((clock() - self._start) / sum(self._physics))
        self._physics.clear()
        self._start, self._calls = clock(), self._calls + 1
        return self._calls

    def percent_of(self, other: "_Laps") -> float:
        return 100 * statistics.median(other.costs) / statistics.median(self.costs)

    def time(self, step: Callable[[], object]) -> None:
        self.new_turn()
        while self() <= _STEPS_A_TURN:
            step()


def run(device: str) -> Iterator[Result]:
    work = f"{_TASK}, {_NUM_ENVS} envs"
    with closing(make(_TASK, 1, device)) as env:
        bare_alone, evaluated_alone = _rates(env)
    with closing(make(_TASK, _NUM_ENVS, device)) as env:
        bare, evaluated = _rates(env)
        yield Result(f"{work}: evaluate, over 1 env", evaluated / evaluated_alone, "x")
        yield Result(f"{work}: the bare env, over 1 env", bare / bare_alone, "x")
        physics = time_physics(env)
        converted, evaluating = _evaluating(env, physics)
        yield Result(f"{work}: evaluate", evaluating, "% of bare")
        yield Result(f"{work}: the converted env that evaluate drives", converted, "% of bare")
        yield Result(f"{work}: RecordEpisodes", _recording(env, physics), "% of bare")


def _stagger(env: Any) -> None:
    env.episode_length_buf[:] = torch.arange(env.num_envs) % (env.max_episode_length - 1)


def _rates(env: Any) -> tuple[float, float]:
    """Steps a second: the bare env's, and those that a whole call of ``evaluate`` counts."""
    envs, actions = gymvec_compat.wrap(env), zero_actions(env)
    bare, evaluated = [], []
    for _ in range(3):
        start = clock()
        report = gymvec_compat.evaluate(
            envs, lambda obs: actions, env.num_envs, max_steps=_TIMED_STEPS, progress=False
        )
        evaluated.append(sum(each.length for each in report.episodes) / (clock() - start))
        env.reset()
        start = clock()
        for _ in range(_TIMED_STEPS):
            env.step(actions)
        bare.append(_TIMED_STEPS * env.num_envs / (clock() - start))
    return max(bare), max(evaluated)


def _evaluating(env: Any, physics: list[float]) -> tuple[float, float]:
    envs, actions = gymvec_compat.wrap(env), zero_actions(env)
    bare, converted, ours = _Laps(physics), _Laps(physics), _Laps(physics)

    def policy(obs: Any) -> torch.Tensor:
        calls = ours()
        if calls == 1:
            _stagger(env)
        if calls > _STEPS_A_TURN:
            raise KeyboardInterrupt  # Ends the turn while every row is still full.
        return actions

    envs.reset()
    _stagger(env)
    for _ in range(40):  # past the first checks
        envs.step(actions)
    for _ in range(_ROUNDS):
        ours.new_turn()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The evaluation was interrupted")
            gymvec_compat.evaluate(envs, policy, 100 * env.num_envs, progress=False)
        if len(ours.costs) % (_STEPS_A_TURN - 1):
            raise KeyboardInterrupt  # That one was the user's.
        # Each turn starts from a reset, so that all three simulate the same part of an episode.
        for laps, each in ((converted, envs), (bare, env)):
            each.reset()
            _stagger(env)
            laps.time(functools.partial(each.step, actions))
    return converted.percent_of(bare), ours.percent_of(bare)


def _recording(env: Any, physics: list[float]) -> float:
    actions, bare, ours = zero_actions(env), _Laps(physics), _Laps(physics)
    with tempfile.TemporaryDirectory() as folder:
        envs = RecordEpisodes(gymvec_compat.wrap(env), Path(folder))
        envs.reset(seed=0)
        _stagger(env)
        for _ in range(env.max_episode_length):  # until the episodes that end have full length
            envs.step(actions)
        for _ in range(_ROUNDS):
            ours.time(lambda: envs.step(actions))
            bare.time(lambda: env.step(actions))
    return ours.percent_of(bare)
