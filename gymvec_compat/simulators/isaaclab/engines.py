"""Letting code write to an Isaac Lab scene, and then putting the scene back.

Assets keep buffers in Python, on every engine. Newton's own state is Warp arrays too, so all of it
is copied. PhysX hides its state, so each write is taken back by a write of the old values.
"""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import torch

from gymvec_compat.simulators.isaaclab.scene import asset_scope, asset_views, methods_of
from gymvec_compat.simulators.isaaclab.stock_terms import resolved
from gymvec_compat.state.containers import SavedCollections, SavedDicts
from gymvec_compat.state.discovery import Scope, State
from gymvec_compat.state.hooks import Hook, Hooks, do_nothing
from gymvec_compat.state.tensors import Snapshot, is_writable
from gymvec_compat.state.torch_modes import Unwatched
from gymvec_compat.state.warp_arrays import is_warp_array

_PHYSX_VIEW_MODULES = ("omni.physics.tensors", "isaaclab_ov.sim.views.ovphysx_view")


class Engine:
    def __init__(self, env: Any) -> None:
        self._env = env
        self._manager = _manager_of(env.sim)
        #: The Warp arrays that were last copied, each with a torch view of its bytes, by their ids.
        self._views: dict[int, tuple[Any, torch.Tensor]] = {}

    @contextmanager
    def put_back_afterwards(self, rows: torch.Tensor, scope: Scope) -> Iterator[None]:
        """Within this, writes show in what the mask ``rows`` observes. After it, they are gone.

        ``scope`` is the task's own state, which can hold more Warp arrays and views of the engine.
        """
        assets, task = asset_scope(self._env).find(), scope.find()
        is_newton = hasattr(self._manager, "get_state_0")
        arrays = [*filter(is_warp_array, assets.engine_objects + task.engine_objects)]
        arrays += _newton_arrays(self._manager) if is_newton else []
        tensors = [*filter(is_writable, assets.tensors), *self._bytes_of(arrays)]
        containers = SavedDicts(assets.dicts), SavedCollections(assets.collections)
        snapshot = Snapshot(tensors)
        with _newton_trial(self._manager) if is_newton else _physx_trial(self._env, rows, task):
            try:
                yield
            finally:
                for saved in containers:
                    saved.note_changes()
                    saved.undo()
                snapshot.restore()

    def _bytes_of(self, arrays: Iterable[Any]) -> list[torch.Tensor]:
        """As torch views, so that a few calls copy hundreds of arrays."""
        known, self._views = self._views, {}
        for array in arrays:
            while is_warp_array(array._ref):  # a slice or a view of another array
                array = array._ref
            # One that was made from a bare address is a view too, of an array that is listed.
            if array.size and (array.deleter is not None or hasattr(array, "_tensor")):
                self._views[id(array)] = known.get(id(array)) or (array, _as_bytes(array))
        return [view for _, view in self._views.values()]


def _manager_of(sim: Any) -> Any:
    """The class that drives the engine. Isaac Lab 2 has none."""
    return resolved(getattr(sim, "physics_manager", None))


def _as_bytes(array: Any) -> torch.Tensor:
    if hasattr(array, "_tensor"):  # Warp's view of a torch tensor
        return array._tensor if is_writable(array._tensor) else array._tensor.new_empty(0)  # type: ignore[no-any-return]
    warp = sys.modules["warp"]
    flat = warp.array(ptr=array.ptr, dtype=warp.uint8, shape=array.capacity, device=array.device)
    return _as_torch(flat)


def _newton_arrays(manager: Any) -> list[Any]:
    """The model's lists and meshes are left out: they are large, and no step writes to them."""
    model = manager.get_model()
    masks = SimpleNamespace(worlds=manager._world_reset_mask, joints=manager._fk_reset_mask)
    owners = [manager.get_state_0(), manager.get_control(), model, *model.actuators, masks]
    members = [each for owner in owners for each in vars(owner).values()]
    parts = (each for each in members if type(each).__module__.startswith("newton."))
    members += [each for part in parts for each in getattr(part, "__dict__", {}).values()]
    return [*filter(is_warp_array, members)]


