"""``ManagerBasedRLEnv``."""

from collections.abc import Callable
from typing import Any

import torch

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.spaces import Space
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.options import takes_keyword
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.isaaclab.after_reset import Commands
from gymvec_compat.simulators.isaaclab.stock_terms import StockTerms
from gymvec_compat.simulators.isaaclab.workflow import TESTED_VERSIONS, Workflow
from gymvec_compat.state.discovery import State
from gymvec_compat.state.hooks import Hook, do_nothing


class ManagerWorkflow(Workflow):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._manager = env.observation_manager
        if not takes_keyword(self._manager.compute, "update_history"):
            raise UnsupportedError(
                "This Isaac Lab is older than 2.2: its observation manager has no update_history. "
                f"Use a version that gymvec-compat is tested with: {TESTED_VERSIONS}."
            )
        self._stock = StockTerms(env)
        self.commands = Commands(env, self._stock) if env.command_manager.active_terms else None

    def declared_spaces(self) -> tuple[Space | None, Space]:
        # The declared observations ignore each term's dtype, and their bounds ignore its scale.
        return None, self.env.single_action_space

    def reward_method(self) -> tuple[Any, str]:
        return self.env.reward_manager, "compute"

    def find_pass(self) -> None:
        self._compute = self._manager.compute
        self._stock.inspect_manager()

    def pass_hook(self, run_pass: Callable[[Callable[[], Tree]], Tree]) -> Hook:
        def compute(update_history: bool = False) -> Tree:
            # The recorder manager has a pass of its own, which pushes no history.
            return run_pass(self.observe) if update_history else self._compute()

        return self._manager, "compute", compute

    def observe(self) -> Tree:
        self.env.obs_buf = self._compute(update_history=True)
        return self.env.obs_buf

    def declare_pass(self) -> State | None:
        return self._stock.written_by_pass()

    def acts_on_reset_ids(self) -> bool:
        return bool(self.env.recorder_manager.active_terms) or super().acts_on_reset_ids()

    def last_method_before_own_final_obs(self) -> tuple[Any, str] | None:
        recorder = self.env.recorder_manager
        return (recorder, "record_post_step") if recorder.active_terms else None

    def watches_episode_end(self) -> bool:
        return bool(
            self.env.recorder_manager.active_terms or self.env.curriculum_manager.active_terms
        )

    def end_episodes(self, ids: torch.Tensor) -> list[Hook]:
        recorder, curriculum = self.env.recorder_manager, self.env.curriculum_manager
        recorder.record_pre_reset(ids)
        curriculum.compute(env_ids=ids)
        return [(recorder, "record_pre_reset", do_nothing), (curriculum, "compute", do_nothing)]

    def reset_between_steps(self, ids: torch.Tensor) -> None:
        self.env.recorder_manager.record_pre_reset(ids)
        super().reset_between_steps(ids)
        self.env.recorder_manager.record_post_reset(ids)

    def catch_up(self, rows: Rows) -> None:
        if self.commands is not None:
            self.commands.update_rows(rows)
