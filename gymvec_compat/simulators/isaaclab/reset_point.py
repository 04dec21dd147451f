"""Following a reset plan inside one ``step``, at the point where Isaac Lab resets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.trees import Tree, copy_tree, tree_leaves
from gymvec_compat.core.autoreset import ResetPlan
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.isaaclab.workflow import Workflow
from gymvec_compat.state.hooks import Hook
from gymvec_compat.state.tensors import version_of


@dataclass(frozen=True)
class ResetPointCalls:
    #: With the rows that ended and will be reset later, if any. Flags and rewards are final.
    defer: Callable[[Rows | None], None]
    #: With the rows that ended, just before their reset.
    capture: Callable[[Rows], None]
    #: With the task's own reset, to run it, and the ids that it will get.
    reset: Callable[[Callable[[], Any], Any], Any]


class ResetPoint:
    """Rewrites ``reset_buf`` once the rewards are computed, and watches the reset that follows.

    Isaac Lab then resets the planned rows by its own code, in its own order, before its one
    observation pass. That keeps Same-Step bit-identical to the bare env. In the other modes the
    stock step is also given the rows that ended, to find their ids, and their reset is held back.
    """

    terminated: torch.Tensor
    truncated: torch.Tensor

    def __init__(self, workflow: Workflow, calls: ResetPointCalls) -> None:
        env = self._env = workflow.env
        self._workflow, self._calls = workflow, calls
        self._no_rows = torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)
        workflow.has_reached_pass = lambda: self._to_reset is not None and not self.is_resetting
        self.start(ResetPlan())

    def start(self, plan: ResetPlan) -> None:
        self._plan = plan
        self.hooks = self._find_methods()
        # Checking what a task's own step logic does costs a synchronisation, so only then.
        self.has_custom_step = self._workflow.has_custom_step()
        #: The rows that the step is to reset, once it has computed its rewards.
        self._to_reset: torch.Tensor | None = None
        #: The rows to defer, while the step has yet to find their ids.
        self._to_defer: torch.Tensor | None = None
        self._has_reset = self.is_resetting = False
        self.ended: Rows | None = None

    def finish(self, terminated: torch.Tensor, truncated: torch.Tensor) -> None:
        """Check, given the flags that ``step`` returned, that nothing happened unseen."""
        if self._to_reset is None:
            raise self._refusal("never computed its rewards in the usual place")
        if not self.has_custom_step:
            return
        if not self._has_reset and (missed := Rows.where(self._to_reset)):
            raise self._refusal(f"did not call _reset_idx() for rows {missed}, which were due")
        returned = self._plan.flags(terminated, truncated)
        if not all(map(torch.equal, returned, (self.terminated, self.truncated))):
            raise self._refusal("changed its terminated or truncated flags after the reset point")
        if self.ended and not self._plan.reset_ended:
            restarted = self._lengths[self.ended.ids] > self._env.episode_length_buf[self.ended.ids]
            if restarted.any():
                raise self._refusal(f"reset rows {self.ended} without _reset_idx()")

    def _find_methods(self) -> list[Hook]:
        """Anew for each step, since a user can replace one at any time."""
        env, rewards = self._env, self._workflow.reward_method()
        self._native_rewards, self._native_reset = getattr(*rewards), env._reset_idx
        self._is_button_pressed = getattr(env.sim, "consume_reset_request", lambda: False)
        hooks: list[Hook] = [
            (*rewards, self._after_rewards),
            (env, "_reset_idx", self._reset_idx),
            (env.sim, "consume_reset_request", lambda: False),
        ]
        if method := self._workflow.last_method_before_own_final_obs():
            self._native_before_flag = getattr(*method)
            hooks.append((*method, self._before_own_final_obs))
        self._waits_for_own_final_obs = method is not None
        return hooks

    def _after_rewards(self, *args: Any, **kwargs: Any) -> Any:
        env, plan = self._env, self._plan
        if self.is_resetting or self._to_reset is not None:
            return self._native_rewards(*args, **kwargs)
        asked, version = env.reset_buf, version_of(env.reset_buf)
        reward = self._native_rewards(*args, **kwargs)

        terminated, truncated = self._workflow.flags()
        was_edited = env.reset_buf is not asked or version_of(asked) != version
        if was_edited and not torch.equal(env.reset_buf.bool(), terminated | truncated):
            raise self._refusal("changed reset_buf while it computed rewards")
        # A visualiser's reset button ends every running episode, as it does in the bare env.
        if is_pressed := self._is_button_pressed():
            terminated = terminated | ~truncated
        self.terminated, self.truncated = plan.flags(terminated, truncated)
        if is_pressed or plan.cut is not None or plan.end_together:
            self._workflow.raise_flags(self.terminated, self.truncated)

        ended, restart = self.terminated | self.truncated, plan.restart
        self._to_reset = ended if plan.reset_ended else restart.mask if restart else self._no_rows
        if plan.reset_ended:
            env.reset_buf = ended.clone()
        elif self.has_custom_step or self._workflow.acts_on_reset_ids():
            self._defer(ended, Rows.where(ended))
            self._lengths = env.episode_length_buf.clone()
        else:
            # The step waits for the ids of reset_buf anyway, so let it find ours as well.
            env.reset_buf, self._to_defer = ended | self._to_reset, ended
        if not self._waits_for_own_final_obs:
            self._capture_early()
        return reward

    def _defer(self, mask: torch.Tensor, ended: Rows | None) -> None:
        assert self._to_reset is not None
        self.ended, self._env.reset_buf = ended, mask.clone()
        self._calls.defer(ended)
        self._env.reset_buf = self._to_reset.clone()

    def _defer_and_restart(self, mask: torch.Tensor, env_ids: torch.Tensor) -> None:
        """``env_ids`` holds the rows of ``mask``, and those for which this step is filler."""
        self._to_defer, restart = None, self._plan.restart
        count = len(env_ids) - (len(restart.ids) if restart else 0)
        self._defer(mask, Rows(mask, mask.nonzero_static(size=count)[:, 0]) if count else None)
        if restart is not None:
            self._reset_idx(restart.ids.to(env_ids.dtype, copy=True))

    def _before_own_final_obs(self, *args: Any, **kwargs: Any) -> None:
        self._native_before_flag(*args, **kwargs)
        self._capture_early()

    def _capture_early(self) -> None:
        """The pass of Isaac Lab's own final observation leaves traces, so look before it."""
        is_on = self._plan.reset_ended and getattr(self._env.cfg, "compute_final_obs", False)
        if is_on and self._to_reset is not None and (ended := Rows.where(self._to_reset)):
            self.ended = ended
            self._calls.capture(ended)

    def _reset_idx(self, *args: Any, **kwargs: Any) -> Any:
        if self.is_resetting:
            return self._native_reset(*args, **kwargs)
        others = dict(kwargs)
        env_ids = args[0] if args else others.pop(next(iter(kwargs)))
        self._workflow.reset_arguments = (args[1:], others)
        if self._to_defer is not None:  # The ended rows among these must not be reset yet.
            return self._defer_and_restart(self._to_defer, env_ids)
        if self.has_custom_step and isinstance(env_ids, torch.Tensor) and not env_ids.numel():
            return None
        if self._to_reset is None or self._has_reset or not self._is_due(env_ids):
            raise self._refusal("called _reset_idx() for rows that it did not report as ended")
        self._has_reset = self.is_resetting = True
        if self._plan.reset_ended and self.ended is None:
            # A task's own step may name the rows in another order, or by a mask.
            ids = self._to_reset.nonzero()[:, 0] if self.has_custom_step else env_ids.long()
            self.ended = Rows(self._to_reset, ids)
            self._calls.capture(self.ended)

        # Some resets clear the buffers that ``step`` is about to return.
        # We have copies of the flags, so only a task's own step needs those kept.
        names = self._workflow.outcome_names
        names += self._workflow.flag_names if self.has_custom_step else ()
        outcome = [(name, getattr(self._env, name)) for name in names]
        before = [(name, _marks(value), copy_tree(value)) for name, value in outcome]
        result = self._calls.reset(lambda: self._native_reset(*args, **kwargs), env_ids)
        for name, marks, value in before:
            if _marks(getattr(self._env, name)) != marks:
                setattr(self._env, name, value)
        self.is_resetting = False
        return result

    def _is_due(self, env_ids: Any) -> bool:
        if not self.has_custom_step:
            return True
        assert self._to_reset is not None
        asked = torch.zeros_like(self._to_reset)
        asked[env_ids] = True
        return torch.equal(asked, self._to_reset)

    def _refusal(self, deed: str) -> UnsupportedError:
        return UnsupportedError(
            f"{type(self._env).__name__}.step() {deed}, so no mode can be exact. Let episodes end "
            "through the task's terminations or _get_dones(), and reset in _reset_idx()."
        )


def _marks(tree: Tree) -> list[tuple[int, int]]:
    """What changes when a tensor of ``tree`` is replaced, or written to by torch."""
    return [(id(leaf), version_of(leaf)) for leaf in tree_leaves(tree)]
