"""Following a reset plan inside one ``step``, at the point where mjlab resets."""

from collections.abc import Callable
from typing import Any

import torch

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.core.autoreset import ResetPlan
from gymvec_compat.state.hooks import Hook, Hooks


class ResetPoint:
    """Rewrites ``reset_buf``, so that mjlab resets the planned rows by its own code.

    Args:
        capture: Gets the rows that ended, just before their reset.
        defer: Gets the rows that ended and will be reset later.
        restart: Gets the rows for which the step is filler, just before their reset.
    """

    terminated: torch.Tensor
    truncated: torch.Tensor

    def __init__(
        self,
        env: Any,
        plan: ResetPlan,
        capture: Callable[[Rows], None],
        defer: Callable[[Rows], None],
        restart: Callable[[Rows], None],
    ) -> None:
        self._env, self._plan = env, plan
        self._capture, self._defer, self._restart = capture, defer, restart
        self._compute_metrics = env.metrics_manager.compute
        self._record_pre_reset = env.recorder_manager.record_pre_reset
        self._forward, self._compute_commands = env.sim.forward, env.command_manager.compute
        self._has_deferred = False
        #: The rows whose flags are raised, once the step has got that far.
        self.flagged: torch.Tensor | None = None
        self.ended: Rows | None = None
        self.hooks: list[Hook] = [
            (env.cfg, "auto_reset", True),
            (env.metrics_manager, "compute", self._choose_rows),
            (env.recorder_manager, "record_pre_reset", self._before_reset),
        ]
        if not plan.reset_ended:
            self.hooks.append((env.sim, "forward", self._before_forward))
            self.hooks.append((env.command_manager, "compute", self._update_commands))

    def _choose_rows(self) -> None:
        """The last call before the step's events, after which it reads ``reset_buf``."""
        env, plan = self._env, self._plan
        self._compute_metrics()
        self.terminated, self.truncated = plan.flags(env.reset_terminated, env.reset_time_outs)
        self.flagged = self.terminated | self.truncated
        if plan.cut is not None or plan.end_together:
            env.reset_time_outs |= self.truncated
        if plan.reset_ended:
            env.reset_buf = self.flagged.clone() if plan.moves_resets else env.reset_buf
        else:
            restart = plan.restart
            env.reset_buf = restart.mask.clone() if restart else torch.zeros_like(self.flagged)

    def _before_reset(self, env_ids: torch.Tensor) -> None:
        if self._plan.restart is not None:
            self._restart(self._plan.restart)
            self._defer_ended()
        elif self.flagged is not None:
            self.ended = Rows(self.flagged, env_ids.clone())
            self._capture(self.ended)
        self._record_pre_reset(env_ids)

    def _before_forward(self) -> None:
        self._defer_ended()
        self._forward()

    def _defer_ended(self) -> None:
        if self.flagged is None or self._has_deferred:
            return
        self._has_deferred, self.ended = True, Rows.where(self.flagged)
        self._env.reset_buf = self._env.reset_buf | self.flagged
        if self.ended is not None:
            self._defer(self.ended)

    def _update_commands(self, *args: Any, **kwargs: Any) -> None:
        """A clip that starts over counts its row's fall, and so will the reset that follows."""
        manager, ended = self._env.termination_manager, self.ended
        hidden = [(manager, "_terminated_buf", manager.terminated & ~ended.mask)] if ended else []
        with Hooks(hidden):
            self._compute_commands(*args, **kwargs)
