"""What can be told of a task's tensors from outside, and copying many of them at once."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from itertools import compress
from typing import Any

import torch


def version_of(tensor: torch.Tensor) -> int:
    """How often torch has written to ``tensor``; -1 for inference tensors, which do not count."""
    return -1 if tensor.is_inference() else tensor._version


def versions_of(tensors: Iterable[torch.Tensor]) -> list[int]:
    return [-1 if tensor.is_inference() else tensor._version for tensor in tensors]


def may_have_changed(tensor: torch.Tensor, version: int) -> bool:
    """Since :func:`version_of` gave ``version``. An inference tensor always may have."""
    return version < 0 or tensor._version != version


def address_of(tensor: torch.Tensor) -> int:
    """Where the memory that ``tensor`` and all its views share begins; 0 if it has none."""
    return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided else 0


def memory_of(tensor: torch.Tensor) -> range:
    start = address_of(tensor)
    return range(start, start + tensor.untyped_storage().nbytes() if start else 0)


def is_writable(tensor: torch.Tensor) -> bool:
    """Whether each element has memory of its own, unlike those of an expanded tensor."""
    if tensor.layout is not torch.strided:
        return False
    return tensor.is_contiguous() or 0 not in tensor.stride()


def is_external(tensor: torch.Tensor) -> bool:
    """Whether ``tensor`` views memory that torch did not allocate, such as an engine's."""
    return not tensor.untyped_storage().resizable()


def write_mode(tensors: Iterable[torch.Tensor]) -> Callable[[], AbstractContextManager[Any]]:
    """The context in which ``tensors`` may be written: inference mode, if one was made in it."""
    return torch.inference_mode if any(map(torch.is_inference, tensors)) else nullcontext


def untracked(tensor: torch.Tensor) -> torch.Tensor:
    """A view that neither autograd nor :func:`version_of` sees."""
    # Under a dispatch mode, torch cannot give an inference tensor's ``data``.
    return tensor.view_as(tensor) if tensor.is_inference() else tensor.data


class Snapshot:
    """Copies of many tensors. Neither autograd nor :func:`version_of` sees them written back."""

    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        self._live = live = list(map(untracked, tensors))
        self._write_mode = write_mode(live)
        if live and live[0].is_cuda:
            self._copies = list(map(torch.empty_like, live))
            self.take_again()
        else:
            self._copies = list(map(torch.clone, live))

    def take_again(self) -> None:
        _copy_all(self._copies, self._live)

    def restore(self, chosen: list[bool] | None = None) -> None:
        live, copies = self._live, self._copies
        if chosen is not None:
            live, copies = list(compress(live, chosen)), list(compress(copies, chosen))
        if live:
            with self._write_mode():
                _copy_all(live, copies)


def _copy_all(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    if not targets[0].is_cuda:
        torch._foreach_copy_(targets, sources)
        return
    # On a GPU, one kernel copies all tensors of one dtype.
    dtypes = [each.dtype for each in targets]
    for dtype in dict.fromkeys(dtypes):
        chosen = [each is dtype for each in dtypes]
        torch._foreach_copy_(list(compress(targets, chosen)), list(compress(sources, chosen)))
