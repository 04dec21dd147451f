"""Running a user's code inside a task's reset, before the task observes."""

from collections.abc import Callable
from typing import Any

from gymvec_compat.simulators.instrument.hooks import Hooks


def after_row_resets(task: Any, call: Callable[[], None]) -> Hooks:
    """Within this, ``call`` follows each reset of rows, if the task has a method for those."""
    reset_rows = getattr(task, "_reset_idx", None)
    if reset_rows is None:
        return Hooks([])

    def reset_then_call(*args: Any, **kwargs: Any) -> Any:
        result = reset_rows(*args, **kwargs)
        call()
        return result

    return Hooks([(task, "_reset_idx", reset_then_call)])
