"""A time limit for each row."""

import itertools
from typing import Any

import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.transfer import as_tensor, like
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.autoreset import WaitingRows
from gymvec_compat.core.describe import _MASK_BLIND, Envs, describe
from gymvec_compat.core.options import parse_count
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.wrappers._base import Wrapper
from gymvec_compat.wrappers._layers import find
from gymvec_compat.wrappers._restarts import restart_in_same_step
from gymvec_compat.wrappers._step import Step


class TimeLimit(Wrapper):
    """Truncates each row's episode after ``max_episode_steps`` steps.

    The layers beneath see a masked reset, not a truncation, so put statistics after it. The
    option ``max_episode_steps=`` of ``wrap`` does the same inside the step, at less cost.
    """

    _uses_info = True
    _elapsed: torch.Tensor
    _steps_until_due: int

    def __init__(self, env: Envs, max_episode_steps: int) -> None:
        super().__init__(env)
        self._limit = parse_count("max_episode_steps", max_episode_steps)
        if self.autoreset_mode is not AutoresetMode.DISABLED and (obstacle := self._obstacle()):
            raise UnsupportedError(f"TimeLimit must reset rows alone. {obstacle}")
        self.max_episode_steps = min(self._limit, find(env, "max_episode_steps") or self._limit)
        self._ended = WaitingRows()
        self._restart_clocks()

    def _before_step(self, actions: Any) -> Any:
        if not self.closed:
            self._ended.refuse_step()
        return actions

    def _after_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        if rows is None:
            self._restart_clocks()
            self._ended.remove(None)
            return obs, info
        self._elapsed = self._elapsed.to(rows.device).masked_fill(rows, 0)
        self._ended.remove(rows)
        return obs, info

    def _after_step(self, step: Step) -> None:
        ended = as_tensor(step.terminated | step.truncated)
        self._elapsed = self._elapsed.to(ended.device) + 1
        if step.filler is not None:
            self._elapsed.masked_fill_(step.filler, 0)
        # Looking at the clocks synchronises a GPU, so wait until the oldest row can be due.
        self._steps_until_due -= 1
        if self._steps_until_due <= 0:
            self._steps_until_due = self._limit - int(self._elapsed.max())
            if self._steps_until_due <= 0:
                ended = self._cut(step, self._elapsed >= self._limit, ended)
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            self._elapsed.masked_fill_(ended, 0)

    def _cut(self, step: Step, due: torch.Tensor, ended: torch.Tensor) -> torch.Tensor:
        """Truncate the ``due`` rows, and give all that have ended now."""
        truncated, unknown = as_tensor(step.truncated), due & ~ended
        # The task's own time-outs may end its return, but trainers must bootstrap from ours.
        cut_short = (due & ~truncated) | as_tensor(step.info.pop("cut_short", ended & False))
        step.truncated = like(truncated | due, step.truncated)
        if self.autoreset_mode is AutoresetMode.DISABLED:
            self._ended.set(ended | due)
        elif unknown.any() and self.autoreset_mode is AutoresetMode.NEXT_STEP:
            self._restart_next(unknown)
        elif unknown.any():
            default = "object" if self._is_numpy else "dense"
            dense = find(self.env, "final_obs_format", default) == "dense"
            restart_in_same_step(step, unknown, self._reset_rows, dense)
        if find(self.env, "finite_horizon", False):
            step.info["cut_short"] = like(cut_short, step.truncated)
        return ended | due

    def _restart_clocks(self) -> None:
        self._elapsed = torch.zeros(self.num_envs, dtype=torch.long, device=self._device)
        self._steps_until_due = self._limit

    def _obstacle(self) -> str | None:
        described = describe(self.env)
        base = described.base
        if described.converted is not None:
            if obstacle := describe(base).why_no_masked_reset(self.autoreset_mode):
                return f"{obstacle} The option max_episode_steps= also works with 'full_reset'."
        elif not described.knows_reset_mask:
            return (
                f"{base} is not known to. If it honours options['reset_mask'], use "
                "gymvec_compat.wrap(env, native_reset='mask', max_episode_steps=...)."
            )
        is_next_step = self.autoreset_mode is AutoresetMode.NEXT_STEP
        # Beneath another library's wrapper, a layer cannot be told that a step is filler.
        for layer in itertools.dropwhile(lambda each: isinstance(each, Wrapper), described.layers):
            counts_filler = is_next_step and isinstance(layer, Wrapper) and layer._counts_steps
            if counts_filler or isinstance(layer, _MASK_BLIND):
                return f"That would spoil {type(layer).__name__} beneath it. Put TimeLimit first."
        return None
