"""A task whose ``step`` resets the rows of ``reset_buf``, as in Isaac Lab and mjlab."""

from typing import Any

import torch

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.core.autoreset import ResetPlan
from gymvec_compat.core.profile import Profile, combined, given_fields
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.reset_point.calls import ResetCall
from gymvec_compat.simulators.reset_point.task import Task
from gymvec_compat.state.discovery import Scope

_PARTS_OF_A_STEP = {
    "step",
    "reset_rows",
    "after_reset",
    "observe",
    "read_observation",
    "postprocess",
    "after_observe",
}


class ResetBufTask(Task):
    """Its flags are final before its reset, so the plan is followed by rewriting ``reset_buf``.

    The simulator then resets the planned rows by its own code, with all that goes with a reset.
    """

    #: Of the step under way, with the plan applied. ``None`` until its rewards are computed.
    flags: tuple[torch.Tensor, torch.Tensor] | None = None
    #: The rows whose flags are raised, and those that the plan resets in this step.
    ended_mask: torch.Tensor
    mask_to_reset: torch.Tensor

    def __init__(
        self,
        env: Any,
        pass_path: str,
        user_profile: Profile,
        observing: Scope,
        episodes: Scope,
        native: Any = None,
    ) -> None:
        profile = combined(Profile(reset_rows="_reset_idx", observe=pass_path), user_profile)
        super().__init__(env, profile, observing, episodes, native)
        #: Whether the user's profile says that ``step`` is not the simulator's own.
        self.has_own_profile = not _PARTS_OF_A_STEP.isdisjoint(given_fields(user_profile))

    def record_flags(
        self, plan: ResetPlan, terminated: torch.Tensor, truncated: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Keep copies of the flags, with the plan applied."""
        self.flags = terminated, truncated = plan.flags(terminated, truncated)
        self.ended_mask = self.mask_to_reset = terminated | truncated
        if not plan.reset_ended:
            self.mask_to_reset = self.no_rows if plan.restart is None else plan.restart.mask
        return terminated, truncated

    def rewrite_reset_buf(self, includes_held_rows: bool = False) -> None:
        """Make the env reset the plan's rows, and not those that its flags mark.

        Args:
            includes_held_rows: Add the ended rows whose reset is held back. The step then finds
                their ids, which spares us a wait of our own for the GPU.
        """
        rows = self.mask_to_reset
        self.env.reset_buf = rows | self.ended_mask if includes_held_rows else rows.clone()

    def ended_rows(self, call: ResetCall | None, plan: ResetPlan) -> Rows | None:
        """A stock step's ``call`` has their ids, and finding them anew would wait for a GPU."""
        if call is None or not self.is_stock:
            return Rows.where(self.ended_mask)
        if plan.reset_ended:
            return Rows(self.ended_mask, call.given.to(torch.long, copy=True))
        count = len(call.given) - (len(plan.restart.ids) if plan.restart else 0)
        ids = self.ended_mask.nonzero_static(size=count)[:, 0] if count else None
        return None if ids is None else Rows(self.ended_mask, ids)

    def check_call(self, call: ResetCall, is_first: bool) -> None:
        is_due = self.flags is not None and is_first
        if not is_due or not (self.is_stock or torch.equal(call.mask, self.mask_to_reset)):
            raise self.flags_refusal("reset rows that it did not report as ended")

    def recorded_flags(self) -> tuple[torch.Tensor, torch.Tensor]:
        if self.flags is None:
            raise self.flags_refusal("never computed its rewards in the usual place")
        return self.flags

    def checked_flags(
        self, plan: ResetPlan, calls: list[ResetCall], *returned: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """After a task's own step: :attr:`flags`, if those that it ``returned`` agree."""
        recorded = self.recorded_flags()
        if not calls and (missed := Rows.where(self.mask_to_reset)):
            raise self.flags_refusal(f"did not reset rows {missed}, which were due")
        if returned[0].is_floating_point() and ((returned[0] > 0) & (returned[0] < 1)).any():
            flags = "env.reset_terminated, env.reset_time_outs"
            raise self.refusal(
                "returns probabilities where the terminated flags belong",
                self.advice(
                    "step=lambda env, actions: ...", f"a function that returns {flags} as the flags"
                ),
            )
        if not all(map(torch.equal, plan.flags(*returned), recorded)):
            raise self.flags_refusal("changed its terminated or truncated flags after its rewards")
        return recorded

    def flags_refusal(self, cause: str) -> UnsupportedError:
        return self.refusal(
            f"{cause}, so no mode can be exact",
            "Let episodes end through the task's terminations or _get_dones(), and reset in "
            f"{self.profile.reset_rows}(). If step() only returns its flags in another form, read "
            "them with gymvec_compat.Profile(step=...).",
        )
