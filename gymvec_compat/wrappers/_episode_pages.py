"""Host memory for the episodes in flight."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]

_PAGE_STEPS = 32
_NO_PAGE = -1


class EpisodePages:
    """Columns of values, in which each row owns a chain of pages and writes at its cursor.

    A buffer of rows by steps would have to be as long as the longest episode for every row. Pages
    hold what is in flight and no more, and a step is still one indexed write for each column.
    """

    def __init__(self, num_envs: int, layouts: list[tuple[tuple[int, ...], Any]]) -> None:
        self.columns = [np.empty((0, *shape), dtype) for shape, dtype in layouts]
        #: How many times each row has advanced since it was cleared.
        self.lengths = np.zeros(num_envs, dtype=np.int64)
        self._previous = np.empty(0, dtype=np.int64)
        self._free = np.empty(0, dtype=np.int64)
        #: Each row's place in the columns.
        self.cursors = self._take_pages(np.full(num_envs, _NO_PAGE)) * _PAGE_STEPS

    def advance(self) -> None:
        self.lengths += 1
        self.cursors += 1
        full = np.flatnonzero(self.lengths % _PAGE_STEPS == 0)
        if len(full):
            last_pages = self.cursors[full] // _PAGE_STEPS - 1
            self.cursors[full] = self._take_pages(last_pages) * _PAGE_STEPS

    def read(self, row: int) -> list[Array]:
        """Copies of a row's values, up to and including those at its cursor."""
        pages = [self.cursors[row] // _PAGE_STEPS]
        while (previous := self._previous[pages[-1]]) != _NO_PAGE:
            pages.append(previous)
        places = np.array(pages[::-1])[:, None] * _PAGE_STEPS + np.arange(_PAGE_STEPS)
        return [column[places.ravel()[: self.lengths[row] + 1]] for column in self.columns]

    def clear(self, rows: Array) -> None:
        """Each of ``rows`` keeps its last page, and gives back the others."""
        kept = self.cursors[rows] // _PAGE_STEPS
        freed, pages = [self._free], self._previous[kept]
        while len(pages := pages[pages != _NO_PAGE]):
            freed.append(pages)
            pages = self._previous[pages]
        self._free = np.concatenate(freed)
        self._previous[kept] = _NO_PAGE
        self.cursors[rows], self.lengths[rows] = kept * _PAGE_STEPS, 0

    def _take_pages(self, previous: Array) -> Array:
        if len(previous) > len(self._free):
            self._grow(max(len(previous) - len(self._free), len(self._previous) // 2))
        pages, self._free = self._free[: len(previous)], self._free[len(previous) :]
        self._previous[pages] = previous
        return pages

    def _grow(self, pages: int) -> None:
        old = len(self._previous)
        for index, column in enumerate(self.columns):
            grown = np.empty(((old + pages) * _PAGE_STEPS, *column.shape[1:]), column.dtype)
            grown[: len(column)] = column
            self.columns[index] = grown
        self._previous = np.concatenate([self._previous, np.full(pages, _NO_PAGE)])
        self._free = np.concatenate([self._free, np.arange(old, old + pages)])
