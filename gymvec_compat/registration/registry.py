"""``register``: a ``vector_entry_point`` for each task, under its existing id."""

import importlib
import importlib.util
import sys
import warnings
from collections.abc import Callable, Iterator
from importlib.metadata import entry_points
from typing import Any, cast

import gymnasium as gym
from gymnasium.envs.registration import ENV_ID_RE, EnvSpec
from typing_extensions import Unpack

from gymvec_compat.core.env import ConvertedEnv
from gymvec_compat.core.options import MakeOptions
from gymvec_compat.registration.catalogs import CATALOGS, catalog_of
from gymvec_compat.registration.make import make_vector_env
from gymvec_compat.registration.spec_kwargs import SpecKwargs
from gymvec_compat.simulators import isaaclab
from gymvec_compat.tasks import CARTPOLE_ID

#: The vector entry points that ours have replaced. They still make the source env.
_replaced: dict[str, Any] = {}


def register(*ids: str) -> list[str]:
    """Let ``gymnasium.make_vec`` make tasks as correct vector envs, and return their ids.

    With no argument, this imports the simulators' stock tasks and those of installed Isaac Lab
    projects, and serves every registered task of a known simulator. Call it again after
    registering more. With ids, it serves those, which may be of any batched env.
    ``gymnasium.make`` is unaffected.

    Example:
        >>> import gymnasium as gym, gymvec_compat
        >>> gymvec_compat.register("GymvecCompat/Cartpole-v0")
        ['GymvecCompat/Cartpole-v0']
        >>> envs = gym.make_vec("GymvecCompat/Cartpole-v0", num_envs=4, autoreset_mode="NextStep")
        >>> envs.metadata["autoreset_mode"].value
        'NextStep'
    """
    for task_id in ids:
        if not isinstance(task_id, str):
            raise TypeError(f"{task_id!r} is not an id. Pass each as a string: register(*ids).")
    if CARTPOLE_ID not in gym.registry:
        gym.register(
            CARTPOLE_ID, "gymvec_compat.tasks.cartpole:CartpoleEnv", disable_env_checker=True
        )
    _mirror_catalogs()
    failures = []
    for package, import_tasks in _task_packages():
        # Each import takes seconds, so named ids get only those that it takes to find them.
        if ids and all(task_id in gym.registry for task_id in ids):
            break
        try:
            import_tasks()
        except Exception as error:  # One broken install must not hide the others' tasks.
            hint = " Isaac Lab 2 needs AppLauncher to run before register()."
            failures.append(
                f"{package} is installed but cannot be imported yet ({error!r}), so its tasks are "
                f"not registered.{hint if package == 'isaaclab_tasks' else ''}"
            )
            warnings.warn(failures[-1], stacklevel=2)
        _mirror_catalogs()
    if failures and (missing := [each for each in ids if each not in gym.registry]):
        raise gym.error.NameNotFound(" ".join([f"No task has the id {missing[0]!r}.", *failures]))
    specs = [gym.spec(task_id) for task_id in ids] or list(filter(_is_ours, gym.registry.values()))
    for spec in specs:
        _install_entry_point(spec)
        if not isinstance(spec.kwargs, SpecKwargs):
            spec.kwargs = SpecKwargs(spec.kwargs)
        if spec.additional_wrappers and catalog_of(spec) is not None:
            spec.kwargs.skip_wrappers_of(spec)
    return [spec.id for spec in specs]


def make_vec(id: str, num_envs: int = 1, **options: Unpack[MakeOptions]) -> ConvertedEnv:
    """``register(id)`` and then ``gymnasium.make_vec``, typed as :func:`wrap` is.

    To a type checker, Gymnasium's function takes any keyword and returns a plain ``VectorEnv``.
    """
    untyped: Callable[..., Any] = gym.make_vec
    return cast(ConvertedEnv, untyped(register(id)[0], num_envs, **options))


def make_registered(task_id: str, /, **keywords: Any) -> Any:
    """What the entry point of ``task_id`` runs."""
    if task_id not in _replaced:  # a spec that was made in another process
        register(task_id)
    return make_vector_env(gym.spec(task_id), _replaced[task_id], **keywords)


def _entry_point(task_id: str) -> str:
    return f"gymvec_compat.registration.entry_points:{task_id}"


def _install_entry_point(spec: EnvSpec) -> None:
    if spec.vector_entry_point != _entry_point(spec.id):
        _replaced[spec.id] = spec.vector_entry_point
        spec.vector_entry_point = _entry_point(spec.id)
    _replaced.setdefault(spec.id, None)


def _task_packages() -> Iterator[tuple[str, Callable[[], object]]]:
    """Each installed package of tasks, with the function that makes it register them."""
    if _is_installed("isaaclab_tasks"):
        yield "isaaclab_tasks", lambda: importlib.import_module("isaaclab_tasks")
    # Projects from Isaac Lab's template declare this. mjlab loads such projects by itself.
    yield from ((each.value, each.load) for each in entry_points(group="isaaclab.tasks"))
    yield from ((c.package, c.import_tasks) for c in CATALOGS if _is_installed(c.package))


def _is_installed(package: str) -> bool:
    return package in sys.modules or importlib.util.find_spec(package) is not None


def _mirror_catalogs() -> None:
    """Give Gymnasium a spec for each task that only its simulator's registry knows."""
    for catalog in CATALOGS:
        for task_id in catalog.ids():
            if task_id not in gym.registry and ENV_ID_RE.fullmatch(task_id):
                gym.register(task_id, vector_entry_point=_entry_point(task_id))
                gym.registry[task_id].kwargs = SpecKwargs()


def _is_ours(spec: EnvSpec) -> bool:
    if catalog_of(spec) is not None:
        return True
    if spec.vector_entry_point is not None:
        return spec.vector_entry_point == _entry_point(spec.id)
    return spec.id == CARTPOLE_ID or isaaclab.is_task(spec)
