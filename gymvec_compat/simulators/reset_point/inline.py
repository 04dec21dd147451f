"""An env that builds its observation inside ``step``. Only Next-Step needs no second one."""

from typing import Any

import torch

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.autoreset import ResetPlan
from gymvec_compat.core.reset_arguments import Seed
from gymvec_compat.simulators.reset_point.simulator import ResetPointSimulator
from gymvec_compat.state.hooks import Hooks
from gymvec_compat.state.rng import GeneratorStates, process_generators


class InlineSimulator(ResetPointSimulator):
    """Where ``reset`` returns the observation from before it, one more step gives a true one."""

    def full_reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        task = self.task
        generators = (*process_generators(self.device), *task.observer.scope.find().generators)
        before = GeneratorStates(generators)
        obs, info = super().full_reset(seed, options)
        if self._watch.has_observed:
            return obs, info

        # The reset is made again, with the same draws, at the step's own reset point.
        after = GeneratorStates(generators)

        def reset_again(rows: Rows) -> None:
            assert not isinstance(seed, list)
            before.restore()
            task.is_resetting = True
            task.reset(seed, options)
            task.is_resetting = False

        space: Any = self.single_action_space
        actions = torch.zeros(self.num_envs, *space.shape, device=self.device)
        everyone = ResetPlan(restart=Rows.all(self.num_envs, self.device))
        with Hooks([(task, "reset_late", reset_again)]):
            step = self.step_and_reset(actions, everyone)
        after.restore()
        return step.obs, info
