"""What Isaac Lab's own terms are known to write, so that nothing has to watch them run.

Each question is asked anew every time, since a curriculum can exchange a term.
"""

import inspect
from itertools import chain
from typing import Any

import torch

from gymvec_compat.arrays.transfer import resolve_device
from gymvec_compat.simulators.stock_code import are_stock, is_function_of
from gymvec_compat.state.containers import same_items
from gymvec_compat.state.discovery import State
from gymvec_compat.state.rng import process_generators, torch_generators

#: The plain functions of these modules read the task, and write nothing to it.
_STATELESS_MODULES = (
    "isaaclab.envs.mdp.observations",
    "isaaclab.envs.utils.io_descriptors",
    "isaaclab.utils.noise.noise_model",
)
_SENSOR_MODULES = tuple(f"isaaclab{backend}.sensors." for backend in ("", "_newton", "_physx"))
_SENSOR_METHODS = ("_update_buffers_impl", "_update_outdated_buffers")
_COMMAND_MODULES = ("isaaclab.envs.mdp.commands.", "isaaclab.managers.command_manager")
_COMMAND_METHODS = (
    *("compute", "reset", "_resample"),
    *("_resample_command", "_update_command", "_update_metrics"),
)
_EVENT_MODULES = tuple(
    f"isaaclab{backend}.envs.mdp.{name}"
    for backend in ("", "_newton", "_physx", "_ov")
    for name in ("events", "visual_events")
)
_PUSHES = ("push_by_setting_velocity", "apply_external_force_torque")
_BUFFER_TABLES = ("_group_obs_term_history_buffer", "_group_obs_term_delay_buffer")
_BUFFER_CONSTANTS = ("_ALL_INDICES", "_max_len")


class StockTerms:
    def __init__(self, env: Any) -> None:
        manager = env.observation_manager
        self._env, self._manager, self._device = env, manager, resolve_device(env.device)
        self._is_stock_manager = self._is_stock_command_manager = False
        self._stock_functions: list[Any] = []
        tables = (getattr(manager, name, {}) for name in _BUFFER_TABLES)
        self._buffers = [
            vars(each) for table in tables for group in table.values() for each in group.values()
        ]
        self.has_history = any(getattr(manager, _BUFFER_TABLES[0], {}).values())
        # Isaac Lab 2's delay buffer keeps its frames in a history buffer.
        inner = (each.get("_circular_buffer") for each in self._buffers)
        self._buffers += [vars(each) for each in inner if each is not None]

    def inspect_manager(self) -> None:
        """Call while no hook is in place, which would look like a replaced method."""
        modules, methods = ("isaaclab.managers.observation_manager",), ("compute", "compute_group")
        self._is_stock_manager = are_stock([self._manager], modules, methods)
        commands = [self._env.command_manager]
        self._is_stock_command_manager = are_stock(commands, _COMMAND_MODULES, _COMMAND_METHODS)

    def written_by_pass(self) -> State | None:
        """With stock terms only, that is their history and delay buffers."""
        if not (self._is_stock_manager and self._has_stock_terms()):
            return None
        # Reading a sensor of the task's own runs its code, which can draw from anything.
        sensors = self._env.scene.sensors.values()
        has_stock_sensors = are_stock(sensors, _SENSOR_MODULES, _SENSOR_METHODS)
        generators = (torch_generators if has_stock_sensors else process_generators)(self._device)
        dicts = [vars(self._env), vars(self._manager), *self._buffers]
        return State(dicts, tensors=_tensors_in(self._buffers), generators=list(generators))

    def _has_stock_terms(self) -> bool:
        terms = [*chain.from_iterable(self._manager._group_obs_term_cfgs.values())]
        functions = [term.func for term in terms]
        functions += [term.noise.func for term in terms if term.noise is not None]
        if not same_items(functions, self._stock_functions):
            if not all(is_function_of(resolved(each), _STATELESS_MODULES) for each in functions):
                return False
            self._stock_functions = functions
        return not any(term.modifiers for term in terms)

    def written_by_commands(self) -> State | None:
        """With stock terms only, an update writes to their own tensors and never to the scene."""
        terms = self._env.command_manager._terms.values()
        are_all_stock = are_stock(terms, _COMMAND_MODULES, _COMMAND_METHODS)
        if not (self._is_stock_command_manager and are_all_stock):
            return None
        dicts = [each for term in terms for each in (vars(term), term.metrics)]
        generators = list(torch_generators(self._device))
        return State(dicts, tensors=_tensors_in(dicts), generators=generators)


def _tensors_in(dicts: list[dict[str, Any]]) -> list[torch.Tensor]:
    return [
        value
        for each in dicts
        for name, value in each.items()
        if type(value) is torch.Tensor and name not in _BUFFER_CONSTANTS
    ]


def is_env_method(method: Any) -> bool:
    """Whether it is one of Isaac Lab's own envs', rather than a task's."""
    return is_function_of(method, ("isaaclab.envs.",))


def is_stock_event(function: Any) -> bool:
    """``function`` can also be a term's class, or its instance."""
    function = resolved(function)
    if inspect.isfunction(function):
        return is_function_of(function, _EVENT_MODULES)
    return _class_of(function).__module__ in _EVENT_MODULES


def is_visual_event(function: Any) -> bool:
    """These write to USD or a renderer. Only Newton keeps colours in its model."""
    cls = _class_of(resolved(function))
    is_on_newton = cls.__module__.startswith("isaaclab_newton")
    return is_stock_event(cls) and cls.__name__.startswith("randomize_visual") and not is_on_newton


def is_stock_push(function: Any) -> bool:
    """Such an event only draws numbers and writes to the rows that are due. Others may do more."""
    function = resolved(function)
    return is_function_of(function, _EVENT_MODULES) and function.__name__ in _PUSHES


def _class_of(term: Any) -> type:
    return term if isinstance(term, type) else type(term)


def resolved(function: Any) -> Any:
    """Isaac Lab 3 names a function or a class by its import path."""
    return function._resolve() if isinstance(function, str) else function  # type: ignore[attr-defined]
