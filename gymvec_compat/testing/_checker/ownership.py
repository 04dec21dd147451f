"""Watching what the caller holds, and overwriting it as a caller may."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from gymvec_compat.testing._checker.batches import Batch, parts, to_array, unequal
from gymvec_compat.testing._checker.verdicts import Broken

_CALLS_KEPT = 32


def arrays_in(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = list(value.flat)
    if isinstance(value, np.ndarray | torch.Tensor):
        yield path, value
        return
    for key, child in (parts(tuple(value) if isinstance(value, list) else value) or {}).items():
        yield from arrays_in(child, f"{path}[{key!r}]")


def overwrite(value: Any) -> None:
    for _, array in list(arrays_in(value, "")):
        if isinstance(array, torch.Tensor):
            is_flag = array.dtype == torch.bool
            if 0 not in array.stride():
                with torch.inference_mode(array.is_inference()):
                    array.detach().copy_(~array if is_flag else torch.tensor(77))
        elif array.flags.writeable and array.dtype.kind in "biuf":
            array[...] = ~array if array.dtype == bool else 77


class Held:
    """Values that are the caller's, beside copies of them."""

    def __init__(self, step: int, values: dict[str, Any]) -> None:
        self._step, self._values = step, values
        self._copies = self._copy()

    def change(self, what: str) -> Broken | None:
        now = self._copy()
        for path in sorted(self._copies.keys() ^ now.keys()):
            return Broken(f"{what}: {path} was added or removed", self._step)
        for path, copy in self._copies.items():
            if copy.tobytes() == now[path].tobytes():
                continue
            if copy.shape != now[path].shape:
                return Broken(f"{what}: {path}", self._step, None, copy.shape, now[path].shape)
            if (wrong := np.atleast_1d(unequal(copy, now[path], 0))).any():
                row = np.unravel_index(wrong.argmax(), wrong.shape)[0]
                values = [np.atleast_1d(each)[row] for each in (copy, now[path])]
                return Broken(f"{what}: {path}", self._step, row, *values)
        return None

    def _copy(self) -> Batch:
        return {
            path: to_array(array)
            for name, value in self._values.items()
            for path, array in arrays_in(value, name)
        }


class Watch:
    """Keeps the results of the latest calls, to see whether a later call changes them."""

    def __init__(self, report: Callable[[str, Broken], None]) -> None:
        self._report = report
        self._held: deque[Held] = deque(maxlen=_CALLS_KEPT)

    def keep(self, step: int, result: tuple[Any, ...]) -> None:
        # The newest could change and change back; the oldest is about to be dropped.
        for index in {0, len(self._held) - 1} if self._held else ():
            self._check(self._held[index])
        names = ("obs", "reward", "terminated", "truncated")[: len(result) - 1]
        self._held.append(Held(step, dict(zip((*names, "info"), result, strict=True))))

    def finish(self) -> None:
        while self._held:
            self._check(self._held.popleft())

    def _check(self, held: Held) -> None:
        if fault := held.change("A later call changed what this one returned"):
            self._report("ownership", fault)
