"""Sharing an evaluation among the processes that ``torchrun`` starts."""

import atexit
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")

# One rank's episodes can outlast another's by far more than torch's default of 30 minutes.
_PATIENCE = timedelta(days=1)


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1
    group: Any = None
    #: These must outlive ``group``. Torch 2.3 frees a group under the GIL, and waits there for
    #: its threads, which need the GIL to free a tensor. So ``all_gather_object`` can hang it.
    _exchanged: list[torch.Tensor] = field(default_factory=list)

    def gather(self, value: T) -> list[T]:
        """Every rank's ``value``, on every rank."""
        if self.count == 1:
            return [value]
        data = torch.frombuffer(bytearray(pickle.dumps(value)), dtype=torch.uint8)
        longest = int(max(self._all_gather(torch.tensor([len(data)], device="cpu"))))
        padded = torch.nn.functional.pad(data, (0, longest - len(data)))
        return [pickle.loads(each.numpy().tobytes()) for each in self._all_gather(padded)]

    def _all_gather(self, own: torch.Tensor) -> list[torch.Tensor]:
        gathered = [torch.empty_like(own) for _ in range(self.count)]
        self._exchanged.extend([own, *gathered])
        dist.all_gather(gathered, own, group=self.group)
        return gathered

    def own_seed(self, seed: int | None, num_envs: int) -> int | None:
        """A seed for this rank's first reset. Ranks that are seeded alike would repeat episodes."""
        if self.count == 1:
            return seed
        drawn = int(torch.randint(2**31, ())) if seed is None else seed
        seeds, sizes = zip(*self.gather((drawn, num_envs)), strict=True)
        # Gymnasium's envs use one seed for each row, counting up.
        return int(seeds[0] + sum(sizes[: self.rank]))


@contextmanager
def join_ranks(share: bool) -> Iterator[Ranks]:
    if not (share and dist.is_available()):
        yield Ranks()
        return
    is_launched = "MASTER_ADDR" in os.environ and "RANK" in os.environ
    if is_launched and int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        dist.init_process_group("gloo")
        atexit.register(_leave)
    if not dist.is_initialized() or dist.get_world_size() == 1:
        yield Ranks()
        return
    # Reports live on the host, whatever backend the training uses.
    ranks = Ranks(
        dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo", timeout=_PATIENCE)
    )
    try:
        yield ranks
    finally:
        dist.destroy_process_group(ranks.group)


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
