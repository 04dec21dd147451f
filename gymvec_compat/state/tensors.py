"""What can be told of a task's tensors from outside, and copying many of them at once."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


def version_of(tensor: torch.Tensor) -> int:
    """How often torch has written to ``tensor``; -1 for inference tensors, which do not count."""
    return -1 if tensor.is_inference() else tensor._version


def versions_of(tensors: Iterable[torch.Tensor]) -> list[int]:
    return [-1 if tensor.is_inference() else tensor._version for tensor in tensors]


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


def clone_all(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Copies outside any autograd graph."""
    if not tensors or not tensors[0].is_cuda:
        return list(map(torch.clone, map(untracked, tensors)))
    copies = list(map(torch.empty_like, tensors))
    _copy_by_dtype(copies, map(untracked, tensors))
    return copies


def overwrite_all(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    """Write without a trace: neither autograd nor :func:`version_of` sees it."""
    if not targets:
        return
    with write_mode(targets)():
        if targets[0].is_cuda:
            _copy_by_dtype(map(untracked, targets), sources)
        else:
            torch._foreach_copy_(list(map(untracked, targets)), sources)


def _copy_by_dtype(targets: Iterable[torch.Tensor], sources: Iterable[torch.Tensor]) -> None:
    """On a GPU, tensors of one dtype are copied by one kernel."""
    groups: dict[torch.dtype, tuple[list[torch.Tensor], list[torch.Tensor]]] = {}
    for target, source in zip(targets, sources, strict=True):
        group = groups.setdefault(target.dtype, ([], []))
        group[0].append(target)
        group[1].append(source)
    for group in groups.values():
        torch._foreach_copy_(*group)
