"""A simulator whose ``step`` observes before it resets, and whose reset observes again.

No profile describes that. Nothing has to look ahead or be held back: in Same-Step the final
observation is there to be kept, and for the other modes the autoreset can be switched off.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.autoreset import ResetPlan, Step
from gymvec_compat.core.reset_arguments import Seed
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.layout import Layout
from gymvec_compat.simulators.reset_point.methods import Method
from gymvec_compat.simulators.reset_point.own_step.trace import Trace
from gymvec_compat.simulators.stock_code import is_function_of
from gymvec_compat.state.hooks import Hook, Hooks
from gymvec_compat.state.isolation import RowIsolation


class ObservesFirstSimulator(Simulator, ABC):
    layout: Layout
    row_isolation: RowIsolation
    #: For a refusal: where code that changes the observation belongs.
    remedy: str

    def __init__(self, env: Any) -> None:
        self.layout.require_own_step(env)
        super().__init__(env)
        #: Follows the observation through a task's own ``step`` around the simulator's.
        self._trace: Trace | None = None
        #: The copies and clamps of that step, which final and first observations need too.
        self._postprocess: Callable[[Tree], Tree] = lambda obs: obs

    def check_reset(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
        self.layout.check_reset(seed, options)

    def needs_masked_resets(self, mode: AutoresetMode, has_time_limit: bool) -> bool:
        return has_time_limit or mode is not AutoresetMode.SAME_STEP

    def step_and_reset(self, actions: Tree, plan: ResetPlan) -> Step:
        if not plan.moves_resets:
            return self._step_with_own_autoreset(actions, plan)
        with Hooks(self._hooks_for_moved_resets(plan)):
            return super().step_and_reset(actions, plan)

    @abstractmethod
    def _step_with_own_autoreset(self, actions: Tree, plan: ResetPlan) -> Step: ...

    @abstractmethod
    def _hooks_for_moved_resets(self, plan: ResetPlan) -> list[Hook]: ...

    def _call_step(self, actions: Tree, hooks: list[Hook], read: Callable[[Any], Tree]) -> Any:
        """The env's ``step``. ``read`` finds the observation in its result."""
        env = self.native
        self._trace = None if is_function_of(env.step, (f"{self.layout.package}.",)) else Trace()
        with Hooks(hooks):
            result = env.step(actions)
        if self._trace is not None:
            if (postprocess := self._trace.as_postprocess(read(result))) is None:
                raise UnsupportedError(
                    f"{Method(env, 'step')} changes the observation after the simulator has made "
                    f"it, and a final or first observation would lack that change. {self.remedy}"
                )
            self._postprocess = postprocess
        return result

    def _follow(self, read_observation: Callable[[], Tree]) -> None:
        """Call from a hook, each time that the simulator has made the step's observation."""
        if self._trace is not None:
            self._trace.pause()
            self._trace.follow(read_observation())
            self._trace.resume()
