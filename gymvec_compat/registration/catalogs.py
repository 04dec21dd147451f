"""The simulators' own task registries, and how each builds a task."""

import functools
import importlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import torch
from gymnasium.envs.registration import EnvSpec

from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators import BraxSimulator, unilab_tasks


@dataclass(frozen=True)
class Request:
    """What ``make_vec`` was asked for. ``None`` leaves a choice to the task."""

    num_envs: int | None
    device: torch.device | None
    seed: int | None
    #: A copy, free to be changed.
    cfg: Any
    max_episode_steps: int | None
    keywords: dict[str, Any]


class Catalog(ABC):
    package: str
    #: The module that holds the registry. Until it is imported, there are no tasks.
    registry_module: str
    #: The module whose import fills the registry, if that is another.
    tasks_module: str | None = None
    #: Keywords of the simulator's own, which must not be taken for misspellings of ours.
    keywords: tuple[str, ...] = ()

    def ids(self) -> list[str]:
        registry = sys.modules.get(self.registry_module)
        return [] if registry is None else list(self._ids(registry))

    def owns(self, spec: EnvSpec) -> bool:
        """Whether the simulator has this id, and Gymnasium's spec is not another package's."""
        maker = getattr(spec.entry_point, "func", None)
        is_its = (
            spec.entry_point is None or getattr(maker, "__module__", "") == self.registry_module
        )
        return is_its and spec.id in self.ids()

    def import_tasks(self) -> None:
        importlib.import_module(self.tasks_module or self.registry_module)

    @abstractmethod
    def build(self, spec: EnvSpec, request: Request) -> Any: ...

    def _ids(self, registry: Any) -> Iterable[str]:
        return list(registry.REGISTERED_ENVS)


class Mjlab(Catalog):
    package, registry_module = "mjlab", "mjlab.tasks.registry"
    tasks_module, keywords = "mjlab.tasks", ("play",)

    def build(self, spec: EnvSpec, request: Request) -> Any:
        from mjlab.envs import ManagerBasedRlEnv
        from mjlab.tasks.registry import load_env_cfg

        _reject_unknown(spec, request, ("play", "render_mode"))
        cfg = request.cfg or load_env_cfg(spec.id, play=request.keywords.get("play", False))
        if request.num_envs is not None:
            cfg.scene.num_envs = request.num_envs
        if request.seed is not None:
            cfg.seed = request.seed
        device = request.device or ("cuda:0" if torch.cuda.is_available() else "cpu")
        return ManagerBasedRlEnv(cfg, str(device), request.keywords.get("render_mode"))

    def _ids(self, registry: Any) -> Iterable[str]:
        return list(registry.list_tasks())


class UniLab(Catalog):
    package, registry_module = "unilab", "unilab.base.registry"
    keywords = ("sim_backend", "env_cfg_override")

    def import_tasks(self) -> None:
        importlib.import_module(self.registry_module).ensure_registries()

    def build(self, spec: EnvSpec, request: Request) -> Any:
        _reject_unknown(spec, request, (*self.keywords, "render_mode"))
        settings = request.num_envs or 1, request.device, request.seed, request.cfg
        return unilab_tasks.make(spec.id, *settings, **request.keywords)

    def _ids(self, registry: Any) -> Iterable[str]:
        return list(registry.list_registered_envs())


class ManiSkill(Catalog):
    package, registry_module = "mani_skill", "mani_skill.utils.registration"
    keywords = ("obs_mode", "reward_mode", "control_mode", "render_backend", "sim_backend")
    tasks_module = "mani_skill.envs"

    def build(self, spec: EnvSpec, request: Request) -> Any:
        if request.cfg is not None:
            raise ValueError("ManiSkill's tasks take no cfg. Pass keywords, such as sim_config.")
        keywords: dict[str, Any] = {**request.keywords, "num_envs": request.num_envs}
        if request.device is not None:
            # ManiSkill takes a backend, and refuses an index on any name but its own.
            keywords.setdefault("sim_backend", f"physx_{request.device}")
        on_cpu = "cpu" in keywords.get("sim_backend", "") or not torch.cuda.is_available()
        if on_cpu and request.num_envs != 1:
            raise UnsupportedError(
                f"ManiSkill runs one env on a CPU, not num_envs={request.num_envs}. Use a CUDA "
                "device, or leave num_envs out."
            )
        env = _creator(spec)(**keywords)
        if request.device is not None and torch.device(env.device).type != request.device.type:
            env.close()
            raise ValueError(
                f"device={str(request.device)!r} contradicts sim_backend="
                f"{keywords['sim_backend']!r}. Pass one of the two."
            )
        limit = request.max_episode_steps
        return env if limit is None else gym.wrappers.TimeLimit(env, limit)


