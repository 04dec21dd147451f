"""Where the layer's time goes."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any
from unittest import mock

from benchmarks.measure import Result, clock
from gymvec_compat.core.actions import ActionReader
from gymvec_compat.core.outputs import Outputs
from gymvec_compat.simulators.isaaclab.direct import DirectWorkflow
from gymvec_compat.simulators.isaaclab.manager import ManagerWorkflow
from gymvec_compat.state.extras import ExtrasReader
from gymvec_compat.state.journal import DeclaredJournal, WatchingJournal
from gymvec_compat.state.rng import GeneratorStates
from gymvec_compat.state.saved_rows import RowSaver, SavedRows

_PARTS: dict[str, list[tuple[type, str]]] = {
    "copying actions and outputs": [
        (ActionReader, "__call__"),
        (Outputs, "deliver"),
        (ExtrasReader, "__call__"),
    ],
    "journals": [
        (cls, name)
        for cls in (DeclaredJournal, WatchingJournal)
        for name in ("__init__", "revert", "undo")
    ],
    "generator states": [(GeneratorStates, "__init__"), (GeneratorStates, "restore")],
    "episode sums": [(RowSaver, "__call__"), (SavedRows, "put_back")],
}
#: A direct task's own pass does not go through ``observe``, so there this is the extra one alone.
EXTRA_DIRECT_PASS = {"the extra observation pass": [(DirectWorkflow, "observe")]}
ALL_MANAGER_PASSES = {"observation passes, the env's own too": [(ManagerWorkflow, "observe")]}


def profile_parts(
    work: str, step: Callable[[], object], steps: int, **more: list[tuple[type, str]]
) -> Iterator[Result]:
    """The median time that a step spends in each part."""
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
        for part, methods in (_PARTS | more).items():
            for cls, name in methods:
                stack.enter_context(mock.patch.object(cls, name, timed(part, getattr(cls, name))))
        for _ in range(steps):
            spent.clear()
            step()
            samples.append(spent.copy())
    for part in _PARTS | more:
        if median := statistics.median(sample[part] for sample in samples):
            yield Result(f"{work}: in {part}", median, "µs")