@contextmanager
def _newton_trial(manager: Any) -> Iterator[None]:
    """The solver is told of no write. It matters only to the next physics step, and is large."""
    base = next(cls for cls in manager.__mro__ if cls.__name__ == "NewtonManager")
    was_dirty, changes = base.kinematics_dirty, set(base._model_changes)
    reset_solver = base._reset_solver_internals_delegate
    try:
        base._reset_solver_internals_delegate = do_nothing
        with Hooks([(manager._solver, "notify_model_changed", do_nothing)]):
            yield
    finally:
        base._reset_solver_internals_delegate = reset_solver
        base.kinematics_dirty, base._model_changes = was_dirty, changes
        manager._mark_transforms_changed()  # Or cameras and ray casters keep the trial's poses.


@contextmanager
def _physx_trial(env: Any, rows: torch.Tensor, task: State) -> Iterator[None]:
    """Only ``rows``, which are about to be reset, are written to. The others are never touched."""
    undos: list[Callable[[], Any]] = []

    def write(get: Any, set_: Any, data: Any, indices: Any = None, mask: Any = None) -> None:
        with Unwatched():
            values = _as_torch(data)
            ids = _indices(len(values), indices, mask).to(values.device)
            # A collection of objects has all rows of one object, then all of the next.
            ids = ids[rows.to(ids.device)[ids % len(rows)]].int()
            if not len(ids):
                return
            new, old = values.clone(), _as_torch(get()).clone()
            values.copy_(new)  # The getter refills the very buffer that assets pass to the setter.
            set_(data, indices=_like(data, ids))
            undos.append(lambda: set_(_like(data, old), indices=_like(data, ids)))

    own = (each for each in task.engine_objects if _is_physx_view(each))
    views = {id(each): each for each in (*asset_views(env), *own)}.values()
    with ExitStack() as afterwards:
        _keep_gravity(env.sim, afterwards)
        try:
            with Hooks(hook for view in views for hook in _write_hooks(view, write)):
                yield
        finally:
            for undo in reversed(undos):
                undo()
            if undos:
                _update_link_poses(env.sim)


def _is_physx_view(value: Any) -> bool:
    return type(value).__module__.startswith(_PHYSX_VIEW_MODULES) and not _has_gravity(value)


def _write_hooks(view: Any, write: Callable[..., None]) -> Iterator[Hook]:
    """What cannot be read back, such as a force, acts only in the next physics step. It is held."""
    if hasattr(view, "set_attribute"):  # OvPhysX has one setter for all
        set_attribute = view.set_attribute

        def write_attribute(name: Any, values: Any, **selection: Any) -> None:
            if not view._resolve(name).name.endswith("_WRENCH"):
                get = functools.partial(view.get_attribute, name)
                write(get, functools.partial(set_attribute, name), values, **selection)

        yield view, "set_attribute", write_attribute
        return
    for _, name in methods_of([view], ("set_", "apply_")):
        get = getattr(view, "get_" + name.removeprefix("set_"), None)
        yield view, name, functools.partial(write, get, getattr(view, name)) if get else do_nothing


def _has_gravity(owner: Any) -> bool:
    return hasattr(owner, "get_gravity") and hasattr(owner, "set_gravity")


def _keep_gravity(sim: Any, afterwards: ExitStack) -> None:
    owners = (_manager_of(sim), sim.physics_sim_view)
    if (owner := next(filter(_has_gravity, owners), None)) is None:
        return
    before = owner.get_gravity()

    @afterwards.callback
    def put_back() -> None:
        now = owner.get_gravity()
        if any(now[axis] != before[axis] for axis in range(3)):
            owner.set_gravity(before)


def _update_link_poses(sim: Any) -> None:
    if (manager := _manager_of(sim)) is not None:
        manager.kinematics_dirty = True
        sim.forward()
    elif sim.physics_sim_view is not None:  # Isaac Lab 2
        sim.physics_sim_view.update_articulations_kinematic()


def _indices(count: int, indices: Any, mask: Any) -> torch.Tensor:
    if mask is not None:
        return _as_torch(mask).nonzero()[:, 0]
    return torch.arange(count) if indices is None else _as_torch(indices).long()


def _as_torch(array: Any) -> torch.Tensor:
    return sys.modules["warp"].to_torch(array) if is_warp_array(array) else torch.as_tensor(array)


def _like(model: Any, tensor: torch.Tensor) -> Any:
    """Isaac Lab 3 gives PhysX Warp arrays, and Isaac Lab 2 tensors."""
    return sys.modules["warp"].from_torch(tensor) if is_warp_array(model) else tensor
