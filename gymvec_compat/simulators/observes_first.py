"""A task's own ``step`` around that of a simulator which observes before it resets."""

from collections.abc import Callable
from typing import Any

from gymvec_compat.arrays.trees import Tree
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.reset_point.methods import Method
from gymvec_compat.simulators.reset_point.own_step.trace import Trace
from gymvec_compat.simulators.stock_code import is_function_of


class OwnStepWatch:
    """Follows the observation from the simulator's ``step`` to the end of the task's.

    Args:
        remedy: Where code that changes the observation belongs.
    """

    def __init__(self, env: Any, package: str, remedy: str) -> None:
        self._env, self._package, self._remedy = env, package, remedy
        self._trace: Trace | None = None
        #: The copies and clamps of the last step, which final and first observations need too.
        self.postprocess: Callable[[Tree], Tree] = lambda obs: obs

    def start(self) -> None:
        self._trace = None if is_function_of(self._env.step, (f"{self._package}.",)) else Trace()

    def follow(self, read_observation: Callable[[], Tree]) -> None:
        """Call from a hook, each time that the simulator has made the step's observation."""
        if self._trace is not None:
            self._trace.pause()
            self._trace.follow(read_observation())
            self._trace.resume()

    def finish(self, returned: Tree) -> None:
        if self._trace is None:
            return
        if (postprocess := self._trace.as_postprocess(returned)) is None:
            raise UnsupportedError(
                f"{Method(self._env, 'step')} changes the observation after the simulator has made "
                f"it, and a final or first observation would lack that change. {self._remedy}"
            )
        self.postprocess = postprocess
