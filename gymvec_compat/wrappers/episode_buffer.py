"""The running episodes of a recorder, in host memory."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]

_BLOCK_STEPS = 32
_NO_BLOCK = -1


class EpisodeBuffer:
    """Host memory for running episodes: columns, in which each row owns a chain of blocks.

    A buffer of rows by steps would have to be as long as the longest episode for every row. Blocks
    hold what is in flight and no more, and a step is still one indexed write for each column.
    """

    def __init__(self, num_envs: int, layouts: list[tuple[tuple[int, ...], Any]]) -> None:
        self.columns = [np.empty((0, *shape), dtype) for shape, dtype in layouts]
        #: How many times each row has advanced since it was cleared.
        self.lengths = np.zeros(num_envs, dtype=np.int64)
        self._previous = np.empty(0, dtype=np.int64)
        self._free = np.empty(0, dtype=np.int64)
        #: Each row's place in the columns.
        self.cursors = self._take_blocks(np.full(num_envs, _NO_BLOCK)) * _BLOCK_STEPS

    def add_column(self, shape: tuple[int, ...], dtype: Any) -> int:
        """A column that is blank for the steps so far, and its index."""
        self.columns.append(np.empty((len(self.columns[0]), *shape), dtype))
        self.columns[-1][:] = self.blank(-1)
        return len(self.columns) - 1

    def blank(self, index: int) -> Any:
        return "" if self.columns[index].dtype == object else 0

    def advance(self) -> None:
        self.lengths += 1
        self.cursors += 1
        full = np.flatnonzero(self.lengths % _BLOCK_STEPS == 0)
        if len(full):
            last_blocks = self.cursors[full] // _BLOCK_STEPS - 1
            self.cursors[full] = self._take_blocks(last_blocks) * _BLOCK_STEPS

    def read(self, row: int) -> list[Array]:
        """Copies of a row's values, up to and including those at its cursor."""
        blocks = [self.cursors[row] // _BLOCK_STEPS]
        while (previous := self._previous[blocks[-1]]) != _NO_BLOCK:
            blocks.append(previous)
        places = np.array(blocks[::-1])[:, None] * _BLOCK_STEPS + np.arange(_BLOCK_STEPS)
        return [column[places.ravel()[: self.lengths[row] + 1]] for column in self.columns]

    def clear(self, rows: Array) -> None:
        """Each of ``rows`` keeps its last block, and gives back the others."""
        kept = self.cursors[rows] // _BLOCK_STEPS
        freed, blocks = [self._free], self._previous[kept]
        while len(blocks := blocks[blocks != _NO_BLOCK]):
            freed.append(blocks)
            blocks = self._previous[blocks]
        self._free = np.concatenate(freed)
        self._previous[kept] = _NO_BLOCK
        self.cursors[rows], self.lengths[rows] = kept * _BLOCK_STEPS, 0

    def _take_blocks(self, previous: Array) -> Array:
        if len(previous) > len(self._free):
            self._grow(max(len(previous) - len(self._free), len(self._previous) // 2))
        blocks, self._free = self._free[: len(previous)], self._free[len(previous) :]
        self._previous[blocks] = previous
        return blocks

    def _grow(self, blocks: int) -> None:
        old = len(self._previous)
        for index, column in enumerate(self.columns):
            grown = np.empty(((old + blocks) * _BLOCK_STEPS, *column.shape[1:]), column.dtype)
            grown[: len(column)] = column
            self.columns[index] = grown
        self._previous = np.concatenate([self._previous, np.full(blocks, _NO_BLOCK)])
        self._free = np.concatenate([self._free, np.arange(old, old + blocks)])
