"""A batched cart-pole in pure torch, written as Isaac Lab's direct tasks are."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

GRAVITY = 9.8
CART_MASS = 1.0
POLE_MASS = 0.1
POLE_HALF_LENGTH = 0.5
MAX_FORCE = 10.0
TIME_STEP = 0.02
MAX_POSITION = 2.4
MAX_ANGLE = math.radians(12)
START_SPREAD = 0.05


class CartpoleEnv(gym.Env[Any, Any]):
    """The cart-pole of Barto, Sutton and Anderson (1983), with a continuous force.

    The ``policy`` observation is cart position, cart velocity, pole angle and angular velocity.
    The action, from -1 to 1, is the force as a share of 10 N. Each step rewards 1. Like Isaac
    Lab, this env reuses its buffers, resets inside ``step`` and loses the final observation.
    """

    metadata = {"render_modes": [], "autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(
        self,
        num_envs: int = 4096,
        device: str | None = None,
        max_episode_length: int = 500,
        render_mode: str | None = None,
    ) -> None:
        if render_mode is not None:
            raise ValueError(f"render_mode={render_mode!r} was given, but this task cannot render.")
        self.num_envs = num_envs
        self.device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        self.max_episode_length = max_episode_length
        self.single_observation_space = gym.spaces.Dict(
            policy=gym.spaces.Box(-np.inf, np.inf, (4,))
        )
        self.single_action_space = gym.spaces.Box(-1.0, 1.0, (1,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

        self.state = torch.zeros(num_envs, 4, device=self.device)
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long, device=self.device)
        self.reward_buf = torch.ones(num_envs, device=self.device)
        self.reset_terminated = torch.zeros(num_envs, dtype=torch.bool, device=self.device)
        self.reset_time_outs = torch.zeros_like(self.reset_terminated)
        self.extras: dict[str, Any] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            torch.manual_seed(seed)
        self._reset_idx(torch.arange(self.num_envs, device=self.device))
        return self._get_observations(), self.extras

    def step(self, action: torch.Tensor) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self.state += TIME_STEP * self._rates(MAX_FORCE * action[:, 0].clamp(-1.0, 1.0))
        self.episode_length_buf += 1
        position, _, angle, _ = self.state.unbind(1)
        self.reset_terminated[:] = (position.abs() > MAX_POSITION) | (angle.abs() > MAX_ANGLE)
        self.reset_time_outs[:] = self.episode_length_buf >= self.max_episode_length
        env_ids = (self.reset_terminated | self.reset_time_outs).nonzero().squeeze(1)
        if len(env_ids):
            self._reset_idx(env_ids)
        obs = self._get_observations()
        return obs, self.reward_buf, self.reset_terminated, self.reset_time_outs, self.extras

    def render(self) -> None:
        return None

    def _rates(self, force: torch.Tensor) -> torch.Tensor:
        _, velocity, angle, spin = self.state.unbind(1)
        sin, cos, mass = angle.sin(), angle.cos(), CART_MASS + POLE_MASS
        lever = POLE_MASS * POLE_HALF_LENGTH / mass
        push = force / mass + lever * spin**2 * sin
        inertia = POLE_HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / mass)
        spin_rate = (GRAVITY * sin - cos * push) / inertia
        return torch.stack([velocity, push - lever * spin_rate * cos, spin, spin_rate], dim=1)

    def _reset_idx(self, env_ids: torch.Tensor) -> None:
        self.extras["log"] = {"Episode/length": self.episode_length_buf[env_ids].float().mean()}
        start = torch.empty(len(env_ids), 4, device=self.device)
        self.state[env_ids] = start.uniform_(-START_SPREAD, START_SPREAD)
        self.episode_length_buf.index_fill_(0, env_ids, 0)

    def _get_observations(self) -> dict[str, torch.Tensor]:
        return {"policy": self.state}
