"""A reset may clear the reward or the flags that ``step`` is about to return.

The caller gets them as they were. The task's observation and its next step see them cleared, as
in the bare env.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gymvec_compat.arrays.trees import copy_tree
from gymvec_compat.state.extras import entries, is_unchanged, marks
from gymvec_compat.state.tensors import write_mode


class ClearedBuffers:
    def __init__(self, env: Any) -> None:
        self._env = env
        #: Each buffer that this step's reset has changed, with its values before and after.
        self._changed: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = []

    @contextmanager
    def resetting(self, names: Collection[str]) -> Iterator[None]:
        """After this, the attributes ``names`` show what they held before it."""
        buffers = {name: getattr(self._env, name) for name in names}
        marked, copies = marks(buffers), copy_tree(buffers)
        yield
        for path, buffer in entries({name: getattr(self._env, name) for name in names}):
            if not is_unchanged(buffer, marked.get(path)):
                self._changed.append((buffer, dict(entries(copies))[path], buffer.clone()))
        self.show(cleared=False)

    def show(self, cleared: bool) -> None:
        """Only the elements that the reset changed are written, so other writes survive."""
        for buffer, before, after in self._changed:
            with write_mode([buffer])():
                buffer.copy_(torch.where(before != after, after if cleared else before, buffer))

    def end_step(self) -> None:
        self.show(cleared=True)
        self._changed.clear()
