"""Control of the random generators, so that two runs get the same draws in the same call."""

import functools
import inspect
import random
import types
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

_MAX_OBJECTS, _MAX_DEPTH = 20_000, 10
_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
_NOT_SEARCHED = (type, types.ModuleType, torch.Tensor, np.ndarray, str, bytes, int, float)


class Generators:
    """The process's generators, and those found among the attributes of ``roots``."""

    def __init__(self, **roots: Any) -> None:
        on_gpus = torch.cuda.default_generators if torch.cuda.is_available() else ()
        self._by_path = {"torch": torch.default_generator, "numpy": np.random, "python": random}
        self._by_path |= {f"cuda:{index}": each for index, each in enumerate(on_gpus)}
        seen = set(map(id, self._by_path.values()))
        for name, root in roots.items():
            self._by_path.update(_search(name, root, seen))

    def pin(self, *key: object) -> None:
        """Put every generator in a state that depends on ``key`` and on its path alone."""
        for path, generator in self._by_path.items():
            _seed(generator, zlib.crc32(repr((path, key)).encode()))

    def seed(self, seed: int) -> None:
        for generator in self._by_path.values():
            _seed(generator, seed)

    def draw(self, shared_only: bool = True) -> dict[str, float]:
        """One number from each generator. Equal numbers show equal states."""
        return {
            path: _draw(generator)
            for path, generator in self._by_path.items()
            # Each sub-env of a SyncVectorEnv has a generator of its own.
            if not (shared_only and ".envs." in path and path.endswith("._np_random"))
        }


@contextmanager
def restoring_generators() -> Iterator[None]:
    numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = _seeded_state(type(generator.bit_generator), seed)
    else:
        generator.seed(seed)


@functools.lru_cache(maxsize=4096)
def _seeded_state(bit_generator: Any, seed: int) -> Any:
    """Making a bit generator is slow, and every run asks for the same seeds."""
    return bit_generator(seed).state


def _draw(generator: Any) -> float:
    if isinstance(generator, torch.Generator):
        return float(torch.rand((), generator=generator, device=generator.device))
    if isinstance(generator, np.random.Generator):
        # Small integers use half a word and keep the rest, which a float would not show.
        return float(generator.integers(2**31)) + generator.random()
    return float(generator.random())


def _search(name: str, root: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    queue, budget = deque([(name, root, 0)]), _MAX_OBJECTS
    while queue and budget:
        path, value, depth = queue.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        budget -= 1
        if _is_generator(type(value)):
            yield path, value
        elif depth < _MAX_DEPTH:
            queue.extend(
                (f"{path}.{key}", child, depth + 1)
                for key, child in _attributes(value)
                if child is not None and not issubclass(type(child), _NOT_SEARCHED)
            )


def _is_generator(cls: type) -> bool:
    """A subclass that reroutes its attributes, as ManiSkill's batch does, only holds generators."""
    is_proxy = inspect.isfunction(cls.__getattribute__)
    return issubclass(cls, _GENERATORS) and not is_proxy and cls is not random.SystemRandom


def _attributes(value: Any) -> list[tuple[Any, Any]]:
    """Runs none of the object's own code: lazy proxies import or compute when asked."""
    if issubclass(type(value), dict):
        return [item for item in dict.items(value) if type(item[0]) in (str, int)]
    if type(value) in (list, tuple):
        return list(enumerate(value))
    try:
        return list(object.__getattribute__(value, "__dict__").items())
    except AttributeError:
        return []
