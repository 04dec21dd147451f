"""The processes that ``torchrun`` has started, and what they tell each other."""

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

from gymvec_compat.arrays.transfer import Gatherer

T = TypeVar("T")

# One rank's episodes can outlast another's by far more than torch's default of 30 minutes.
_PATIENCE = timedelta(days=1)


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1
    group: Any = None
    #: Comes after ``group``, so that it is freed later. ``all_gather_object`` keeps no buffers.
    _gatherer: Gatherer = field(default_factory=Gatherer)

    def gather(self, value: T) -> list[T]:
        """Every rank's ``value``, on every rank."""
        if self.count == 1:
            return [value]
        data = torch.frombuffer(bytearray(pickle.dumps(value)), dtype=torch.uint8)
        sizes = self._gatherer(torch.tensor([len(data)], device="cpu"), self.group)
        padded = torch.nn.functional.pad(data, (0, int(max(sizes)) - len(data)))
        return [pickle.loads(each.numpy().tobytes()) for each in self._gatherer(padded, self.group)]

    def own_seed(self, seed: int | None, num_envs: int) -> int | None:
        """A seed for this rank's first reset. Ranks that are seeded alike would repeat episodes."""
        if self.count == 1:
            return seed
        drawn = int(torch.randint(2**31, ())) if seed is None else seed
        seeds, sizes = zip(*self.gather((drawn, num_envs)), strict=True)
        # Gymnasium's envs use one seed for each row, counting up.
        return int(seeds[0] + sum(sizes[: self.rank]))


def is_launched() -> bool:
    """Whether this process is one of several that ``torchrun`` has started."""
    has_rank = "MASTER_ADDR" in os.environ and "RANK" in os.environ
    return has_rank and int(os.environ.get("WORLD_SIZE", 1)) > 1


def take_own_gpu() -> torch.device | None:
    """Make this rank's GPU torch's current one. Where ranks outnumber GPUs, they share."""
    if not (is_launched() and torch.cuda.is_available()):
        return None
    index = int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


@contextmanager
def join_ranks(share: bool) -> Iterator[Ranks]:
    if not (share and dist.is_available()):
        yield Ranks()
        return
    if is_launched() and not dist.is_initialized():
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
