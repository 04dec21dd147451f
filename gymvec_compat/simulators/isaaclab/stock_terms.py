"""Observation passes that run Isaac Lab's own functions alone, whose state is known beforehand."""

import functools
import types
from typing import Any

import torch

from gymvec_compat.core.transfer import resolve_device
from gymvec_compat.simulators.instrument.generators import process_generators, torch_generators
from gymvec_compat.simulators.instrument.scope import State

#: The plain functions of these modules read the task, and write nothing to it.
_STATELESS_MODULES = (
    "isaaclab.envs.mdp.observations",
    "isaaclab.envs.utils.io_descriptors",
    "isaaclab.utils.noise.noise_model",
)
_FUNCTION_TYPES = (types.FunctionType, str)
_BUFFER_TABLES = ("_group_obs_term_history_buffer", "_group_obs_term_delay_buffer")
_BUFFER_CONSTANTS = ("_ALL_INDICES", "_max_len")


class StockPasses:
    """With stock terms only, a pass changes its history and delay buffers and nothing else."""

    def __init__(self, env: Any) -> None:
        manager = env.observation_manager
        self._env, self._manager, self._device = env, manager, resolve_device(env.device)
        is_patched = not vars(manager).keys().isdisjoint(("compute", "compute_group"))
        is_stock = type(manager).__module__ == "isaaclab.managers.observation_manager"
        self._is_stock_manager = is_stock and not is_patched
        tables = (getattr(manager, name, {}) for name in _BUFFER_TABLES)
        self._buffers = [
            vars(each) for table in tables for group in table.values() for each in group.values()
        ]
        # Isaac Lab 2's delay buffer keeps its frames in a history buffer.
        inner = (each.get("_circular_buffer") for each in self._buffers)
        self._buffers += [vars(each) for each in inner if each is not None]

    def declare(self) -> State | None:
        """Asked for each pass, since a curriculum can exchange a term."""
        if not self._is_stock_manager:
            return None
        draws = bool(self._buffers)
        for group in self._manager._group_obs_term_cfgs.values():
            for term in group:
                draws |= term.noise is not None
                has_stock_noise = term.noise is None or _is_stateless(term.noise.func)
                if term.modifiers or not has_stock_noise or not _is_stateless(term.func):
                    return None
        tensors = [
            value
            for buffer in self._buffers
            for name, value in buffer.items()
            if type(value) is torch.Tensor and name not in _BUFFER_CONSTANTS
        ]
        generators = torch_generators(self._device) if draws else ()
        if self._env.scene.sensors:  # reading one can run the task's own code
            generators = process_generators(self._device)
        dicts = [vars(self._env), vars(self._manager), *self._buffers]
        return State(dicts=dicts, tensors=tensors, generators=list(generators))


def _is_stateless(function: Any) -> bool:
    return isinstance(function, _FUNCTION_TYPES) and _is_stock_function(function)


@functools.lru_cache(maxsize=1024)
def _is_stock_function(function: Any) -> bool:
    """Judged by where its code lives, since a task's decorator can borrow a stock name."""
    if isinstance(function, str):  # Isaac Lab 3 names a function by its import path
        function = function._resolve()  # type: ignore[attr-defined]
    while isinstance(function, types.FunctionType):
        if function.__globals__.get("__name__") not in _STATELESS_MODULES:
            return False
        function = getattr(function, "__wrapped__", None)
    return function is None
