"""Walking from a task to all the state that Python can reach, short of the engine."""

import enum
import logging
import types
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
import torch

from gymvec_compat.simulators.instrument.generators import is_generator_type

#: A container, a key in it, and what it holds there.
Binding: TypeAlias = tuple[Any, Any, Any]

_OPAQUE_TYPES = (
    type,
    types.ModuleType,
    types.FunctionType,
    types.MethodType,
    enum.Enum,
    str,
    int,
    float,
    logging.Logger,
    gym.Space,
    gym.envs.registration.EnvSpec,
)
# Objects of these packages front memory or threads that Python cannot put back.
_ENGINE_MODULES = (
    *("warp", "newton", "mujoco", "mujoco_warp", "sapien", "pxr", "omni", "carb", "isaacsim"),
    *("threading", "queue", "multiprocessing", "concurrent", "unittest.mock"),
)

_TENSOR, _ARRAY, _GENERATOR, _DICT, _OBJECT, _SEQUENCE, _TUPLE, _SET, _CONFIG = range(1, 10)


@dataclass(slots=True)
class State:
    """The live objects that hold some of a task's state at one moment."""

    dicts: list[dict[Any, Any]] = field(default_factory=list)
    collections: list[Any] = field(default_factory=list)
    tensors: list[Binding] = field(default_factory=list)
    arrays: list[Binding] = field(default_factory=list)
    generators: list[Any] = field(default_factory=list)
    #: The attributes that were followed other than through a dict.
    links: list[Binding] = field(default_factory=list)


def dict_bindings(container: dict[Any, Any]) -> list[Binding]:
    return [(container, key, value) for key, value in dict.items(container)]


class Walker:
    """See :class:`~gymvec_compat.simulators.instrument.state.StateScope` for the arguments."""

    def __init__(self, opaque_modules: Iterable[str], config_links: tuple[str, ...] | None) -> None:
        self._opaque_prefixes = tuple(f"{name}." for name in (*_ENGINE_MODULES, *opaque_modules))
        self._config_links = config_links
        self._kinds: dict[type, int] = {}

    def walk(
        self,
        queue: list[Binding],
        holders: dict[int, Binding | None],
        enter: Callable[[dict[Any, Any]], list[Binding]] = dict_bindings,
    ) -> State:
        """All that ``queue`` leads to.

        Args:
            holders: By id, the objects not to enter. Each one entered is added, with its binding.
            enter: Gives the bindings of a dict that are to be followed.
        """
        state, kinds = State(), self._kinds
        for binding in queue:
            value = binding[2]
            kind = kinds.get(type(value))
            if kind is None:
                kind = kinds[type(value)] = self._kind_of(type(value))
            if not kind or id(value) in holders:
                continue
            if kind == _TENSOR:
                state.tensors.append(binding)
                continue
            # A log is output, not state, and would be most of what is found.
            if kind == _DICT and binding[1] == "log":
                continue
            holders[id(value)] = binding
            if kind == _DICT:
                state.dicts.append(value)
                queue += enter(value)
            elif kind in (_OBJECT, _CONFIG):
                names = ("__dict__",) if kind == _OBJECT else self._links_of(value)
                links = [(value, name, object.__getattribute__(value, name)) for name in names]
                state.links += links
                queue += links
            elif kind in (_SEQUENCE, _TUPLE):
                if kind == _SEQUENCE:
                    state.collections.append(value)
                queue += [(value, index, item) for index, item in enumerate(value)]
            elif kind == _ARRAY:
                state.arrays.append(binding)
            else:
                (state.collections if kind == _SET else state.generators).append(value)
        return state

    def leads_nowhere(self, bindings: list[Binding]) -> bool:
        """Whether they are all known to hold no more than numbers, hooks and the like."""
        return not any(self._kinds.get(type(value), True) for _, _, value in bindings)

    def _links_of(self, config: Any) -> list[str]:
        return [name for name in self._config_links or () if hasattr(config, name)]

    def _kind_of(self, cls: type) -> int:
        if issubclass(cls, _OPAQUE_TYPES):
            return 0
        if is_generator_type(cls):
            return _GENERATOR
        for bases, kind in (
            (torch.Tensor, _TENSOR),
            (np.ndarray, _ARRAY),
            (dict, _DICT),
            ((list, deque), _SEQUENCE),
            (tuple, _TUPLE),
            (set, _SET),
        ):
            if issubclass(cls, bases):
                return kind
        if self._config_links is not None and any(b.__name__.endswith("Cfg") for b in cls.__mro__):
            return _CONFIG
        if any(f"{base.__module__}.".startswith(self._opaque_prefixes) for base in cls.__mro__):
            return 0
        return _OBJECT if cls.__dictoffset__ else 0
