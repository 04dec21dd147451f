"""Gathering a tensor from every ``torch.distributed`` rank."""

from typing import Any

import torch


class Gatherer:
    """Gathers through buffers that it keeps, and so must outlive the groups that it serves.

    Torch 2.3 frees a gloo group under the GIL, and waits there for its threads. A thread that is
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
