"""Rows whose reset was held off, and what they looked like where it would have run."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch

from gymvec_compat.core.rows import Rows
from gymvec_compat.simulators.instrument.saved_rows import RowSaver, SavedRows

T = TypeVar("T")


class DeferredResets:
    """Shows a late reset the episodes as they ended, without what the step did to them after.

    Args:
        even_untouched: Also put back tensors that torch has not been seen to write to.
    """

    def __init__(self, save_rows: RowSaver, even_untouched: bool = False) -> None:
        self._save_rows, self._even_untouched = save_rows, even_untouched
        self._waiting: list[SavedRows] = []
        self._due: list[SavedRows] = []

    def clear(self) -> None:
        self._waiting, self._due = [], []

    def add(self, rows: Rows) -> None:
        """Call where the env would have reset ``rows``."""
        self._waiting.append(self._save_rows(rows))

    def put_back(self, rows: Rows) -> Rows | None:
        """Put back those of ``rows`` that were waiting, and say which they are."""
        due = self._due = self.drop(rows)
        for saved in due:
            saved.put_back(self._even_untouched)
        if len(due) < 2:
            return due[0].rows if due else None
        return Rows.where(torch.stack([each.rows.mask for each in due]).any(0))

    def drop(self, rows: Rows) -> list[SavedRows]:
        """``rows`` wait no longer."""
        waiting, self._waiting, dropped = self._waiting, [], []
        for saved in waiting:
            is_all = saved.rows is rows
            if due := rows if is_all else Rows.where(saved.rows.mask & rows.mask):
                dropped.append(saved.narrowed_to(due))
            if not is_all and (left := Rows.where(saved.rows.mask & ~rows.mask)):
                self._waiting.append(saved.narrowed_to(left))
        return dropped

    def reset(self, reset: Callable[[], T], rows: Rows, given: Iterable[Any] = ()) -> T:
        """Run the task's reset after :meth:`put_back`. ``given`` are the env's own ids for it."""
        if not self._due:
            return reset()
        saved = self._due.pop()
        return saved.put_back_for(lambda: self.reset(reset, rows, given), rows, given)
