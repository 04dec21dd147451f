"""Which of Isaac Lab's terms and events are its own, so that nothing has to watch them run."""

import inspect
from typing import Any

from gymvec_compat.simulators.stock_code import StockTerms, are_stock, is_function_of
from gymvec_compat.state.discovery import State
from gymvec_compat.state.rng import process_generators

#: The plain functions of these modules read the task, and write nothing to it.
_STATELESS_MODULES = (
    "isaaclab.envs.mdp.observations",
    "isaaclab.envs.utils.io_descriptors",
    "isaaclab.utils.noise.noise_model",
)
_SENSOR_MODULES = tuple(f"isaaclab{backend}.sensors." for backend in ("", "_newton", "_physx"))
_SENSOR_METHODS = ("_update_buffers_impl", "_update_outdated_buffers")
_EVENT_MODULES = tuple(
    f"isaaclab{backend}.envs.mdp.{name}"
    for backend in ("", "_newton", "_physx", "_ov")
    for name in ("events", "visual_events")
)
_PUSHES = ("push_by_setting_velocity", "apply_external_force_torque")


class IsaacLabTerms(StockTerms):
    manager_modules = ("isaaclab.managers.observation_manager",)
    command_modules = ("isaaclab.envs.mdp.commands.", "isaaclab.managers.command_manager")

    def is_stateless(self, function: Any) -> bool:
        return is_function_of(resolved(function), _STATELESS_MODULES)

    def other_functions(self, terms: list[Any]) -> list[Any]:
        """A list of modifiers is no stock function, and so has its pass watched."""
        noise = [term.noise.func for term in terms if term.noise is not None]
        return noise + [term.modifiers for term in terms if term.modifiers]

    def written_by_pass(self) -> State | None:
        state, sensors = super().written_by_pass(), self._env.scene.sensors.values()
        # Reading a sensor of the task's own runs its code, which can draw from anything.
        if state is not None and not are_stock(sensors, _SENSOR_MODULES, _SENSOR_METHODS):
            state.generators = list(process_generators(self._device))
        return state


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
