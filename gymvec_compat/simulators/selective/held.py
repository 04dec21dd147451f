"""Simulators that make an ended row's observation before they reset it, or never reset it."""

from abc import abstractmethod

from gymvec_compat.core.manual import ManualResetSimulator, Transition
from gymvec_compat.core.simulator import ResetPlan, Step
from gymvec_compat.core.trees import Tree
from gymvec_compat.simulators.instrument.hooks import Hooks
from gymvec_compat.simulators.selective.base import SelectiveResetSimulator


class HeldResetSimulator(SelectiveResetSimulator, ManualResetSimulator):
    """Steps with the autoreset held off and then resets, unless the plan is the simulator's own."""

    steps_ended_rows = True

    @abstractmethod
    def _step(self, actions: Tree) -> Transition:
        """The simulator's step without a reset. Its info may be the simulator's own dict."""

    def _step_with_own_autoreset(self, actions: Tree, plan: ResetPlan) -> Step | None:
        """A Same-Step step that leaves the resets to the simulator; ``None`` if it has none."""
        return None

    def advance(self, actions: Tree) -> Transition:
        self._observer.forget()
        with self._native_mode(), Hooks(self._hooks):
            obs, reward, terminated, truncated, info = self._step(actions)
        return obs, reward, terminated, truncated, self._read_extras(info)

    def step(self, actions: Tree, plan: ResetPlan) -> Step:
        if not plan.moves_resets and (step := self._step_with_own_autoreset(actions, plan)):
            return step
        if plan.restart is not None and self.steps_ended_rows:
            self._deferred.add(plan.restart)
        return super().step(actions, plan)
