"""Where the layer's time goes."""

import statistics
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

from benchmarks.measure import clock
from gymvec_compat.core.actions import ActionReader
from gymvec_compat.core.outputs import Outputs
from gymvec_compat.simulators.isaaclab.after_reset import Commands
from gymvec_compat.simulators.isaaclab.task import IsaacLabTask
from gymvec_compat.simulators.mjlab.task import MjlabTask
from gymvec_compat.state.extras import ExtrasReader
from gymvec_compat.state.observer import Observer
from gymvec_compat.state.saved_rows import DeferredResets

_PARTS: dict[str, list[tuple[type, str]]] = {
    "copies": [(ActionReader, "__call__"), (Outputs, "deliver"), (ExtrasReader, "__call__")],
    "the look": [(IsaacLabTask, "look"), (MjlabTask, "look")],
    "the env's own passes": [(Observer, "observe")],
    "ended rows' state": [(DeferredResets, "add"), (DeferredResets, "put_back")],
    "late commands": [(Commands, "update_rows")],
}


def profile_parts(step: Callable[[], object], steps: int) -> str:
    """The median share of a step that each part takes."""
    spent: Counter[str] = Counter()

    def timed(part: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            # Set, not added to, so that a method which calls another of its part counts once.
            before, start = spent[part], clock()
            result = method(*args, **kwargs)
            spent[part] = before + round(1e6 * (clock() - start))
            return result

        return call

    samples = []
    with ExitStack() as stack:
        for part, methods in _PARTS.items():
            for cls, name in methods:
                stack.enter_context(mock.patch.object(cls, name, timed(part, getattr(cls, name))))
        for _ in range(steps):
            spent.clear()
            timed("step", step)()
            samples.append({part: spent[part] / spent["step"] for part in _PARTS})
    shares = {part: statistics.median(sample[part] for sample in samples) for part in _PARTS}
    return ", ".join(f"{part} {share:.0%}" for part, share in shares.items() if share)
