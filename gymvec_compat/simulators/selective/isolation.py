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
from gymvec_compat.simulators.instrument.hooks import Hook
from gymvec_compat.simulators.instrument.saved_rows import RowSaver
from gymvec_compat.simulators.instrument.snapshot import Snapshot, Snapshots
from gymvec_compat.simulators.selective.scope import TaskScope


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
        #: The passes of the latest ``step`` or ``reset``, to be called again.
        self.last_calls: list[Callable[[], Any]] = []
        #: Why the last pass cannot be taken back, if it cannot.
        self.flaw: str | None = None
        #: To be in place during each ``step`` and ``reset``. A lone row has no other to disturb.
        self.hooks: list[Hook] = [
            (owner, name, functools.partial(self._run_pass, getattr(owner, name)))
            for owner, name in passes
            if num_envs > 1
        ]

    def forget(self) -> None:
        self._last_passes, self.last_calls = [], []

    @contextmanager
    def resetting(self, rows: Rows) -> Iterator[None]:
        others = None if self._kept.is_empty else Rows.where(~rows.mask)
        passes = self._last_passes
        self.forget()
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
        if self._is_observing:
            return observe(*args, **kwargs)
        self.last_calls.append(functools.partial(observe, *args, **kwargs))
        before = None if self._observing.is_empty else self._pass_snapshots.take()
        self._is_observing = True
        try:
            result = observe(*args, **kwargs)
        finally:
            self._is_observing = False
        if before is not None:
            before.seal()
            self._last_passes.append(before)
            self.flaw = self.flaw or before.irreversible
        return result
