"""skrl's SAC and TD3, built from a config in the same way for training, playing and evaluating."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from skrl.utils.runner.torch import Runner
from skrl.utils.spaces.torch import compute_space_size

from gymvec_compat.errors import UnsupportedError
from gymvec_compat.workflows.off_policy import (
    AUTO,
    action_bounds,
    batch_size,
    check_buffer_fits,
    hidden_layers,
)


class FlatEnv:
    """skrl's wrapper ``env`` as plain networks take it: flat inputs, and actions from -1 to 1."""

    def __init__(self, env: Any, bounds: spaces.Box) -> None:
        self._env = env
        self.low = torch.tensor(bounds.low, device=env.device)
        self.high = torch.tensor(bounds.high, device=env.device)
        self.action_space = spaces.Box(-1.0, 1.0, (bounds.low.size,))
        self.observation_space = _flat(env.observation_space)
        has_critic_group = "critic" in env.unwrapped.single_observation_space.spaces
        self.state_space = _flat(env.state_space) if has_critic_group else None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_env"), name)

    def to_task(self, actions: torch.Tensor) -> torch.Tensor:
        return self.low.flatten().lerp(self.high.flatten(), (actions + 1) / 2)

    def step(self, actions: torch.Tensor) -> Any:
        return self._env.step(self.to_task(actions))


def _flat(space: Any) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (_size(space),))


def _size(space: Any) -> int:
    return int(compute_space_size(space, occupied_size=True))


def is_off_policy(cfg: dict[str, Any]) -> bool:
    return str(cfg["agent"].get("class")).upper() in ("SAC", "TD3", "DDPG")


def fit(env: Any, cfg: dict[str, Any]) -> Any:
    """Fills in what ``cfg`` leaves to the task, and returns the env to learn on.

    A config without ``action_bounds`` was written for the task as it is, and gets it so.
    """
    agent = cfg["agent"]
    if agent.get("batch_size") == AUTO:
        agent["batch_size"] = batch_size(env.num_envs)
    if "action_bounds" not in cfg:
        is_noisy = agent.get("exploration_noise") or agent.get("smooth_regularization_noise")
        if is_noisy and not np.isfinite(getattr(env.action_space, "high", 0)).any():
            raise UnsupportedError(
                "skrl clips noisy actions to their bounds, and this task's have none. Pass "
                "agent.action_bounds=auto, which maps actions from -1 to 1 onto usual bounds."
            )
        return env
    env = FlatEnv(env, action_bounds(cfg["action_bounds"], env.unwrapped))
    for model in cfg["models"].values():
        for part in model["network"] if isinstance(model, dict) else ():
            if part["layers"] == AUTO:
                part["layers"] = hidden_layers(env)
            if env.state_space is None:
                part["input"] = part["input"].replace("STATES", "OBSERVATIONS")
    if env.state_space is None:
        agent["state_preprocessor"] = None
    return env


def check_buffer(env: Any, cfg: dict[str, Any]) -> str:
    steps = cfg["memory"]["memory_size"] = int(cfg["memory"]["memory_size"])  # People write 1e3.
    floats = 2 * (_size(env.observation_space) + _size(env.state_space)) + _size(env.action_space)
    bytes_each = 4 * (floats + 1) + 1  # With the reward and the flag.
    setting = "agent.memory.memory_size"
    return check_buffer_fits(steps * env.num_envs, bytes_each, env.device, setting, steps)


def only_act(cfg: dict[str, Any]) -> None:
    """Takes exploration and the buffer out of ``cfg``."""
    if is_off_policy(cfg):
        cfg["memory"]["memory_size"] = 1
    for name in ("random_timesteps", "exploration_noise", "exploration_scheduler"):
        cfg["agent"].pop(name, None)


def make_runner(env: Any, cfg: dict[str, Any]) -> Any:
    """On a ``FlatEnv``, checkpoints also hold the bounds, and SAC's temperature."""
    runner = Runner(env, cfg)
    if isinstance(env, FlatEnv):
        agent, saved = runner.agent, torch.nn.Module()
        agent.checkpoint_modules["gymvec_compat"] = saved
        saved.register_buffer("action_low", env.low)
        saved.register_buffer("action_high", env.high)
        if hasattr(agent, "log_entropy_coefficient"):

            def apply_temperature(*_: Any) -> None:
                agent._entropy_coefficient = agent.log_entropy_coefficient.detach().exp()

            saved.register_buffer("log_entropy_coefficient", agent.log_entropy_coefficient)
            saved.register_load_state_dict_post_hook(apply_temperature)  # type: ignore[no-untyped-call]
    return runner
