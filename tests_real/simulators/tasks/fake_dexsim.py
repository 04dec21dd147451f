"""A faked engine for EmbodiChain, whose own is not published. Importing this installs it.

``dexsim`` and ``embodichain.lab.sim``, the layer over it, are faked. So are the packages for
meshes and dataset files that EmbodiChain imports and never uses here. The env classes, their
managers and the registry are real.
"""

import importlib
import importlib.abc
import importlib.machinery
import os
import sys
import types
from contextlib import nullcontext
from dataclasses import dataclass, field
from unittest.mock import MagicMock

import torch
from tensordict import TensorDict

_ENGINE = ("dexsim", "embodichain.lab.sim")
_UNUSED = ("open3d", "av", "pandas", "lerobot")


class Robot:
    """One joint, which goes where it is told."""

    uid, dof = "cart", 1

    def __init__(self, rows):
        self.active_joint_ids, self.joint_names = [0], ["slider"]
        self.qpos = torch.zeros(rows, 1)

    def get_qpos(self):
        return self.qpos

    def get_proprioception(self):
        return TensorDict({"qpos": self.qpos}, batch_size=self.qpos.shape)


@dataclass
class SimulationManagerCfg:
    headless: bool = True
    num_envs: int = 1
    device: str = "cpu"
    physics_dt: float = 0.01
    startup_summary: str = "off"
    physics_cfg: object = None
    visualization: object = field(default_factory=lambda: types.SimpleNamespace(backend="none"))


class SimulationManager:
    has_native_renderer = True

    def __init__(self, cfg, **keywords):
        self.device, self.num_envs = torch.device(cfg.device), cfg.num_envs
        self.profiler = types.SimpleNamespace(
            section=lambda *args, **keywords: nullcontext(), report=lambda: None
        )
        self.is_destroyed = False

    def _nothing(self, *args, **keywords):
        pass

    prepare = update = render_camera_group = reset_objects_state = _nothing
    capture_visualization_safely = set_ground_plane_visibility = _nothing

    def render_frame(self, **keywords):
        return nullcontext()

    def is_playing(self):
        return True

    def destroy(self, exit_process=None):
        """Where the real one calls ``os._exit``, this raises."""
        self.is_destroyed = True
        if exit_process is None:
            exit_process = os.getenv("EMBODICHAIN_SIM_EXIT_PROCESS", "1") != "0"
        if exit_process:
            raise AssertionError("EmbodiChain would have ended the process.")


for _cls in (Robot, SimulationManager, SimulationManagerCfg):
    _cls.__module__ = "embodichain.lab.sim"


class _Module(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        if name in ("SimulationManager", "SimulationManagerCfg", "Robot"):
            return globals()[name]
        is_class = name[0].isupper() and not name.isupper()
        setattr(self, name, type(name, (MagicMock,), {}) if is_class else MagicMock())
        return vars(self)[name]


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    faked = (*_ENGINE, *_UNUSED)

    def find_spec(self, name, path, target=None):
        is_faked = any(f"{name}.".startswith(f"{faked}.") for faked in self.faked)
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_faked else None

    def create_module(self, spec):
        return _Module(spec.name)

    def exec_module(self, module):
        pass


_before = set(sys.modules)
sys.meta_path.insert(0, _Finder())
importlib.import_module("embodichain.lab.gym.envs")
importlib.import_module("embodichain.lab.gym.envs.managers.randomization")
# Other packages must not take these fakes for the real thing.
_Finder.faked = _ENGINE
for _name in set(sys.modules) - _before:
    if isinstance(sys.modules[_name], _Module) and not _name.startswith(_ENGINE):
        del sys.modules[_name]