class EmbodiChain(Catalog):
    package, registry_module = "embodichain", "embodichain.lab.gym.utils.registration"

    def import_tasks(self) -> None:
        importlib.import_module(self.registry_module).discover_task_packages()

    def build(self, spec: EnvSpec, request: Request) -> Any:
        cfg = request.cfg
        if cfg is None:
            raise UnsupportedError(
                f"EmbodiChain registers no config with {spec.id}. Pass the task's as cfg=."
            )
        if request.num_envs is not None:
            cfg.num_envs = request.num_envs
        if request.seed is not None:
            cfg.seed = request.seed
        if request.device is not None:
            cfg.sim_cfg.device = str(request.device)
        return _creator(spec)(cfg=cfg, **request.keywords)


class Playground(Catalog):
    package, registry_module = "mujoco_playground", "mujoco_playground._src.registry"
    keywords = ("config_overrides",)

    def build(self, spec: EnvSpec, request: Request) -> Any:
        _reject_unknown(spec, request, self.keywords)
        env = sys.modules[self.registry_module].load(spec.name, request.cfg, **request.keywords)
        return _on_device(BraxSimulator(env, request.num_envs or 1), request)

    def _ids(self, registry: Any) -> Iterable[str]:
        suites = (registry.dm_control_suite, registry.locomotion, registry.manipulation)
        return [f"Playground/{name}" for suite in suites for name in suite.ALL_ENVS]


class Brax(Catalog):
    package, registry_module = "brax", "brax.envs"
    keywords = ("backend", "episode_length", "action_repeat")

    def build(self, spec: EnvSpec, request: Request) -> Any:
        if request.cfg is not None:
            raise ValueError("Brax's tasks take no cfg. Pass keywords, such as backend.")
        env = sys.modules[self.registry_module].create(spec.name, **request.keywords)
        return _on_device(BraxSimulator(env, request.num_envs), request)

    def _ids(self, registry: Any) -> Iterable[str]:
        return [f"Brax/{name}" for name in registry._envs]


CATALOGS = (Mjlab(), UniLab(), ManiSkill(), EmbodiChain(), Playground(), Brax())


def catalog_of(spec: EnvSpec) -> Catalog | None:
    return next((catalog for catalog in CATALOGS if catalog.owns(spec)), None)


def _creator(spec: EnvSpec) -> "functools.partial[Any]":
    assert isinstance(spec.entry_point, functools.partial)
    return spec.entry_point


def _on_device(simulator: BraxSimulator, request: Request) -> BraxSimulator:
    wanted = request.device
    if wanted is None or wanted == simulator.device:
        return simulator
    if wanted.type != "cuda":
        remedy = f"Start Python with JAX_PLATFORMS={wanted.type}"
    elif torch.device(simulator.device).type == "cuda":
        remedy = (
            f"Call jax.config.update('jax_cuda_visible_devices', '{wanted.index}') before JAX's "
            "first use"
        )
    elif platforms := sys.modules["jax"].config.jax_platforms:
        remedy = f"Unset JAX_PLATFORMS, which is {platforms!r}"
    else:
        release = (torch.version.cuda or "13").partition(".")[0]
        remedy = f"Install JAX's CUDA build with pip install 'jax[cuda{release}]'"
    raise ValueError(
        f"device={str(wanted)!r} was given, but JAX runs on {simulator.device}. {remedy}. Or leave "
        "device out, and move only the results with output_device."
    )


def _reject_unknown(spec: EnvSpec, request: Request, known: tuple[str, ...]) -> None:
    if unknown := sorted(request.keywords.keys() - set(known)):
        raise TypeError(
            f"{spec.id} would ignore the keywords {unknown}. Its own are {', '.join(known)}; "
            "for any other setting, change a config and pass it as cfg."
        )
