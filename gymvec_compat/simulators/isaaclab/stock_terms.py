"""Observation passes that run Isaac Lab's own functions alone, whose state is known beforehand."""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch

from gymvec_compat.simulators.instrument.generators import SomeGeneratorStates, torch_generators
from gymvec_compat.simulators.instrument.saved import SavedDicts, SavedTensors
from gymvec_compat.simulators.instrument.snapshot import Snapshots, Undoable

#: The plain functions of these modules read the task, and write nothing to it.
_STATELESS_MODULES = (
    "isaaclab.envs.mdp.observations",
    "isaaclab.envs.utils.io_descriptors",
    "isaaclab.utils.noise.noise_model",
)
_FUNCTION_TYPES = (types.FunctionType, str)
_BUFFER_TABLES = ("_group_obs_term_history_buffer", "_group_obs_term_delay_buffer")
_BUFFER_CONSTANTS = ("_ALL_INDICES", "_max_len")


def pass_snapshots(env: Any, whole_task: Snapshots) -> Callable[[], Undoable]:
    """What takes the snapshot before an observation pass of a manager-based ``env``."""
    manager = env.observation_manager
    is_stock_manager = type(manager).__module__ == "isaaclab.managers.observation_manager"
    if not is_stock_manager or not vars(manager).keys().isdisjoint(("compute", "compute_group")):
        return whole_task.take
    return _StockPasses(env, whole_task).take


class _StockPasses:
    """With stock terms only, a pass changes its history and delay buffers and nothing else."""

    def __init__(self, env: Any, whole_task: Snapshots) -> None:
        self._env, self._manager, self._whole_task = env, env.observation_manager, whole_task
        tables = (getattr(self._manager, name, {}) for name in _BUFFER_TABLES)
        self._buffers = [
            vars(each) for table in tables for group in table.values() for each in group.values()
        ]

    def take(self) -> Undoable:
        # Asked each time, since a curriculum can exchange a term.
        is_noisy = False
        for group in self._manager._group_obs_term_cfgs.values():
            for term in group:
                is_noisy |= term.noise is not None
                has_stock_noise = term.noise is None or _is_stateless(term.noise.func)
                if term.modifiers or not has_stock_noise or not _is_stateless(term.func):
                    return self._whole_task.take()
        if self._buffers:
            return _BufferSnapshot(self._env, self._buffers)
        return _LastObs(self._env, may_draw=is_noisy)


class _LastObs(Undoable):
    """All that a pass of stock terms changes where they have no history and no delay."""

    def __init__(self, env: Any, may_draw: bool) -> None:
        self._env, self._last = env, (env.obs_buf, env.observation_manager._obs_buffer)
        self._may_draw = may_draw

    def generator_states(self, device: torch.device) -> SomeGeneratorStates:
        # Stock terms draw from torch alone, but reading a sensor can run the task's own code.
        if self._env.scene.sensors:
            return super().generator_states(device)
        return SomeGeneratorStates(torch_generators(device) if self._may_draw else ())

    def seal(self) -> None:
        pass

    def undo(self) -> None:
        self._env.obs_buf, self._env.observation_manager._obs_buffer = self._last


class _BufferSnapshot(_LastObs):
    """Each buffer is given as its attributes, which are numbers and torch's own tensors."""

    def __init__(self, env: Any, buffers: list[dict[str, Any]]) -> None:
        super().__init__(env, may_draw=True)
        tensors = [
            value
            for buffer in buffers
            for name, value in buffer.items()
            if type(value) is torch.Tensor and name not in _BUFFER_CONSTANTS
        ]
        self._attributes, self._tensors = SavedDicts(buffers), SavedTensors(tensors)

    def seal(self) -> None:
        self._attributes.seal()
        self._tensors.seal()

    def undo(self) -> None:
        super().undo()
        self._attributes.undo()
        versions = zip(self._tensors.versions_before, self._tensors.versions_after, strict=True)
        self._tensors.put_back([old != new or old < 0 for old, new in versions])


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
