"""Saving, restoring and seeding the random generators that a simulator can draw from."""

import ctypes
import inspect
import random
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

_GENERATOR_TYPES = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)

_TWISTER_BYTES = 4 * (624 + 1)  # a Mersenne Twister's words, and its position among them


def is_generator_type(cls: type) -> bool:
    """A subclass that reroutes its attributes, as ManiSkill's batch does, only holds generators."""
    is_proxy = inspect.isfunction(cls.__getattribute__)
    return issubclass(cls, _GENERATOR_TYPES) and not is_proxy and cls is not random.SystemRandom


class _GlobalTwister:
    """NumPy's or Python's global generator, with its module standing for it.

    Exporting either state costs as much as ten tensor operations, and few tasks draw from them.
    So the state is exported again, or restored, only if the generator's memory has changed.
    """

    def __init__(self, module: Any, read_memory: Callable[[], bytes | None]) -> None:
        self._module, self._read_memory = module, read_memory
        self._last: tuple[bytes | None, Any] = (None, None)

    def save(self) -> tuple[bytes | None, Any]:
        memory = self._read_memory()
        if memory is None or memory != self._last[0]:
            state = _get_state(self._module)
            # A spare normal variate is kept elsewhere, and drawing it changes no memory here.
            has_spare = state["has_gauss"] if isinstance(state, dict) else state[2] is not None
            self._last = (None if has_spare else memory, state)
        return self._last

    def restore(self, saved: tuple[bytes | None, Any]) -> None:
        if saved[0] is None or saved[0] != self._read_memory():
            _set_state(self._module, saved[1])


def _numpy_memory() -> bytes | None:
    bits: Any = np.random.get_bit_generator()  # type: ignore[no-untyped-call,unused-ignore]
    if type(bits) is not np.random.MT19937:
        return None
    return ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES)


def _python_memory() -> bytes | None:
    if sys.implementation.name != "cpython":
        return None
    generator = random.getstate.__self__  # type: ignore[attr-defined]
    return ctypes.string_at(id(generator) + object.__basicsize__, _TWISTER_BYTES)


_TWISTERS = (_GlobalTwister(np.random, _numpy_memory), _GlobalTwister(random, _python_memory))


class GeneratorStates:
    """The present states of the process's generators and of a task's ``own``."""

    def __init__(self, device: torch.device, own: Iterable[Any] = ()) -> None:
        self._states = [(each, _get_state(each)) for each in (*_torch_generators(device), *own)]
        self._twisters = [(twister, twister.save()) for twister in _TWISTERS]

    def restore(self) -> None:
        for twister, saved in self._twisters:
            twister.restore(saved)
        for generator, state in self._states:
            _set_state(generator, state)


def seed_generators(seed: int, device: torch.device, own: Iterable[Any] = ()) -> None:
    for generator in (*_torch_generators(device), np.random, random):
        _seed(generator, seed)
    seed_own_generators(seed, own)


def seed_own_generators(seed: int, own: Iterable[Any]) -> None:
    for offset, generator in enumerate(own):
        _seed(generator, seed + offset)


def _torch_generators(device: torch.device) -> list[torch.Generator]:
    generators = [torch.default_generator]
    if device.type == "cuda":
        torch.cuda.init()  # type: ignore[no-untyped-call,unused-ignore]
        generators.append(torch.cuda.default_generators[device.index])
    return generators


def _get_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.get_state() if isinstance(generator, torch.Generator) else generator.getstate()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif generator is random or isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(seed % 2**32)
