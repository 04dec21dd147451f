"""RSL-RL collecting on Go2 without physics, as our ``train`` and Isaac Lab's own set it up."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib.metadata import version
from typing import Any

import gymnasium as gym
import torch

from benchmarks.floors import Go2Floors
from benchmarks.isaac_tasks import GO2, without_physics, zero_actions
from benchmarks.measure import Result
from benchmarks.staggered import Driver, Turns
from gymvec_compat.state.hooks import outside_inference_mode
from gymvec_compat.workflows.final_obs_env import FinalObsEnv


def run(device: str) -> Iterator[Result]:
    from gymvec_compat.trainers.rsl_rl import use_final_obs

    with without_physics(GO2, device) as env:
        stock, ours = _runner(env, device), _runner(FinalObsEnv(env, marks_steps=True), device)
        drivers = {"isaaclab train": _collector(stock), "train": _collector(use_final_obs(ours))}
        drivers["floor of train"] = _collector(_runner(_Floor(env), device))
        turns = Turns(env, drivers, endings=2)
        seconds = turns.seconds()
        for name in drivers:
            ratio = seconds[name] / seconds["isaaclab train"]
            yield Result(f"Collection, {name}", ratio, "x isaaclab train", str(turns.work(name)))


class _Floor(gym.Wrapper[Any, Any, Any, Any]):
    """It leaves inference mode too, where torch counts no writes for the layer's checks."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._same_step = Go2Floors(env, zero_actions(env)).same_step

    @outside_inference_mode
    def step(self, action: Any) -> Any:
        return self._same_step(action)


def _runner(env: Any, device: str) -> Any:
    from isaaclab_rl.rsl_rl import RslRlVecEnvWrapper, handle_deprecated_rsl_rl_cfg
    from isaaclab_rl.rsl_rl.utils import create_rsl_rl_runner
    from isaaclab_tasks.utils import load_cfg_from_registry

    with redirect_stdout(sys.stderr):
        cfg = load_cfg_from_registry(GO2, "rsl_rl_cfg_entry_point")
        cfg = handle_deprecated_rsl_rl_cfg(cfg, version("rsl-rl-lib"))
        cfg.device = device
        return create_rsl_rl_runner(RslRlVecEnvWrapper(env), cfg, log_dir=None)


def _collector(runner: Any) -> Driver:
    """One step of the runner's rollout."""
    env, algorithm, shown = runner.env, runner.alg, {}

    def reset() -> None:
        with torch.inference_mode():
            shown["obs"] = env.reset()[0]

    def step() -> None:
        if algorithm.storage.step == algorithm.storage.num_transitions_per_env:
            algorithm.storage.clear()
        with torch.inference_mode():
            obs, rewards, dones, extras = env.step(algorithm.act(shown["obs"]))
            algorithm.process_env_step(obs, rewards, dones, extras)
            runner.logger.process_env_step(rewards, dones, extras, None)
        shown["obs"] = obs

    return Driver(reset, step)
