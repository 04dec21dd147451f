"""``register``: a ``vector_entry_point`` for each task, under its existing id."""

import importlib
import importlib.util
import sys
import warnings

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from gymvec_compat.registration import entry_points
from gymvec_compat.registration.spec_kwargs import SpecKwargs
from gymvec_compat.simulators import isaaclab
from gymvec_compat.tasks import CARTPOLE_ID

_STOCK_TASK_PACKAGES = ("isaaclab_tasks",)


def register(*ids: str) -> list[str]:
    """Let ``gymnasium.make_vec`` make tasks as correct vector envs, and return their ids.

    With no argument, this imports the installed stock task packages and serves every registered
    task of a known simulator. Call it again after registering more. With ids, it serves those,
    which may be of any batched env. ``gymnasium.make`` is unaffected.
    """
    for task_id in ids:
        if not isinstance(task_id, str):
            raise TypeError(f"{task_id!r} is not an id. Pass each as a string: register(*ids).")
    if CARTPOLE_ID not in gym.registry:
        gym.register(
            CARTPOLE_ID, "gymvec_compat.tasks.cartpole:CartpoleEnv", disable_env_checker=True
        )
    if not ids or not all(task_id in gym.registry for task_id in ids):
        _import_stock_tasks()
    specs = [gym.spec(task_id) for task_id in ids] or list(filter(_is_ours, gym.registry.values()))
    for spec in specs:
        entry_points.install(spec)
        if not isinstance(spec.kwargs, SpecKwargs):
            spec.kwargs = SpecKwargs(spec.kwargs)
    return [spec.id for spec in specs]


def _import_stock_tasks() -> None:
    for package in _STOCK_TASK_PACKAGES:
        if package not in sys.modules and importlib.util.find_spec(package) is not None:
            try:
                importlib.import_module(package)
            except ImportError as error:
                warnings.warn(
                    f"{package} is installed but cannot be imported yet ({error}), so its tasks "
                    "are not registered. Isaac Lab 2 needs AppLauncher to run before register().",
                    stacklevel=3,
                )


def _is_ours(spec: EnvSpec) -> bool:
    if spec.vector_entry_point is not None:
        return entry_points.is_installed(spec)
    return spec.id == CARTPOLE_ID or isaaclab.is_task(spec)
