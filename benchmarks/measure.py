"""Timing that holds up on a busy machine, and the record that each suite yields."""

import gc
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode


@dataclass(frozen=True)
class Result:
    work: str
    value: float
    #: What ``value`` is: ``"% of bare"``, ``"x"``, ``"µs"`` and so on.
    unit: str
    detail: str = ""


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


def settle_allocator() -> None:
    """Free one large block, as any training process has.

    Until then glibc may return each step's outputs to the system, and fault them in again.
    """
    torch.ones(16 * 2**20, dtype=torch.uint8)


class Work(NamedTuple):
    #: Tensor operations, views aside. On a GPU most launch a kernel.
    operations: int
    #: Those whose result the host needs at once, so that it would wait for a GPU.
    waits: int

    def __str__(self) -> str:
        return f"{self.operations} operations, {self.waits} waits"


_WAITING = {"nonzero", "_local_scalar_dense", "equal", "allclose", "masked_select", "is_nonzero"}


class _Operations(TorchDispatchMode):
    operations = waits = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or torch spends seconds importing its compiler."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        is_indexing = name.startswith("index") and isinstance(args[1], list | tuple)
        by_mask = is_indexing and any(getattr(i, "dtype", None) is torch.bool for i in args[1])
        self.operations += not func.is_view
        self.waits += name in _WAITING or by_mask
        return func(*args, **(kwargs or {}))


class _HostReads(TorchFunctionMode):
    """On the CPU these reach no kernel, so the dispatcher never sees them."""

    waits = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.waits += getattr(func, "__name__", "") in ("tolist", "numpy", "cpu", "__array__")
        return func(*args, **(kwargs or {}))


def count_work(call: Callable[[], object]) -> Work:
    with _Operations() as dispatched, _HostReads() as reads:
        call()
    return Work(dispatched.operations, dispatched.waits + reads.waits)
