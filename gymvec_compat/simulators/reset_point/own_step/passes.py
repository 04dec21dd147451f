"""How a task's own ``step`` calls its pass, so that a look can call it in the same way."""

from gymvec_compat.simulators.reset_point.calls import PassCall, has_plain_arguments, same_arguments
from gymvec_compat.simulators.reset_point.task import Task


class PassCalls:
    def __init__(self, task: Task) -> None:
        self._task = task
        #: The ways in which the next step may call its pass, and whether it is sure to use one.
        self.expected = task.first_pass_calls(None)
        self.are_known = not (task.pass_method and task.pass_method.has_parameters)
        self._arguments_vary = False
        #: How many passes a step without a reset makes.
        self.usual_count: int | None = None
        self.start()

    def start(self) -> None:
        """The env's ``step`` or ``reset`` begins."""
        self.count = 0
        self._last: PassCall | None = None

    def add(self, call: PassCall) -> None:
        self._last, self.count = call, self.count + 1

    def learn_from_reset(self) -> None:
        self.expected = self._task.first_pass_calls(self._last)

    def learn_from_step(self, is_first: bool, has_reset: bool) -> None:
        if (call := self._last) is None:
            return
        self._arguments_vary |= not (is_first or self.is_like_last(self.expected[0]))
        self.expected = [call]
        self.are_known = has_plain_arguments(call) and not self._arguments_vary
        if not has_reset:
            self.usual_count = self.count

    def is_like_last(self, call: PassCall) -> bool:
        last = self._last
        return last is not None and (same_arguments(call, last) or self._task.same_pass(call, last))
