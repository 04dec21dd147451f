"""Where an Isaac Lab task's own state ends and the engine's begins."""

from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import torch

from gymvec_compat.state.containers import same_items
from gymvec_compat.state.discovery import Scope
from gymvec_compat.state.tensors import memory_of
from gymvec_compat.state.warp_arrays import is_warp_array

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
ENGINE_MODULES = (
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
_ASSET_FAMILIES = (
    *("articulations", "rigid_objects", "rigid_object_collections"),
    *("deformable_objects", "cable_objects"),
)
#: Entities whose state no trial saves.
_OTHER_FAMILIES = ("surface_grippers", "sensors")
_NOT_OF_ASSETS = (
    *("isaaclab.envs", "isaaclab.markers", "isaaclab.physics", "isaaclab.scene", "isaaclab.sim"),
    *("isaaclab_ov.sim", "ovphysx"),
)
_WRITING_METHODS = ("write_", "set_", "add_", "apply_", "reset")


class SimulationWrite(BaseException):
    """Stops a term that is about to write to the scene. Its ``except Exception`` cannot hide it."""

    @classmethod
    def throw(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise cls


def task_scope(env: Any, managers: Sequence[str]) -> Scope:
    """The env's own attributes, and the named managers."""
    left_out = {f"{name}_manager" for name in _MANAGERS}.difference(managers)
    excluded = [getattr(env, name) for name in (*left_out, "cfg") if hasattr(env, name)]
    for name in managers:
        members = getattr(getattr(env, name, None), "__dict__", {})
        excluded += [v for k, v in members.items() if k.endswith(_FIXED_TABLES + _RESET_RECORDS)]
    return Scope([env], excluded, ENGINE_MODULES, _CONFIG_LINKS, engine_memory=_SceneMemory(env))


def whole_task_scope(env: Any) -> Scope:
    """All that an event can change, short of the scene: also configs, closures and globals."""
    excluded, opaque = [getattr(env, "recorder_manager", None)], (*ENGINE_MODULES, "gymvec_compat")
    return Scope([env], excluded, opaque, engine_memory=_SceneMemory(env), enters_functions=True)


def assets_of(env: Any) -> list[Any]:
    return _entities(env, _ASSET_FAMILIES)


def asset_scope(env: Any) -> Scope:
    """What the assets hold in Python: their buffers, actuators and external forces."""
    assets = SimpleNamespace(assets=assets_of(env))
    return Scope([assets], [env.scene, *asset_views(env)], _NOT_OF_ASSETS, config_links=())


def asset_views(env: Any) -> list[Any]:
    """The assets' views of the physics engine."""
    return _parts(assets_of(env), ("_root_view", "_root_physx_view"))


def asset_writes(env: Any) -> list[tuple[Any, str]]:
    """The methods through which a term writes to the assets, each as an object and a name."""
    assets = assets_of(env)
    forces = _parts(assets, ("_permanent_wrench_composer", "_instantaneous_wrench_composer"))
    return methods_of([env.scene, *assets, *forces, *asset_views(env)], _WRITING_METHODS)


def lasting_writes(env: Any) -> list[tuple[Any, str]]:
    """The methods whose effect cannot be taken back."""
    methods = methods_of(_entities(env, _OTHER_FAMILIES), _WRITING_METHODS)
    return [*methods, (env.sim, "step"), (env.sim, "reset"), (env.scene, "update")]


def methods_of(owners: Iterable[Any], prefixes: tuple[str, ...]) -> list[tuple[Any, str]]:
    return [
        (owner, name)
        for owner in owners
        for name in dir(type(owner))
        if name.startswith(prefixes) and callable(getattr(type(owner), name))
    ]


def _entities(env: Any, families: Iterable[str]) -> list[Any]:
    return [each for name in families for each in getattr(env.scene, name, {}).values()]


def _parts(owners: list[Any], names: Iterable[str]) -> list[Any]:
    parts = (vars(owner).get(name) for name in names for owner in owners)
    return [part for part in parts if hasattr(part, "__dict__")]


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
        entities = _entities(self._env, _ASSET_FAMILIES + _OTHER_FAMILIES)
        tables = [vars(each) for each in _parts(entities, ["_data"])]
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
                    places += [(parts, name) for name in ("_torch_cache", "data") if name in parts]
                if not isinstance(value, int | float):
                    places.append((table, key))
        self._tables, self._sizes = tables, list(map(len, tables))
        self._places = [table for table, _ in places], [key for _, key in places]
        self._held = self._read_places()
        tensors = (each for each in self._held if issubclass(type(each), torch.Tensor))
        arrays = (each for each in self._held if is_warp_array(each) and each.ptr)
        self._ranges = [
            *map(memory_of, tensors),
            *(range(a.ptr, a.ptr + a.capacity) for a in arrays),
        ]

    def _read_places(self) -> list[Any]:
        return list(map(dict.get, *self._places))
