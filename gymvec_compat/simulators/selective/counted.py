"""ManiSkill's and EmbodiChain's step counters, under the names that a converted env offers."""

from typing import Any

import torch


class CountedTask:
    def __init__(self, env: Any, limit: int | None) -> None:
        self._env = env
        if limit is not None:
            self.max_episode_length = limit

    @property
    def cfg(self) -> Any:
        return self._env.cfg

    @property
    def episode_length_buf(self) -> torch.Tensor:
        counters: torch.Tensor = self._env.elapsed_steps
        return counters
