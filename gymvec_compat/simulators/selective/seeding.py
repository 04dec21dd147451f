"""The seed of a masked reset, which governs that reset alone."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gymvec_compat.simulators.instrument.generators import GeneratorStates, seed_generators


@contextmanager
def seeded_once(
    seed: int | None, device: torch.device, own: Callable[[], Iterable[Any]]
) -> Iterator[None]:
    """Within this, the process's generators and those that ``own`` lists start from ``seed``."""
    if seed is None:
        yield
        return
    generators = list(own())
    before = GeneratorStates(device, generators)
    seed_generators(seed, device, generators)
    try:
        yield
    finally:
        before.restore()
