"""Where an Isaac Lab task's own state ends and the engine's begins, and sparing its sensors."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from gymvec_compat.state.containers import same_items
from gymvec_compat.state.discovery import Scope
from gymvec_compat.state.tensors import memory_of

_MANAGERS = (
    "action",
    "command",
    "curriculum",
    "event",
    "observation",
    "recorder",
    "reward",
    "termination",
)
_ENGINE_MODULES = (
    *(
        f"isaaclab.{name}"
        for name in (
            *("actuators", "app", "assets", "markers", "physics", "renderers", "scene", "sensors"),
            *("sim", "terrains", "ui", "visualizers", "utils.warp", "envs.ui", "envs.utils"),
        )
    ),
    *("isaaclab_newton", "isaaclab_ov", "isaaclab_physx", "isaaclab_visualizers"),
)
# The managers' tables of names and shapes, which are filled once.
_FIXED_TABLES = ("_names", "_dim", "_concatenate", "_time_major", "_specs", "_term_idx")
# What the event manager writes in a reset only, and in the reset rows only.
_RESET_RECORDS = ("_last_triggered_step_id", "_last_triggered_once")
# The manager replaces a class in a term's config by its instance, which is where state lives.
_CONFIG_LINKS = ("func", "modifiers", "noise")
_ENTITY_FAMILIES = (
    "articulations",
    "rigid_objects",
    "rigid_object_collections",
    "deformable_objects",
    "surface_grippers",
    "sensors",
)


def task_scope(env: Any, managers: Sequence[str]) -> Scope:
    """The env's own attributes, and the named managers."""
    left_out = {f"{name}_manager" for name in _MANAGERS}.difference(managers)
    excluded = [getattr(env, name) for name in (*left_out, "cfg") if hasattr(env, name)]
    for name in managers:
        members = getattr(getattr(env, name, None), "__dict__", {})
        excluded += [v for k, v in members.items() if k.endswith(_FIXED_TABLES + _RESET_RECORDS)]
    return Scope([env], excluded, _ENGINE_MODULES, _CONFIG_LINKS, engine_memory=_SceneMemory(env))


def scene_entities(env: Any) -> list[Any]:
    return [each for name in _ENTITY_FAMILIES for each in getattr(env.scene, name, {}).values()]


class _SceneMemory:
    """The buffers of assets and sensors, which refresh lazily and remember that they did.

    Isaac Lab 2 keeps PhysX's own tensors in timestamped buffers, from their first read on.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        #: The attributes of each entity's data, and the dicts among them.
        self._tables: list[dict[Any, Any]] = []
        #: The dicts and keys that can hold a buffer.
        self._places: tuple[list[dict[Any, Any]], list[Any]] = ([], [])
        self._sizes: list[int] = []
        self._held: list[Any] = []
        self._ranges: list[range] = []

    def __call__(self) -> list[range]:
        data = (vars(entity).get("_data") for entity in scene_entities(self._env))
        tables = [vars(each) for each in data if hasattr(each, "__dict__")]
        is_same = (
            same_items(tables, self._tables[: len(tables)])
            and list(map(len, self._tables)) == self._sizes
            and same_items(self._read_places(), self._held)
        )
        if not is_same:
            self._survey(tables)
        return self._ranges

    def _survey(self, tables: list[dict[Any, Any]]) -> None:
        places = []
        for table in tables:
            for key, value in table.items():
                if isinstance(value, dict):
                    tables.append(value)
                elif isinstance(parts := getattr(value, "__dict__", None), dict):
                    places += [(parts, "_torch_cache"), (parts, "data")]
                if not isinstance(value, int | float):
                    places.append((table, key))
        self._tables, self._sizes = tables, list(map(len, tables))
        self._places = [table for table, _ in places], [key for _, key in places]
        self._held = self._read_places()
        tensors = (each for each in self._held if issubclass(type(each), torch.Tensor))
        self._ranges = list(map(memory_of, tensors))

    def _read_places(self) -> list[Any]:
        return list(map(dict.get, *self._places))


def only_these_rows_sensed(env: Any, mask: torch.Tensor) -> AbstractContextManager[None]:
    """Sensors refresh when first read. The other rows must still be read after interval events."""
    sensors = env.scene.sensors
    return _others_postponed(sensors, mask) if sensors else nullcontext()


@contextmanager
def _others_postponed(sensors: dict[str, Any], mask: torch.Tensor) -> Iterator[None]:
    postponed = []
    for sensor in sensors.values():
        outdated = sensor._is_outdated
        if not isinstance(outdated, torch.Tensor):
            outdated = sys.modules["warp"].to_torch(outdated)
        if outdated.shape == mask.shape:
            postponed.append((sensor, outdated, outdated & ~mask, vars(sensor).get("_data_dirty")))
            outdated &= mask
    try:
        yield
    finally:
        for sensor, outdated, others, was_dirty in postponed:
            outdated |= others
            if was_dirty:
                sensor._data_dirty = True
