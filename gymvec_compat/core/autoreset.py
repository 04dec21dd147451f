"""The three autoreset modes. Each is only a rule for which rows a step resets."""

from dataclasses import dataclass, field

import torch
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.trees import Tree, copy_tensor
from gymvec_compat.errors import UnsupportedError


@dataclass(slots=True)
class ResetPlan:
    """Which rows one step resets. The three modes differ in nothing else.

    Example:
        >>> import torch
        >>> plan = ResetPlan(cut=torch.tensor([False, True]))
        >>> plan.flags(torch.tensor([1, 0]), torch.tensor([0, 0]))
        (tensor([ True, False]), tensor([False,  True]))
    """

    #: Reset the rows that end in this step, and keep what they showed before.
    reset_ended: bool = False
    #: Rows that ended one step ago. This step is filler for them, and resets them.
    restart: Rows | None = None
    #: Rows that reach ``max_episode_steps`` in this step.
    cut: torch.Tensor | None = None
    #: Truncate every running row as soon as one ends (the ``"full_reset"`` approximation).
    end_together: bool = False
    #: Set by :meth:`flags` where it adds truncations: those that the simulator gave itself.
    own_time_outs: torch.Tensor | None = None

    @property
    def moves_resets(self) -> bool:
        """Whether any row can be reset at another time than a Same-Step simulator would."""
        return not self.reset_ended or self.cut is not None or self.end_together

    def flags(
        self, terminated: torch.Tensor, truncated: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """New boolean tensors: the simulator's flags with this plan applied."""
        terminated, truncated = _as_flag(terminated), _as_flag(truncated)
        if self.own_time_outs is None and (self.cut is not None or self.end_together):
            self.own_time_outs = truncated.clone()
        if self.cut is not None:
            truncated |= self.cut
        if self.restart is not None:
            terminated.masked_fill_(self.restart.mask, False)
            truncated.masked_fill_(self.restart.mask, False)
        if self.end_together:
            truncated |= (terminated | truncated).any() & ~terminated
        return terminated, truncated

    def reward(self, reward: torch.Tensor) -> torch.Tensor:
        """A new tensor of shape ``(N,)``: the simulator's reward, zero for filler rows."""
        reward = copy_tensor(_one_for_each_row(reward, "reward"))
        return reward if self.restart is None else reward.masked_fill_(self.restart.mask, 0)


def _one_for_each_row(batch: torch.Tensor, name: str) -> torch.Tensor:
    if batch.ndim == 1:
        return batch
    if batch.numel() != len(batch):
        raise UnsupportedError(
            f"The env's {name} has shape {tuple(batch.shape)}, but Gymnasium's vector API has one "
            f"{name} for each row, not one for each objective or agent. Combine them before "
            "converting the env, and put the parts in info. For the rewards of a VectorEnv, "
            "gymnasium.wrappers.vector.TransformReward(env, lambda reward: reward.sum(1)) does."
        )
    return batch.reshape(len(batch))


def _as_flag(flag: torch.Tensor) -> torch.Tensor:
    flag = _one_for_each_row(flag, "flag")
    return flag.clone() if flag.dtype is torch.bool else flag.bool()


@dataclass(slots=True)
class Step:
    """What a simulator made of a :class:`ResetPlan`, on its own device.

    ``obs`` may be the simulator's own buffer, valid until its next call. The rest is handed over.

    Example:
        >>> import torch
        >>> no_row = torch.zeros(2, dtype=torch.bool)
        >>> Step(torch.ones(2, 3), torch.ones(2), no_row, no_row.clone(), {}, None).final_info
        {}
    """

    obs: Tree
    reward: torch.Tensor
    terminated: torch.Tensor
    truncated: torch.Tensor
    info: Info
    #: The rows that are terminated or truncated, if any.
    ended: Rows | None
    #: Under ``reset_ended``, what the ended rows showed before their reset: those rows only.
    final_obs: Tree | None = None
    final_info: Info = field(default_factory=dict)


class WaitingRows:
    """The rows that have ended and wait for their reset.

    Finding a mask's ids makes the host wait for a GPU, so that is done only if they are asked for.
    """

    def __init__(self) -> None:
        #: It may be all false. ``None`` if no row is known to wait.
        self.mask: torch.Tensor | None = None
        self._rows: Rows | None = None

    @property
    def rows(self) -> Rows | None:
        if self._rows is None and self.mask is not None:
            self.set(Rows.where(self.mask))
        return self._rows

    def set(self, rows: Rows | torch.Tensor | None) -> None:
        """Just these wait from now on. A mask is kept, and never written to."""
        if isinstance(rows, Rows):
            self.mask, self._rows = rows.mask, rows
        else:
            self.mask, self._rows = rows, None

    def add(self, mask: torch.Tensor) -> None:
        self.set(mask if self.mask is None else self.mask | mask)

    def remove(self, mask: torch.Tensor | None) -> None:
        """These rows have been reset; ``None`` means all."""
        if mask is None or self.mask is None or mask is self.mask:
            self.set(None)
        else:
            self.set(self.mask & ~mask)

    def rows_of(self, mask: torch.Tensor) -> Rows | None:
        """The rows of a reset mask. Most often they are the waiting ones, which are known."""
        if self._rows is not None and torch.equal(mask, self._rows.mask):
            return self._rows
        return Rows.where(mask)

    def refuse_step(self) -> None:
        """In Disabled, no step may be taken while a row waits."""
        if self.rows is not None:
            raise ResetNeeded(
                f"Rows {self.rows} have ended, and autoreset is disabled. Call "
                "reset(options={'reset_mask': terminated | truncated}) before the next step."
            )


def plan_step(mode: AutoresetMode, waiting: WaitingRows) -> ResetPlan:
    if mode is AutoresetMode.SAME_STEP:
        return ResetPlan(reset_ended=True)
    if mode is AutoresetMode.NEXT_STEP:
        return ResetPlan(restart=waiting.rows)
    waiting.refuse_step()
    return ResetPlan()
