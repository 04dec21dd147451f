"""The one place where data changes device, array library or ``torch.distributed`` rank."""

from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from gymvec_compat.arrays.trees import Tree, holds_tensors, tree_leaves, tree_map

CPU = torch.device("cpu")
HOST_TYPES = ("cpu",)


def resolve_device(device: Any, name: str = "device") -> torch.device:
    """``device`` as tensors report it (``cuda`` with its index), checked to exist."""
    try:
        resolved = torch.device(device.strip().lower() if isinstance(device, str) else device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            f"{name}={device!r} is not a torch device. Use 'cpu', 'cuda' or 'cuda:<index>'."
        ) from error
    if resolved.type != "cuda":
        return CPU if resolved.type == "cpu" else resolved
    if (resolved.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"{name}={device!r} was asked for, but torch sees {torch.cuda.device_count()} CUDA "
            f"devices. Pass {name}='cpu', or a device that exists."
        )
    index = torch.cuda.current_device() if resolved.index is None else resolved.index
    return torch.device("cuda", index)


def from_numpy(array: npt.NDArray[Any]) -> torch.Tensor:
    """A tensor with a copy of ``array``, whatever its strides, byte order or write flag."""
    return torch.from_numpy(np.array(array, dtype=array.dtype.newbyteorder("="), order="C"))


def to_numpy(leaf: Any) -> Any:
    """A host tensor as an array on the same memory. Other values pass through."""
    if not isinstance(leaf, torch.Tensor):
        return leaf
    array = (leaf.float() if leaf.dtype == torch.bfloat16 else leaf).numpy()
    return array if array.ndim else array[()]


class Transfer:
    """Moves all the tensors of a tree to one device in one copy, through pinned memory."""

    def __init__(self, target: torch.device) -> None:
        self._target = target
        self._pinned = torch.empty(0, dtype=torch.uint8)
        self._upload_done: Any = None

    def __call__(self, tree: Tree) -> Tree:
        """``tree`` on the target. Tensors that are there already are not copied."""
        away = [
            leaf
            for leaf in tree_leaves(tree)
            if isinstance(leaf, torch.Tensor) and leaf.device != self._target
        ]
        if not away:
            return tree
        moved: dict[int, torch.Tensor] = {}
        for source in {leaf.device for leaf in away}:
            group = [leaf for leaf in away if leaf.device == source]
            moved.update(zip(map(id, group), self.move_packed(group), strict=True))
        return tree_map(lambda leaf: moved.get(id(leaf), leaf), tree)

    def move_packed(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        """New tensors on the target, each with memory of its own."""
        # Widest elements first, so that every tensor starts on a multiple of its element size.
        order = sorted(range(len(tensors)), key=lambda index: -tensors[index].element_size())
        parts = [_bytes_of(tensors[index]) for index in order]
        arrived = self._send(parts).split_with_sizes([len(part) for part in parts])
        moved = {
            index: part.view(tensors[index].dtype).view(tensors[index].shape)
            for index, part in zip(order, arrived, strict=True)
        }
        # The staging buffer is reused, and one kept reward should not keep the images alive.
        return [moved[index].clone() for index in range(len(tensors))]

    def _send(self, parts: list[torch.Tensor]) -> torch.Tensor:
        route = (parts[0].device.type, self._target.type)
        if route == ("cuda", "cpu"):
            packed = torch.cat(parts)
            return self._staging(len(packed)).copy_(packed)
        if route == ("cpu", "cuda"):
            staged = torch.cat(parts, out=self._staging(sum(map(len, parts))))
            uploaded = staged.to(self._target, non_blocking=True)
            self._upload_done = torch.cuda.current_stream(self._target).record_event()
            return uploaded
        return torch.cat(parts).to(self._target)

    def _staging(self, size: int) -> torch.Tensor:
        if self._upload_done is not None and not self._upload_done.query():
            self._upload_done.synchronize()
        if len(self._pinned) < size:
            # Headroom, since the number of ended rows varies and pinning memory is slow.
            with torch.inference_mode(False):  # Or only calls in that mode could write to it.
                self._pinned = torch.empty(2 * size, dtype=torch.uint8, pin_memory=True)
        return self._pinned[:size]


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    flat = tensor.detach().contiguous().view(-1)
    # A tensor with one element or none counts as contiguous whatever its stride.
    return (flat if flat.stride(0) == 1 else flat.as_strided(flat.shape, (1,))).view(torch.uint8)


class Gatherer:
    """Gathers through buffers that it keeps, and so must outlive the groups that it serves.

    Torch can free a gloo group under the GIL, and wait there for its threads. A thread that is
    a tensor's last owner needs the GIL to free it, so gathering fresh tensors can hang.
    """

    def __init__(self) -> None:
        self._buffers: dict[Any, list[torch.Tensor]] = {}

    def __call__(self, own: torch.Tensor, group: Any) -> list[torch.Tensor]:
        """Every rank's ``own``. The next call may overwrite them."""
        count = torch.distributed.get_world_size(group)
        key = own.device, own.dtype, own.shape, count
        if key not in self._buffers:
            self._buffers[key] = [torch.empty_like(own) for _ in range(count + 1)]
        sent, *gathered = self._buffers[key]
        torch.distributed.all_gather(gathered, sent.copy_(own), group=group)
        return gathered


def as_tensor(leaf: Any) -> torch.Tensor:
    """``leaf`` as a tensor, on the same memory where torch can use it."""
    if isinstance(leaf, torch.Tensor):
        return leaf
    array = np.asarray(leaf)
    if array.flags.carray and array.dtype.isnative:
        return torch.from_numpy(array)
    return from_numpy(array)


def as_tensors(tree: Tree) -> Tree:
    return tree_map(as_tensor, tree)


def like(tensors: Tree, model: Tree) -> Tree:
    """``tensors`` in the array library of ``model``."""
    return tensors if holds_tensors(model) else tree_map(to_numpy, tensors)


def as_array(leaf: Any) -> Any:
    """A host tensor as an array on the same memory, outside any autograd graph."""
    return to_numpy(leaf.detach()) if isinstance(leaf, torch.Tensor) else leaf


def on_host(device: torch.device) -> bool:
    """Whether values can be looked at for free. On a GPU that means waiting for it."""
    return device.type in HOST_TYPES
