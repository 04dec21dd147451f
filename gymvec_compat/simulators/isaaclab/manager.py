"""``ManagerBasedRLEnv``."""

from typing import Any

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.options import takes_keyword
from gymvec_compat.core.profile import Profile
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.isaaclab.after_reset import Commands
from gymvec_compat.simulators.isaaclab.stock_terms import IsaacLabTerms
from gymvec_compat.simulators.isaaclab.task import TESTED_VERSIONS, IsaacLabTask
from gymvec_compat.simulators.layout import end_episodes
from gymvec_compat.simulators.reset_point.calls import PassCall
from gymvec_compat.state.discovery import State
from gymvec_compat.state.hooks import Hook


class ManagerTask(IsaacLabTask):
    """Its observation space is fitted to a sample: the declared one ignores dtypes and scales."""

    pass_path = "observation_manager.compute"
    rewards_path = ("reward_manager", "compute")

    def __init__(self, env: Any, user_profile: Profile) -> None:
        if not takes_keyword(env.observation_manager.compute, "update_history"):
            raise UnsupportedError(
                "This Isaac Lab is older than 2.2: its observation manager has no update_history. "
                f"Use a version that gymvec-compat is tested with: {TESTED_VERSIONS}."
            )
        self._terms = IsaacLabTerms(env)
        self.commands = Commands(env, self._terms) if env.command_manager.active_terms else None
        self._observes_by_manager = user_profile.observe is None
        #: A step that was copied from Isaac Lab 2.1 never passes ``update_history``.
        self._step_updates_history = False
        super().__init__(env, user_profile)

    def find_methods(self) -> None:
        super().find_methods()
        self._terms.inspect_managers()

    def written_by_pass(self) -> State | None:
        return None if self.has_own_profile else self._terms.written_by_pass()

    def as_pass(self, *args: Any, **kwargs: Any) -> PassCall | None:
        """The recorder and ``cfg.compute_final_obs`` observe too, without ``update_history``."""
        if not self._observes_by_manager:
            return super().as_pass(*args, **kwargs)
        is_in_step = self.flags is not None
        if any((*args, *kwargs.values())):  # update_history is its only parameter.
            self._step_updates_history |= is_in_step
            return PassCall(self._compute, update_history=True)
        may_be_pass = is_in_step and not (self.is_stock or self._step_updates_history)
        return PassCall(self._compute) if may_be_pass else None

    def first_pass_calls(self, in_reset: PassCall | None) -> list[PassCall]:
        if not self._observes_by_manager:
            return super().first_pass_calls(in_reset)
        stock = PassCall(self._compute, update_history=True)
        may_differ = self._terms.has_history and not self.is_stock
        return [stock, PassCall(self._compute)] if may_differ else [stock]

    def same_pass(self, one: PassCall, other: PassCall) -> bool:
        return self._observes_by_manager and not self._terms.has_history

    def _compute(self, **keywords: bool) -> Tree:
        """``step`` keeps the result too. After a look, its journal puts the old one back."""
        self.env.obs_buf = self.run_pass(**keywords)
        return self.env.obs_buf

    def before_filler(self, rows: Rows) -> list[Hook]:
        """The recorder and the curriculum see how the episodes ended, and not the filler step."""
        recorder, curriculum = self.env.recorder_manager, self.env.curriculum_manager
        if not (recorder.active_terms or curriculum.active_terms):
            return super().before_filler(rows)
        self.deferred.put_back(rows)
        hooks = end_episodes(self.env, rows.ids.to(self.id_dtype))
        self.deferred.add(rows)
        return [*super().before_filler(rows), *hooks]

    def reset_as_step_does(self, rows: Rows) -> None:
        if (recorder := self.recorder()) is not None:
            recorder.record_pre_reset(rows.ids.to(self.id_dtype, copy=True))
        super().reset_as_step_does(rows)
        if recorder is not None:
            recorder.record_post_reset(rows.ids.to(self.id_dtype, copy=True))
