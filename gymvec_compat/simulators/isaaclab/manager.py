"""``ManagerBasedRLEnv``."""

from collections.abc import Callable
from typing import Any

import torch

from gymvec_compat.core.rows import Rows
from gymvec_compat.core.spaces import Space
from gymvec_compat.core.trees import Tree
from gymvec_compat.simulators.instrument.hooks import Hook, do_nothing
from gymvec_compat.simulators.instrument.replay import ObservationReplay
from gymvec_compat.simulators.instrument.snapshot import Snapshots, Undoable
from gymvec_compat.simulators.isaaclab import stock_terms
from gymvec_compat.simulators.isaaclab.commands import Commands
from gymvec_compat.simulators.isaaclab.workflow import Workflow


class ManagerWorkflow(Workflow):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._compute = env.observation_manager.compute
        self.commands = Commands(env) if env.command_manager.active_terms else None

    def declared_spaces(self) -> tuple[Space | None, Space]:
        # The declared observations ignore each term's dtype, and their bounds ignore its scale.
        return None, self.env.single_action_space

    def reward_method(self) -> tuple[Any, str]:
        return self.env.reward_manager, "compute"

    def pass_hook(self, run_pass: Callable[[Callable[[], Tree]], Tree]) -> Hook:
        def compute(update_history: bool = False) -> Tree:
            # The recorder manager has a pass of its own, which pushes no history.
            return run_pass(self.observe) if update_history else self._compute()

        return self.env.observation_manager, "compute", compute

    def observe(self) -> Tree:
        self.env.obs_buf = self._compute(update_history=True)
        return self.env.obs_buf

    def pass_snapshots(self, whole_task: Snapshots) -> Callable[[], Undoable]:
        return stock_terms.pass_snapshots(self.env, whole_task)

    def look_ahead(self, replay: ObservationReplay, look: Callable[[], Any]) -> Any:
        return replay.peek(look) if self.commands is None else self.commands.preview(replay, look)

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
