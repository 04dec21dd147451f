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
        self._tensors: list[torch.Tensor] = []
        self._ranges: list[range] = []

    def __call__(self) -> list[range]:
        tensors = []
        for entity in scene_entities(self._env):
            values = [*getattr(vars(entity).get("_data"), "__dict__", {}).values()]
            for each in values:
                if isinstance(each, dict):
                    values += each.values()
                elif parts := getattr(each, "__dict__", None):
                    each = parts.get("_torch_cache", parts.get("data", each))
                if issubclass(type(each), torch.Tensor):
                    tensors.append(each)
        if not same_items(tensors, self._tensors):
            self._tensors, self._ranges = tensors, list(map(memory_of, tensors))
        return self._ranges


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
