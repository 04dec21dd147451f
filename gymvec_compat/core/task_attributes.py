"""What a converted env tells about its task."""

from typing import Any

import torch


class TaskAttributes:
    """Forwards the task's own attributes. One that it lacks raises ``AttributeError``."""

    _task: Any

    @property
    def cfg(self) -> Any:
        return self._task.cfg

    @property
    def max_episode_length(self) -> int:
        """The task's own time limit in steps. ``max_episode_steps`` does not change it."""
        return int(self._task.max_episode_length)

    @property
    def finite_horizon(self) -> bool:
        """Whether the task's own time-outs end its return, so that they are not bootstrapped."""
        if hasattr(self._task, "finite_horizon"):
            return bool(self._task.finite_horizon)
        return bool(self._task.cfg.is_finite_horizon)

    @property
    def episode_length_buf(self) -> torch.Tensor:
        """The task's live step counters. Setting them staggers its time-outs."""
        counters: torch.Tensor = self._task.episode_length_buf
        return counters

    @episode_length_buf.setter
    def episode_length_buf(self, value: Any) -> None:
        counters, value = self.episode_length_buf, torch.as_tensor(value)
        if value.shape != counters.shape:
            raise ValueError(
                f"episode_length_buf was given shape {tuple(value.shape)}. Pass one count for "
                f"each row: shape {tuple(counters.shape)}."
            )
        with torch.inference_mode(counters.is_inference()):
            counters.copy_(value)
