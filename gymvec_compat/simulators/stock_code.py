"""Telling a simulator's own code, whose writes are known without watching, from a task's."""

import operator
import types
from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import chain
from typing import Any

import torch

from gymvec_compat.arrays.transfer import resolve_device
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.discovery import State
from gymvec_compat.state.hooks import Hook, do_nothing
from gymvec_compat.state.rng import torch_generators

_COMMAND_METHODS = (
    *("compute", "reset", "_resample"),
    *("_resample_command", "_update_command", "_update_metrics"),
)
OUT_OF_REACH = "keeps state out of reach (a repeat gives another result; an attribute would do)"
_BUFFER_TABLES = ("_group_obs_term_history_buffer", "_group_obs_term_delay_buffer")
_BUFFER_CONSTANTS = ("_ALL_INDICES", "_max_len")
_function_of = operator.attrgetter("func")


def are_stock(
    objects: Iterable[Any], modules: tuple[str, ...], methods: Iterable[str] = ()
) -> bool:
    """Whether all are of classes from ``modules``, with none of ``methods`` replaced."""
    return all(
        type(each).__module__.startswith(modules) and vars(each).keys().isdisjoint(methods)
        for each in objects
    )


def is_function_of(function: Any, modules: tuple[str, ...]) -> bool:
    """Judged by where its code lives, since a task's decorator can borrow a stock name."""
    function = getattr(function, "__func__", function)
    while isinstance(function, types.FunctionType):
        if not str(function.__globals__.get("__name__")).startswith(modules):
            return False
        if not hasattr(function, "__wrapped__"):
            return True
        function = function.__wrapped__
    return False


def unrepeatable_commands(manager: Any) -> UnsupportedError:
    return UnsupportedError(
        f"One of the command terms {manager.active_terms} {OUT_OF_REACH}, so a final observation "
        "would advance it twice. autoreset_mode='NextStep' is exact."
    )


class StockTerms(ABC):
    """The observation and command terms of a manager-based env, in Isaac Lab and mjlab alike.

    Each question is asked anew every time, since a curriculum can exchange a term.
    """

    manager_modules: tuple[str, ...]
    command_modules: tuple[str, ...]

    def __init__(self, env: Any) -> None:
        manager = env.observation_manager
        self._env, self._manager, self._device = env, manager, resolve_device(env.device)
        self._is_stock_manager = self._is_stock_command_manager = False
        self._stock_functions: list[Any] = []
        self.has_history = any(getattr(manager, _BUFFER_TABLES[0], {}).values())
        tables = (getattr(manager, name, {}) for name in _BUFFER_TABLES)
        buffers = [each for table in tables for group in table.values() for each in group.values()]
        # A delay buffer may keep its frames in a history buffer.
        parts = [part for each in buffers for part in vars(each).values()]
        buffers += [part for part in parts if type(part).__name__ == "CircularBuffer"]
        self._buffers = [vars(each) for each in buffers]

    @abstractmethod
    def is_stateless(self, function: Any) -> bool:
        """Whether this observation term or noise is a stock one that only reads the task."""

    @abstractmethod
    def other_functions(self, terms: list[Any]) -> list[Any]:
        """What the manager runs for these terms beside their ``func``, such as their noise."""

    def inspect_managers(self) -> None:
        """Call while no hook is in place, which would look like a replaced method."""
        manager, modules = self._manager, self.manager_modules
        methods = manager.compute, manager.compute_group
        self._is_stock_manager = all(is_function_of(each, modules) for each in methods)
        commands = [self._env.command_manager]
        self._is_stock_command_manager = are_stock(commands, self.command_modules, _COMMAND_METHODS)

    def is_stock_pass(self) -> bool:
        terms = [*chain.from_iterable(self._manager._group_obs_term_cfgs.values())]
        functions = [*map(_function_of, terms), *self.other_functions(terms)]
        if functions != self._stock_functions:
            if not all(map(self.is_stateless, functions)):
                return False
            self._stock_functions = functions
        return self._is_stock_manager

    def written_by_pass(self) -> State | None:
        """With stock terms only, that is their history and delay buffers."""
        if not self.is_stock_pass():
            return None
        dicts = [vars(self._env), vars(self._manager), *self._buffers]
        return State(
            dicts, tensors=_tensors_in(self._buffers), generators=[*torch_generators(self._device)]
        )

    def written_by_commands(self) -> State | None:
        """With stock terms only, an update writes to their own tensors and never to the scene."""
        if not (self._is_stock_command_manager and self.are_commands_from(self.command_modules)):
            return None
        dicts = [each for term in self.command_terms() for each in (vars(term), term.metrics)]
        return State(
            dicts, tensors=_tensors_in(dicts), generators=[*torch_generators(self._device)]
        )

    def are_commands_from(self, modules: tuple[str, ...]) -> bool:
        return are_stock(self.command_terms(), modules, _COMMAND_METHODS)

    def sparing_metrics(self) -> list[Hook]:
        """Hooks for a look with a stock pass, which reads none of the commands' costly metrics."""
        return [(term, "_update_metrics", do_nothing) for term in self.command_terms()]

    def command_terms(self) -> list[Any]:
        return list(getattr(self._env.command_manager, "_terms", {}).values())


def _tensors_in(dicts: list[dict[str, Any]]) -> list[torch.Tensor]:
    return [
        value
        for each in dicts
        for name, value in each.items()
        if type(value) is torch.Tensor and name not in _BUFFER_CONSTANTS
    ]
