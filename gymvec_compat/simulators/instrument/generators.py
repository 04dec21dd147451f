"""Saving, restoring and seeding the random generators that a simulator can draw from."""

import random
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

GENERATOR_TYPES = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)


class GeneratorStates:
    """The present states of the process's generators and of a task's ``own``."""

    def __init__(self, device: torch.device, own: Iterable[Any] = ()) -> None:
        self._states = [(each, _get_state(each)) for each in (*_shared(device), *own)]

    def restore(self) -> None:
        for generator, state in self._states:
            _set_state(generator, state)


def seed_generators(seed: int, device: torch.device, own: Iterable[Any] = ()) -> None:
    for generator in _shared(device):
        _seed(generator, seed)
    seed_own_generators(seed, own)


def seed_own_generators(seed: int, own: Iterable[Any]) -> None:
    for offset, generator in enumerate(own):
        _seed(generator, seed + offset)


def _shared(device: torch.device) -> list[Any]:
    """The modules stand for their hidden generators, whose methods they export."""
    generators = [torch.default_generator, np.random, random]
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
