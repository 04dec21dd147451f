"""Which of mjlab's terms are its own, so that nothing has to watch them run."""

from typing import Any

from gymvec_compat.simulators.stock_code import StockTerms, are_stock, is_function_of
from gymvec_compat.state.discovery import State

#: The plain functions of these modules read the task, and write nothing to it.
_STATELESS_MODULES = (
    *(
        f"mjlab.{package}.mdp.observations"
        for package in ("envs", "tasks.manipulation", "tasks.tracking", "tasks.velocity")
    ),
    "mjlab.utils.noise.noise_cfg",
)


class MjlabTerms(StockTerms):
    manager_modules = ("mjlab.managers.observation_manager",)
    # Its other command terms write to the scene.
    command_modules = ("mjlab.tasks.velocity.mdp.", "mjlab.managers.command_manager")

    def is_stateless(self, function: Any) -> bool:
        return is_function_of(function, _STATELESS_MODULES)

    def other_functions(self, terms: list[Any]) -> list[Any]:
        """The config of a noise model, which has state, has no ``apply``."""
        return [getattr(term.noise, "apply", None) for term in terms if term.noise is not None]

    def is_stock_pass(self) -> bool:
        sensors = self._env.scene.sensors.values()
        return super().is_stock_pass() and are_stock(sensors, ("mjlab.sensor.",))

    def has_only_mjlabs_commands(self) -> bool:
        """They keep all their state in attributes."""
        return self.are_commands_from(("mjlab.",))

    def written_by_look(self) -> State | None:
        """A look updates the commands, refreshes the sensors and observes."""
        state, commands = self.written_by_pass(), self.written_by_commands()
        if state is None or commands is None:
            return None
        state.dicts += [*commands.dicts, *map(vars, self._env.scene.sensors.values())]
        state.tensors += commands.tensors
        return state
