"""Throughput on real Isaac Lab, as a share of the bare env's.

Bare and converted steps take turns on one env, and each is timed in units of its own physics
time. Episodes are staggered, so that some row is reset in every step.
"""

import os
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, redirect_stdout
from typing import Any

import gymnasium as gym
import torch

import gymvec_compat
from benchmarks.measure import Result, clock, copy_all, count_operations
from benchmarks.parts import ALL_MANAGER_PASSES, EXTRA_DIRECT_PASS, profile_parts
from gymvec_compat.state.hooks import Hooks
from gymvec_compat.tasks.stand_ins import stand_in_asset_root

_ROUNDS, _STEPS_A_TURN = 30, 6
_EPISODE_STEPS = 50


def _history_and_noise(cfg: Any) -> None:
    from isaaclab.utils.noise import GaussianNoiseCfg

    policy = cfg.observations.policy
    policy.history_length, policy.enable_corruption = 5, True
    policy.joint_pos_rel.noise = policy.joint_vel_rel.noise = GaussianNoiseCfg(std=0.01)


def run(device: str) -> Iterator[Result]:
    os.environ.setdefault("ISAACSIM_ASSET_ROOT", str(stand_in_asset_root()))
    targets = {"SameStep": 98.0, "NextStep": 99.0, "Disabled": 95.0}
    yield from _measure("Isaac-Cartpole", "", 1024, device, targets)
    label = " with history and noise"
    yield from _measure(
        "Isaac-Cartpole", label, 1024, device, {"SameStep": 97.0}, _history_and_noise
    )
    yield from _measure("Isaac-Cartpole-Camera-Direct", "", 64, device, {"SameStep": 85.0})


def _measure(
    task: str,
    label: str,
    num_envs: int,
    device: str,
    targets: dict[str, float],
    configure: Callable[[Any], None] = lambda cfg: None,
) -> Iterator[Result]:
    from isaaclab_tasks.utils import parse_env_cfg

    with redirect_stdout(sys.stderr):
        cfg = parse_env_cfg(task, device=device, num_envs=num_envs)
        cfg.episode_length_s = _EPISODE_STEPS * cfg.sim.dt * cfg.decimation
        configure(cfg)
        env: Any = gym.make(task, cfg=cfg).unwrapped
    with closing(env):
        physics = _time_physics(env)
        for mode, target in targets.items():
            work = f"{task}{label}, {num_envs} envs, {mode}"
            bare_step, step = _steppers(env, mode)
            steps = [bare_step, step, _unprotected_step(env, observes_twice=mode != "NextStep")]
            (bare, ours, least), physics_seconds = _cost_in_physics_time(steps, physics)
            yield Result(work, 100 * bare / ours, "% of bare", at_least=target)
            yield Result(f"{work}: ceiling", 100 * bare / least, "% of bare")
            yield Result(f"{work}: a bare step", 1e6 * bare * physics_seconds, "µs")
            yield Result(f"{work}: added", 1e6 * (ours - bare) * physics_seconds, "µs")
            added = count_operations(step) - count_operations(bare_step)
            yield Result(f"{work}: added", added, "operations")
            passes = EXTRA_DIRECT_PASS if task.endswith("Direct") else ALL_MANAGER_PASSES
            yield from profile_parts(work, step, 20, **passes)


def _time_physics(env: Any) -> list[float]:
    """A list that gets the duration of each physics step."""
    durations, step = [], env.sim.step

    def timed(*args: Any, **kwargs: Any) -> None:
        start = clock()
        step(*args, **kwargs)
        durations.append(clock() - start)

    env.sim.step = timed
    return durations


def _steppers(env: Any, mode: str) -> tuple[Callable[[], Any], Callable[[], Any]]:
    envs = gymvec_compat.wrap(env, autoreset_mode=mode)
    envs.reset(seed=0)
    env.episode_length_buf[:] = torch.arange(env.num_envs) % _EPISODE_STEPS
    actions = torch.zeros(env.action_space.shape, device=env.device)

    def converted_step() -> None:
        _, _, terminated, truncated, _ = envs.step(actions)
        if mode == "Disabled":
            envs.reset(options={"reset_mask": terminated | truncated})

    for _ in range(40):  # past the first checks
        converted_step()
    return lambda: env.step(actions), converted_step


def _unprotected_step(env: Any, observes_twice: bool) -> Callable[[], Any]:
    """What no conversion can do without: copies, and in two modes a second observation pass."""
    actions, reset = torch.zeros(env.action_space.shape, device=env.device), env._reset_idx
    manager = getattr(env, "observation_manager", None)

    def observe_and_reset(env_ids: torch.Tensor) -> None:
        copy_all(manager.compute(update_history=True) if manager else env._get_observations())
        reset(env_ids)

    def step() -> Any:
        with Hooks([(env, "_reset_idx", observe_and_reset)] if observes_twice else []):
            return copy_all(env.step(actions.clone()))

    return step


def _cost_in_physics_time(
    steps: list[Callable[[], Any]], physics: list[float]
) -> tuple[list[float], float]:
    costs: list[list[float]] = [[] for _ in steps]
    physics_seconds = []
    for _ in range(_ROUNDS):
        for step, samples in zip(steps, costs, strict=True):
            for index in range(_STEPS_A_TURN):
                physics.clear()
                start = clock()
                step()
                if index:  # the first step of a turn clears up after the other's last
                    samples.append((clock() - start) / sum(physics))
                    physics_seconds.append(sum(physics))
    return list(map(statistics.median, costs)), statistics.median(physics_seconds)
