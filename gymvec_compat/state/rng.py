"""Saving, restoring and seeding the random generators that a simulator can draw from."""

import functools
import inspect
import operator
import random
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from gymvec_compat.arrays.trees import tree_leaves

_GENERATOR_TYPES = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)


def is_generator_type(cls: type) -> bool:
    """A subclass that reroutes its attributes, as ManiSkill's batch does, only holds generators."""
    is_proxy = inspect.isfunction(cls.__getattribute__)
    return issubclass(cls, _GENERATOR_TYPES) and not is_proxy and cls is not random.SystemRandom


class GeneratorStates:
    """The present states of these generators."""

    def __init__(self, generators: Iterable[Any]) -> None:
        self.generators = list(generators)
        self._states = [_access(each).get(each) for each in self.generators]

    def restore(self) -> None:
        for generator, state in zip(self.generators, self._states, strict=True):
            _access(generator).set(generator, state)

    def moved(self, but: Collection[Any] = ()) -> list[Any]:
        """The generators that have been drawn from or seeded since, other than ``but``."""
        return [
            each
            for each, state in zip(self.generators, self._states, strict=True)
            if each not in but and not _same_state(state, _access(each).get(each))
        ]

    def without(self, generators: Collection[Any]) -> "GeneratorStates":
        kept = GeneratorStates(())
        for each, state in zip(self.generators, self._states, strict=True):
            if each not in generators:
                kept.generators.append(each)
                kept._states.append(state)
        return kept


@contextmanager
def drawing_from(draws: GeneratorStates) -> Iterator[None]:
    """Within this, the generators are as they were in ``draws``."""
    present = GeneratorStates(draws.generators)
    draws.restore()
    try:
        yield
    finally:
        present.restore()


def _same_state(one: Any, other: Any) -> bool:
    return all(map(np.array_equal, tree_leaves(one), tree_leaves(other)))


def process_generators(device: torch.device) -> tuple[Any, ...]:
    """The modules stand for their hidden generators."""
    return (*torch_generators(device), np.random, random)


def seed_generators(seed: int, device: torch.device, own: Iterable[Any] = ()) -> None:
    for generator in process_generators(device):
        _seed(generator, seed)
    seed_own_generators(seed, own)


@contextmanager
def seeded_once(
    seed: int | None, device: torch.device, own: Callable[[], Iterable[Any]]
) -> Iterator[None]:
    """Within this, the process's generators and those that ``own`` lists start from ``seed``."""
    if seed is None:
        yield
        return
    generators = list(own())
    before = GeneratorStates((*process_generators(device), *generators))
    seed_generators(seed, device, generators)
    try:
        yield
    finally:
        before.restore()


def seed_own_generators(seed: int, own: Iterable[Any]) -> None:
    for offset, generator in enumerate(own):
        _seed(generator, seed + offset)


@functools.cache
def torch_generators(device: torch.device) -> tuple[Any, ...]:
    if device.type != "cuda":
        return (torch.default_generator,)
    torch.cuda.init()  # type: ignore[no-untyped-call,unused-ignore]
    return torch.default_generator, torch.cuda.default_generators[device.index]


class _Access(NamedTuple):
    get: Callable[[Any], Any]
    set: Callable[[Any, Any], Any]


_TORCH = _Access(operator.methodcaller("get_state"), lambda each, state: each.set_state(state))
_LEGACY = _Access(operator.methodcaller("get_state", legacy=False), _TORCH.set)
_PYTHON = _Access(operator.methodcaller("getstate"), lambda each, state: each.setstate(state))
_NUMPY = _Access(
    operator.attrgetter("bit_generator.state"),
    lambda each, state: setattr(each.bit_generator, "state", state),
)


def _access(generator: Any) -> _Access:
    """How the state of this generator is read and written."""
    if isinstance(generator, torch.Generator):
        return _TORCH
    if isinstance(generator, np.random.Generator):
        return _NUMPY
    return _PYTHON if generator is random or isinstance(generator, random.Random) else _LEGACY


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(seed % 2**32)
