"""A faked engine: every Omniverse module is a mock, but for the few answers Isaac Lab acts on."""

import builtins
import importlib.abc
import importlib.machinery
import sys
from unittest.mock import MagicMock

_PACKAGES = {"omni", "isaacsim", "pxr", "carb", "usdrt", "Semantics"}


class _Anything(MagicMock):
    def __getattr__(self, name):
        # Isaac Lab's configs ask USD's schema classes for their names.
        return self._mock_name if name == "__name__" else super().__getattr__(name)


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in _PACKAGES:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return _Anything(name=spec.name, __path__=[], __spec__=spec, __name__=spec.name)

    def exec_module(self, module):
        pass


class _Settings(dict):
    set = set_bool = set_int = set_float = set_string = dict.__setitem__

    def get_as_bool(self, name):
        return bool(self.get(name))


class _SimulationContext:
    """Isaac Sim's base class: a clock and a singleton."""

    _instance = None
    physics_sim_view = None

    def __init__(self, physics_dt, **settings):
        type(self)._instance = self
        self._settings, self._physics_dt = _Settings(), physics_dt
        self.current_time_step_index = 0

    @classmethod
    def instance(cls):
        return cls._instance

    @classmethod
    def clear_instance(cls):
        cls._instance = None

    def step(self, render):
        self.current_time_step_index += 1

    def is_playing(self):
        return True

    def get_physics_dt(self):
        return self._physics_dt

    def reset(self, soft):
        pass

    stop = clear = clear_all_callbacks = lambda self: None


def install():
    sys.meta_path.insert(0, _Finder())
    builtins.ISAAC_LAUNCHED_FROM_TERMINAL = False
    import carb
    import isaacsim.core.api.simulation_context as context
    import isaacsim.core.cloner as cloner
    import isaacsim.core.simulation_manager as manager
    import isaacsim.core.version as version
    from pxr import Usd, UsdUtils

    Usd.Stage = _Anything
    context.SimulationContext = _SimulationContext
    carb.settings.get_settings.return_value = _Settings({"/rtx/rendermode": "RaytracedLighting"})
    manager.SimulationManager.get_physics_sim_device.return_value = "cpu"
    version.get_version.return_value = ("5.1.0", "", "5", "1", "0", "", "", "")
    UsdUtils.StageCache.Get().GetId().ToLongInt.return_value = 0
    cloner.GridCloner().generate_paths = lambda root, count: [f"{root}_{i}" for i in range(count)]
