"""Finding a task's Python-side state: what is reachable from it, short of the engine."""

import enum
import logging
import types
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from gymvec_compat.simulators.instrument.generators import is_generator_type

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
    """The live objects that hold a task's state at one moment."""

    dicts: list[dict[Any, Any]] = field(default_factory=list)
    collections: list[Any] = field(default_factory=list)
    #: Each with the container and the key that it was found under.
    tensors: list[tuple[Any, Any, torch.Tensor]] = field(default_factory=list)
    arrays: list[tuple[Any, Any, Any]] = field(default_factory=list)
    generators: list[Any] = field(default_factory=list)


class StateScope:
    """What counts as state: everything that ``roots`` lead to, less what is excluded.

    Args:
        excluded: Objects that are not entered.
        opaque_modules: Objects of classes from these modules, or derived from one, are not entered.
        config_links: Of an object whose class is named ``...Cfg``, only these attributes are
            followed. ``None`` treats configs like any object.
    """

    def __init__(
        self,
        roots: Iterable[Any],
        excluded: Iterable[Any] = (),
        opaque_modules: Iterable[str] = (),
        config_links: tuple[str, ...] | None = None,
    ) -> None:
        self._roots = []
        for root in roots:
            # Gymnasium makes this generator when it is first used, which would be after we looked.
            getattr(root, "np_random", None)
            self._roots.append(vars(root))
        self._excluded = list(excluded)
        self._ids_to_skip = {id(each) for each in (*self._excluded, *self._roots)}
        self._opaque_prefixes = tuple(f"{name}." for name in (*_ENGINE_MODULES, *opaque_modules))
        self._config_links = config_links
        self._kinds: dict[type, int] = {}

    def find(self) -> State:
        """Look again on every call, since a task may add or rebind state at any time."""
        state, kinds = State(dicts=list(self._roots)), self._kinds
        seen = set(self._ids_to_skip)
        queue: list[tuple[Any, Iterable[tuple[Any, Any]]]] = [(d, d.items()) for d in self._roots]
        for container, items in queue:
            for key, value in items:
                kind = kinds.get(type(value))
                if kind == 0:
                    continue
                if kind is None:
                    kind = kinds[type(value)] = self._kind_of(type(value))
                if kind == _TENSOR:
                    state.tensors.append((container, key, value))
                    continue
                # A log is output, not state, and would be most of what is found.
                if not kind or id(value) in seen or (kind == _DICT and key == "log"):
                    continue
                seen.add(id(value))
                if kind == _OBJECT:
                    value, kind = object.__getattribute__(value, "__dict__"), _DICT
                    if id(value) in seen:
                        continue
                if kind == _DICT:
                    state.dicts.append(value)
                    if value:
                        queue.append((value, value.items()))
                elif kind in (_SEQUENCE, _TUPLE):
                    if kind == _SEQUENCE:
                        state.collections.append(value)
                    if value:
                        queue.append((value, enumerate(value)))
                elif kind == _CONFIG:
                    links = [(None, getattr(value, n, None)) for n in self._config_links or ()]
                    queue.append(((), links))
                elif kind == _ARRAY:
                    state.arrays.append((container, key, value))
                else:
                    (state.collections if kind == _SET else state.generators).append(value)
        return state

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


def version_of(tensor: torch.Tensor) -> int:
    """How often torch has written to ``tensor``; -1 for inference tensors, which do not count."""
    return -1 if tensor.is_inference() else tensor._version


def is_writable(tensor: torch.Tensor) -> bool:
    """Whether each element has memory of its own, unlike those of an expanded tensor."""
    if tensor.layout != torch.strided:
        return False
    return tensor.is_contiguous() or 0 not in tensor.stride()


def is_external(tensor: torch.Tensor) -> bool:
    """Whether ``tensor`` views memory that torch did not allocate, such as an engine's."""
    return not tensor.untyped_storage().resizable()


def in_creation_mode(scope: StateScope) -> Callable[[], AbstractContextManager[Any]]:
    """The context to call a task in: one built in inference mode can only run in it."""
    has_such_tensors = any(tensor.is_inference() for _, _, tensor in scope.find().tensors)
    return torch.inference_mode if has_such_tensors else nullcontext


def write_mode(tensor: torch.Tensor) -> AbstractContextManager[Any]:
    """A context in which ``tensor`` may be written, even if it was made in inference mode."""
    return torch.inference_mode() if tensor.is_inference() else nullcontext()
