"""Timing that holds up on a busy machine, and the record that each suite yields."""

import gc
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gymvec_compat.arrays.trees import tree_map


@dataclass(frozen=True)
class Result:
    work: str
    value: float
    #: What ``value`` is: ``"% of bare"``, ``"x"``, ``"µs"`` and so on.
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def meets_target(self) -> bool | None:
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most


def clock() -> float:
    """Seconds, once the GPU has caught up."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds_per_call(
    calls: Mapping[str, Callable[[], object]], rounds: int = 30, batch: int = 50
) -> dict[str, float]:
    """The median time of each call. They take turns, so that drift hits them all alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    gc.collect()
    for _ in range(rounds + 1):
        for name, call in calls.items():
            start = clock()
            for _ in range(batch):
                call()
            samples[name].append((clock() - start) / batch)
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def copy_all(tree: Any) -> Any:
    """A plain copy of each tensor: the least that giving the caller arrays of its own can cost."""
    return tree_map(lambda leaf: leaf.clone() if isinstance(leaf, torch.Tensor) else leaf, tree)


def settle_allocator() -> None:
    """Free one large block, as any training process has.

    Until then glibc may return each step's outputs to the system, and fault them in again.
    """
    torch.ones(16 * 2**20, dtype=torch.uint8)


class Operations(TorchDispatchMode):
    """Within this, ``names`` collects the tensor operations that run, views aside."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if not func.is_view:
            self.names.append(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))


def count_operations(call: Callable[[], object]) -> int:
    with Operations() as operations:
        call()
    return len(operations.names)
