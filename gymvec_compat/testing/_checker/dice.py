"""Control of the random generators, so that two runs get the same draws in the same call."""

import random
import re
import types
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from gymvec_compat.state.rng import is_generator_type, seed_own_generators

_MAX_OBJECTS = 20_000
_MAX_DEPTH = 10
_NOT_ENTERED = (type, types.ModuleType, torch.Tensor, np.ndarray, str, bytes, int, float)


def shared_generators() -> dict[str, Any]:
    """The modules stand for their hidden generators."""
    on_gpus = torch.cuda.default_generators if torch.cuda.is_available() else ()
    shared = {"torch": torch.default_generator, "numpy": np.random, "python": random}
    return shared | {f"cuda:{index}": each for index, each in enumerate(on_gpus)}


class Dice:
    """The process's generators, and those found among the attributes of ``roots``."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self._generators = shared_generators()
        seen = set(map(id, self._generators.values()))
        for name, root in roots.items():
            self._generators.update(_find(name, root, seen))

    def pin(self, *key: object) -> None:
        """Put every generator in a state that depends on ``key`` and on its place alone."""
        for path, generator in self._generators.items():
            seed_own_generators(zlib.crc32(repr((path, key)).encode()), [generator])

    def peek(self) -> npt.NDArray[np.float64]:
        """One draw from each generator. It tells how far each has moved since it was pinned."""
        return np.array([_draw(generator) for generator in self._generators.values()])

    def owners(self, prefix: str, num_envs: int) -> npt.NDArray[np.int_]:
        """For each generator, the row of the list at ``prefix`` that has it, or -1 if shared."""
        matches = (re.match(rf"{re.escape(prefix)}\.(\d+)\.", path) for path in self._generators)
        owners = np.array([int(match[1]) if match else -1 for match in matches])
        # One that the rows share is found under just one of them.
        counts = np.bincount(owners[owners >= 0], minlength=num_envs)
        return owners if len(set(counts)) == 1 else np.full_like(owners, -1)


def _draw(generator: Any) -> float:
    if isinstance(generator, torch.Generator):
        return float(torch.rand((), generator=generator, device=generator.device))
    if isinstance(generator, np.random.Generator):
        # Small integers use half a word and keep the rest, which a float would not show.
        return float(generator.integers(2**31)) + generator.random()
    return float(generator.random())


def _find(name: str, root: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    queue, budget = deque([(name, root, 0)]), _MAX_OBJECTS
    while queue and budget:
        path, value, depth = queue.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        budget -= 1
        if is_generator_type(type(value)):
            yield path, value
        elif depth < _MAX_DEPTH:
            queue.extend(
                (f"{path}.{key}", child, depth + 1)
                for key, child in _children(value)
                if child is not None and not issubclass(type(child), _NOT_ENTERED)
            )


def _children(value: Any) -> list[tuple[Any, Any]]:
    """Runs none of the object's own code: lazy proxies import or compute when asked."""
    kind = type(value)
    if issubclass(kind, dict):
        return [item for item in dict.items(value) if type(item[0]) in (str, int)]
    if kind in (list, tuple):
        return list(enumerate(value))
    try:
        return list(object.__getattribute__(value, "__dict__").items())
    except AttributeError:
        return []
