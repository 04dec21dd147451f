"""Running the command update out of turn: ahead of a reset, or for a few rows after one."""

from collections.abc import Callable
from typing import Any

import torch

from gymvec_compat.core.rows import Rows
from gymvec_compat.core.transfer import resolve_device
from gymvec_compat.simulators.instrument.hooks import Hook, Hooks
from gymvec_compat.simulators.instrument.journal import WatchingJournal
from gymvec_compat.simulators.instrument.observer import Observer
from gymvec_compat.simulators.instrument.saved_rows import RowSaver
from gymvec_compat.simulators.isaaclab.scopes import scene_entities, task_scope

_WRITING_METHODS = ("write_", "set_", "reset")


class _SimulationWrite(BaseException):
    """A command term tried to write to the scene. No ``except Exception`` of its may hide that."""


class Commands:
    """A journal can take back a command update only if it leaves the scene alone."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._with_observations = task_scope(env, ["observation_manager", "command_manager"])
        self._alone = task_scope(env, ["command_manager"])
        self._save_rows = RowSaver(self._alone, env.num_envs, resolve_device(env.device))
        self._scene_is_read_only = Hooks(_write_blockers(env))
        #: Called when a final observation has to do without the step's command update.
        self.on_stale: Callable[[], None] = lambda: None

    def preview(self, observer: Observer, look: Callable[[], Any]) -> Any:
        def update_and_look() -> Any:
            self._update()
            return look()

        try:
            return observer.look(update_and_look, self._with_observations)
        except _SimulationWrite:
            self.on_stale()
        return observer.look(look)

    def update_rows(self, rows: Rows) -> None:
        """Update ``rows`` alone. If that would write, they start as they do after ``reset()``."""
        journal = WatchingJournal(self._alone)
        try:
            with journal:
                for term in self._env.command_manager._terms.values():
                    term.time_left.masked_fill_(~rows.mask, torch.inf)
                self._update()
            updated = self._save_rows(rows, [journal])
        except _SimulationWrite:
            return
        finally:
            journal.undo()
        updated.put_back(even_untouched=True, assumes_rows_first=True)

    def _update(self) -> None:
        with self._scene_is_read_only:
            self._env.command_manager.compute(dt=self._env.step_dt)


def _write_blockers(env: Any) -> list[Hook]:
    def block(*args: Any, **kwargs: Any) -> None:
        raise _SimulationWrite

    entities = scene_entities(env)
    # Terms can also write through an asset's view of the physics engine.
    views = [
        vars(entity).get(name) for entity in entities for name in ("_root_view", "_root_physx_view")
    ]
    return [
        (owner, name, block)
        for owner in (env.scene, *entities, *views)
        if hasattr(owner, "__dict__")
        for name in dir(type(owner))
        if name.startswith(_WRITING_METHODS) and callable(getattr(type(owner), name))
    ]
