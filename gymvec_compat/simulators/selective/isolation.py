"""Keeping a simulator's own selective reset from touching the other rows.

Each of these simulators ends a reset by observing every row again. Whatever state the task
keeps while it observes would advance twice for the rows that go on.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gymvec_compat.core.rows import Rows
from gymvec_compat.simulators.instrument.hooks import Hook, Hooks
from gymvec_compat.simulators.instrument.saved_rows import RowSaver
from gymvec_compat.simulators.instrument.snapshot import Snapshot, Snapshots
from gymvec_compat.simulators.instrument.state import StateScope
from gymvec_compat.simulators.selective.layout import Layout


class TaskScope(StateScope):
    """The attributes that a task adds to its simulator's env, and the state of some terms."""

    def __init__(self, env: Any, layout: Layout, terms: Iterable[Any], shown: Iterable[str] = ()):
        self._terms = [term for term in terms if hasattr(term, "__dict__") and _is_instance(term)]
        self._attributes = vars(env)
        self._stock = layout.stock_attributes(type(env)).difference(shown)
        super().__init__([env, *self._terms], (), layout.engine_modules, (), hidden=self._stock)

    @property
    def is_empty(self) -> bool:
        return not self._terms and all(map(callable, self._added().values()))

    def _added(self) -> dict[str, Any]:
        return {name: self._attributes[name] for name in self._attributes.keys() - self._stock}


def _is_instance(term: Any) -> bool:
    return not hasattr(term, "__code__")


class RowIsolation:
    """Takes back the last observation pass before a selective reset, which then redoes it.

    Args:
        passes: The methods that observe, each as its owner and its name.
        observing: What those methods may change.
        kept: That, and whatever else a reset updates in all rows.
    """

    def __init__(
        self,
        num_envs: int,
        device: torch.device,
        passes: Iterable[tuple[Any, str]],
        observing: TaskScope,
        kept: TaskScope,
    ) -> None:
        self._observing, self._kept = observing, kept
        self._pass_snapshots = Snapshots(observing, num_envs)
        self._save_observing = RowSaver(self._pass_snapshots, device)
        self._save_kept = RowSaver(Snapshots(kept, num_envs), device)
        self._last_passes: list[Snapshot] = []
        self._is_observing = False
        #: Why the last pass cannot be taken back, if it cannot.
        self.flaw: str | None = None
        #: To be in place during each ``step`` and ``reset``. A lone row has no other to disturb.
        self.hooks: list[Hook] = [
            (owner, name, functools.partial(self._run_pass, getattr(owner, name)))
            for owner, name in passes
            if num_envs > 1
        ]

    def forget(self) -> None:
        self._last_passes = []

    @contextmanager
    def resetting(self, rows: Rows) -> Iterator[None]:
        others = None if self._kept.is_empty else Rows.where(~rows.mask)
        passes, self._last_passes = self._last_passes, []
        if others is None:
            yield
            return
        saved = self._save_kept(others)
        # The reset may read how its rows ended, so only state that all rows share goes back.
        ending = self._save_observing(rows) if passes else None
        for before in reversed(passes):
            before.undo()
        if ending is not None:
            ending.put_back(even_untouched=True)
        yield
        saved.put_back(even_untouched=bool(passes))

    def _run_pass(self, observe: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._is_observing or self._observing.is_empty:
            return observe(*args, **kwargs)
        before = self._pass_snapshots.take()
        with Hooks([(self, "_is_observing", True)]):
            result = observe(*args, **kwargs)
        before.seal()
        self._last_passes.append(before)
        self.flaw = self.flaw or before.irreversible
        return result
