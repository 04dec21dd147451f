"""An Isaac-style env that costs next to nothing, so that all time measured is the layer's."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

_PERIOD = 100


class FreeEnv(gym.Env[Any, Any]):
    """48 floats for each row, in a buffer that is reused. 1% of the rows time out in each step."""

    def __init__(self, num_envs: int = 4096, device: str = "cpu") -> None:
        self.num_envs, self.device = num_envs, device
        self.metadata = {"render_modes": [], "autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = gym.spaces.Dict(
            policy=gym.spaces.Box(-np.inf, np.inf, (48,))
        )
        self.single_action_space = gym.spaces.Box(-1.0, 1.0, (12,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.obs = torch.rand(num_envs, 48, device=device)
        self.reward = torch.ones(num_envs, device=device)
        self.terminated = torch.zeros(num_envs, dtype=torch.bool, device=device)
        self.extras: dict[str, Any] = {}
        self.steps = 0
        # Which rows end when is worked out beforehand, and held by a function: it is not state.
        rows = torch.arange(num_envs, device=device)
        masks = [rows % _PERIOD == phase for phase in range(_PERIOD)]
        endings = [(mask, mask.nonzero().squeeze(1)) for mask in masks]
        self._ending = lambda step: endings[step % _PERIOD]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        return self._get_observations(), self.extras

    def step(self, action: torch.Tensor) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self.steps += 1
        truncated, env_ids = self._ending(self.steps)
        self._reset_idx(env_ids)
        return self._get_observations(), self.reward, self.terminated, truncated, self.extras

    def _reset_idx(self, env_ids: torch.Tensor) -> None:
        pass

    def _get_observations(self) -> dict[str, torch.Tensor]:
        return {"policy": self.obs}
