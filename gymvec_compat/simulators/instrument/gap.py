"""What a task's own ``step`` or ``reset`` does between resetting rows and observing them."""

import numpy as np

from gymvec_compat.simulators.instrument.journal import Journal, WatchingJournal
from gymvec_compat.simulators.instrument.scope import Scope
from gymvec_compat.simulators.instrument.tensors import address_of


class Gap:
    """Watches the task's code from now until :meth:`close`, or the end of the call."""

    def __init__(self, scope: Scope) -> None:
        self._journal = WatchingJournal(scope)
        self._journal.__enter__()
        self._changed: list[object] = []

    def close(self) -> bool:
        """Whether that code changed any of the task's tensors or arrays."""
        self._journal.__exit__()
        self._changed = list(self._journal.changed_arrays())
        return bool(self._changed or self._journal.writes or self._journal.needs_operators)

    def feeds(self, observing: Journal) -> bool:
        """Whether a pass that noted its reads used what was changed. NumPy's reads do not show."""
        if self._journal.needs_operators or any(isinstance(a, np.ndarray) for a in self._changed):
            return True
        changed = self._journal.writes.union(map(address_of, self._changed))  # type: ignore[arg-type]
        return not observing.reads.isdisjoint(changed - {0})
