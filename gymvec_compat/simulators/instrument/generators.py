"""Saving, restoring and seeding the random generators that a simulator can draw from."""

import ctypes
import functools
import inspect
import operator
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

_GENERATOR_TYPES = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)

#: A Mersenne Twister's words, and its position among them.
_TwisterMemory = ctypes.c_char * (4 * (624 + 1))


def is_generator_type(cls: type) -> bool:
    """A subclass that reroutes its attributes, as ManiSkill's batch does, only holds generators."""
    is_proxy = inspect.isfunction(cls.__getattribute__)
    return issubclass(cls, _GENERATOR_TYPES) and not is_proxy and cls is not random.SystemRandom


class _GlobalTwisters:
    """NumPy's and Python's global generators.

    Exporting either state costs as much as ten tensor operations, and few tasks draw from them.
    So the states are exported again, or restored, only if the generators' memory has changed.
    """

    def __init__(self) -> None:
        self._bits: Any = None
        self._memories: Any = None
        self._last: tuple[Any, ...] = (None,)

    def save(self) -> tuple[Any, ...]:
        memory = self._read_memory()
        if memory is None or memory != self._last[0]:
            numpy: Any = np.random.get_state(legacy=False)
            python = random.getstate()
            # A spare normal variate is kept elsewhere, and drawing it changes no memory here.
            has_spare = numpy["has_gauss"] or python[2] is not None
            self._last = (None if has_spare else memory, numpy, python)
        return self._last

    def restore(self, saved: tuple[Any, ...]) -> None:
        memory, numpy, python = saved
        if memory is None or memory != self._read_memory():
            np.random.set_state(numpy)
            random.setstate(python)

    def _read_memory(self) -> tuple[bytes, bytes] | None:
        bits: Any = np.random.get_bit_generator()  # type: ignore[no-untyped-call,unused-ignore]
        if bits is not self._bits:
            self._bits, self._memories = bits, None
            if type(bits) is np.random.MT19937 and sys.implementation.name == "cpython":
                python = id(random.getstate.__self__) + object.__basicsize__  # type: ignore[attr-defined]
                addresses = (bits.ctypes.state_address, python)
                self._memories = list(map(_TwisterMemory.from_address, addresses))
        memories = self._memories
        return memories and (memories[0].raw, memories[1].raw)


_TWISTERS = _GlobalTwisters()


class SomeGeneratorStates:
    """The present states of just these generators."""

    def __init__(self, generators: Iterable[Any]) -> None:
        self._states = [(each, _access(each.__class__).get(each)) for each in generators]

    def restore(self) -> None:
        for generator, state in self._states:
            _access(generator.__class__).set(generator, state)


class GeneratorStates(SomeGeneratorStates):
    """The present states of the process's generators and of a task's ``own``."""

    def __init__(self, device: torch.device, own: Iterable[Any] = ()) -> None:
        super().__init__((*torch_generators(device), *own))
        self._twisters = _TWISTERS.save()

    def restore(self) -> None:
        _TWISTERS.restore(self._twisters)
        super().restore()


def seed_generators(seed: int, device: torch.device, own: Iterable[Any] = ()) -> None:
    for generator in (*torch_generators(device), np.random, random):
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
    before = GeneratorStates(device, generators)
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


@functools.cache
def _access(cls: Any) -> _Access:
    """How the state of this class of generator is read and written."""
    if issubclass(cls, np.random.Generator):
        return _Access(
            operator.attrgetter("bit_generator.state"),
            lambda generator, state: setattr(generator.bit_generator, "state", state),
        )
    if issubclass(cls, np.random.RandomState):
        return _Access(operator.methodcaller("get_state", legacy=False), cls.set_state)
    if issubclass(cls, random.Random):
        return _Access(cls.getstate, cls.setstate)
    return _Access(cls.get_state, cls.set_state)


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(seed % 2**32)
