"""The three autoreset modes. Each says which rows the next step resets."""

from abc import ABC, abstractmethod

import torch
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode

from gymvec_compat.core.rows import Rows
from gymvec_compat.core.simulator import ResetPlan


class Mode(ABC):
    def __init__(self) -> None:
        #: Rows that have ended and still show their final observation.
        self._waiting: Rows | None = None

    @abstractmethod
    def plan(self) -> ResetPlan:
        """The plan for the next step. Changes nothing."""

    def stepped(self, ended: Rows | None) -> None:
        self._waiting = ended

    def rows_of(self, mask: torch.Tensor) -> Rows | None:
        """The rows of a reset mask. Most often they are the waiting ones, which are known."""
        if self._waiting is not None and torch.equal(mask, self._waiting.mask):
            return self._waiting
        return Rows.where(mask)

    def was_reset(self, rows: Rows | None) -> None:
        """``rows`` were reset by the caller; ``None`` means all."""
        if rows is None or self._waiting is None or rows is self._waiting:
            self._waiting = None
        else:
            self._waiting = Rows.where(self._waiting.mask & ~rows.mask)


class SameStep(Mode):
    def plan(self) -> ResetPlan:
        return ResetPlan(reset_ended=True)

    def stepped(self, ended: Rows | None) -> None:
        """The step has reset them already."""


class NextStep(Mode):
    def plan(self) -> ResetPlan:
        return ResetPlan(restart=self._waiting)


class Disabled(Mode):
    def plan(self) -> ResetPlan:
        if self._waiting is not None:
            raise ResetNeeded(
                f"Rows {self._waiting} have ended, and autoreset is disabled. Call "
                "reset(options={'reset_mask': terminated | truncated}) before the next step."
            )
        return ResetPlan()


MODES: dict[AutoresetMode, type[Mode]] = {
    AutoresetMode.SAME_STEP: SameStep,
    AutoresetMode.NEXT_STEP: NextStep,
    AutoresetMode.DISABLED: Disabled,
}
