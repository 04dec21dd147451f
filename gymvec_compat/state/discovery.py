"""Walking from a task to all the state that Python can reach, short of the engine."""

import enum
import functools
import logging
import operator
import sys
import types
import typing
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, compress
from typing import Any, NoReturn, TypeAlias

import gymnasium as gym
import numpy as np
import torch

from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.containers import Items, Records, Slots, slot_names
from gymvec_compat.state.rng import is_generator_type
from gymvec_compat.state.warp_arrays import is_warp_array

#: A container, a key in it, and what it holds there.
Binding: TypeAlias = tuple[Any, Any, Any]

_OPAQUE_TYPES = (
    *(type, types.ModuleType, types.MethodType),
    *(enum.Enum, str, int, float, logging.Logger, gym.Space, gym.envs.registration.EnvSpec),
    *(typing.TypeVar, typing.ParamSpec),
)
# Objects of these packages front memory, files or threads that Python cannot put back.
_ENGINE_MODULES = (
    *("warp", "newton", "mujoco", "mujoco_warp", "sapien", "pxr", "omni", "carb", "isaacsim"),
    *("genesis", "quadrants", "isaacgym"),
    *("threading", "queue", "multiprocessing", "concurrent", "pathlib", "unittest.mock"),
)

_TENSOR, _ARRAY, _GENERATOR, _DICT, _SEQUENCE, _TUPLE, _SET = range(1, 8)
_OBJECT, _SLOTTED, _CONFIG, _ENGINE_OBJECT, _FUNCTION = range(8, 13)


@dataclass(slots=True)
class State:
    """The live objects that hold a task's state at one moment."""

    #: Dicts, the attributes of objects among them, and :class:`Slots`.
    dicts: list[Any] = field(default_factory=list)
    #: Lists, deques and sets.
    collections: list[Items] = field(default_factory=list)
    tuples: list[tuple[Any, ...]] = field(default_factory=list)
    tensors: list[torch.Tensor] = field(default_factory=list)
    #: The tensors that a Warp array is a view of, so that kernels can write to them unseen.
    exposed: list[torch.Tensor] = field(default_factory=list)
    arrays: list[Any] = field(default_factory=list)
    generators: list[Any] = field(default_factory=list)
    #: Where the walk stopped at the engine: Warp arrays, views of PhysX and the like.
    engine_objects: list[Any] = field(default_factory=list)

    def bindings(self, also: Iterable[Any] = ()) -> Iterator[Binding]:
        """Each place that holds one of the tensors or NumPy arrays, or one of ``also``."""
        is_found = set(map(id, chain(self.tensors, self.arrays, also))).__contains__
        contents = (
            *((each, each.items(), each.values()) for each in self.dicts),
            *(
                (c.live, enumerate(c.items, c.start), c.items)
                for c in self.collections
                if not c.is_inert
            ),
            *((each, enumerate(each), each) for each in self.tuples),
        )
        return iter(
            [
                (container, key, value)
                for container, items, values in contents
                for key, value in compress(items, map(is_found, map(id, values)))
            ]
        )


class _Memo(dict[type, int]):
    def __init__(self, compute: Callable[[type], int]) -> None:
        self._compute = compute

    def __missing__(self, cls: type) -> int:
        return self.setdefault(cls, self._compute(cls))


class Scope:
    """What counts as a task's state: all that the attributes of ``roots`` lead to.

    Args:
        excluded: Objects that are not entered.
        opaque_modules: Objects of classes from these modules, or derived from one, are not entered.
        config_links: Of an object whose class is named ``...Cfg``, only these attributes are
            followed. ``None`` treats configs like any object.
        hidden: Attributes of the first root that are not followed.
        engine_memory: Gives the address ranges that the engine keeps in step with state of its
            own. They are left alone even where the task holds a view of them.
        enters_functions: Also follow closures, defaults and the globals that a function names.
    """

    def __init__(
        self,
        roots: Iterable[Any],
        excluded: Iterable[Any] = (),
        opaque_modules: Collection[str] = (),
        config_links: tuple[str, ...] | None = None,
        hidden: Collection[str] = (),
        engine_memory: Callable[[], Iterable[range]] = tuple,
        enters_functions: bool = False,
    ) -> None:
        self._enters_functions = enters_functions
        self._roots = list(roots)
        for root in self._roots:
            # Gymnasium makes this generator when it is first used, which would be after we looked.
            getattr(root, "np_random", None)
        self._excluded = [*self._roots, *excluded]
        self._hidden, self._config_links = frozenset(hidden), config_links
        self._opaque_prefixes = tuple(f"{name}." for name in (*_ENGINE_MODULES, *opaque_modules))
        self._opaque_modules = opaque_modules
        self._simulator_packages = {name.split(".")[0] for name in opaque_modules}
        self._kinds = _Memo(self._kind_of)
        self._records = Records()
        #: The shapes and dtypes of the NumPy arrays that watched code has written to.
        self.written_arrays: set[Any] = set()
        #: The addresses of tensors that compiled code may write to, unseen.
        self.written_unseen: set[int] = set()
        self.num_envs: int = getattr(self._roots[0], "num_envs", 0)
        self.engine_memory = engine_memory

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise UnsupportedError(
            "This env cannot be copied or pickled, since it keeps track of its simulator's live "
            "objects. Copy envs.unwrapped.native and wrap() the copy, or make another with "
            "gymnasium.make_vec(envs.spec)."
        )

    def find(self) -> State:
        """Reads references only, so the size of a tensor or an array does not matter."""
        state, kind_of, seen = State(), self._kinds.__getitem__, set(map(id, self._excluded))
        attributes = vars(self._roots[0])
        state.dicts.append(attributes)
        level = [value for name, value in attributes.items() if name not in self._hidden]
        level += map(vars, self._roots[1:])
        while level:
            kinds, values, level = list(map(kind_of, map(type, level))), level, []
            # Most values are numbers and texts, which this drops without a line of Python each.
            for kind, value in compress(zip(kinds, values, strict=True), kinds):
                if id(value) in seen:
                    continue
                seen.add(id(value))
                if kind == _TENSOR:
                    state.tensors.append(value)
                elif kind == _DICT:
                    state.dicts.append(value)
                    level += dict.values(value)
                elif kind == _OBJECT:
                    level.append(object.__getattribute__(value, "__dict__"))
                else:
                    level += self._enter(kind, value, state)
        self._records.drop_unseen()
        return state

    def of(self, root: Any) -> "Scope":
        """The same, for one part of the task."""
        return Scope([root], self._excluded[len(self._roots) :], self._opaque_modules)

    def exclude(self, objects: Iterable[Any]) -> None:
        self._excluded += objects

    def is_simulator_running(self) -> bool:
        """Whether the torch call under way is the simulator's own, or is made for its engine.

        Such a call fills a cache that remembers being filled, so it must not be taken back.
        """
        frame: Any = sys._getframe(1)
        is_innermost = True
        while frame is not None:
            module, frame = f"{frame.f_globals.get('__name__')}.", frame.f_back
            if module.startswith(("gymvec_compat.simulators.", "gymvec_compat.state.observer.")):
                return False  # This frame called the task.
            if module.startswith(("gymvec_compat.", "torch.")):
                continue
            is_own = is_innermost and module.split(".")[0] in self._simulator_packages
            if is_own or module.startswith(self._opaque_prefixes):
                return True
            is_innermost = False
        return False

    def _enter(self, kind: int, value: Any, state: State) -> Iterable[Any]:
        """Add ``value`` to ``state``, and give what it leads to."""
        if kind == _SEQUENCE:
            state.collections.append(items := self._records.items_of(value))
            return () if items.is_inert else items.items
        if kind == _TUPLE:
            state.tuples.append(value)
            return tuple(value)
        if kind == _CONFIG:
            return [getattr(value, name, None) for name in self._config_links or ()]
        if kind == _SLOTTED:
            state.dicts.append(slots := Slots(value))
            return [*slots.values(), vars(value) if type(value).__dictoffset__ else None]
        if kind == _FUNCTION:
            return self._enter_function(value, state)
        if kind == _SET:
            state.collections.append(Items(value, list(value)))
        elif kind == _ENGINE_OBJECT:
            state.engine_objects.append(value)
            if is_warp_array(value) and (tensor := getattr(value, "_tensor", None)) is not None:
                state.exposed.append(tensor)
                return [tensor]
        else:
            (state.arrays if kind == _ARRAY else state.generators).append(value)
        return ()

    def _enter_function(self, function: Any, state: State) -> Iterable[Any]:
        if isinstance(function, functools.partial):
            return [function.func, function.args, function.keywords]
        names = function.__globals__
        if f"{names.get('__name__')}.".startswith(self._opaque_prefixes):
            return ()
        if not any(each is names for each in state.dicts):
            state.dicts.append(names)
        own = (vars(function), function.__closure__, function.__defaults__, function.__kwdefaults__)
        return [*own, *map(names.get, function.__code__.co_names)]

    def _kind_of(self, cls: type) -> int:
        if issubclass(cls, _OPAQUE_TYPES):
            return 0
        if issubclass(cls, types.FunctionType | functools.partial):
            return _FUNCTION if self._enters_functions else 0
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
            return _ENGINE_OBJECT
        if slot_names(cls):  # type: ignore[arg-type]
            return _SLOTTED
        return _OBJECT if cls.__dictoffset__ else 0


class EngineMemory:
    """Tells which tensors view the engine's memory. Made anew for each use, as that can move."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @functools.cached_property
    def _ranges(self) -> list[range]:
        return list(self._scope.engine_memory())

    @functools.cached_property
    def _starts(self) -> set[int]:
        return set(map(operator.attrgetter("start"), self._ranges))

    def __contains__(self, tensor: Any) -> bool:
        storage = tensor.untyped_storage()
        address = storage.data_ptr()
        if address in self._starts:
            return True
        # If torch allocated it, no range can begin before it and reach in.
        return not storage.resizable() and any(address in each for each in self._ranges)
