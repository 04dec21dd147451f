"""What ``step`` runs between its reset and its observation: commands and interval events.

A look runs them ahead of the reset, and a masked reset runs them for its own rows.
"""

from collections.abc import Callable
from typing import Any

import torch

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.transfer import resolve_device
from gymvec_compat.simulators.isaaclab.scene import scene_entities, task_scope
from gymvec_compat.state.hooks import Hook, Hooks
from gymvec_compat.state.journal import WatchingJournal
from gymvec_compat.state.observer import Observer
from gymvec_compat.state.saved_rows import RowSaver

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


def interval_events(env: Any) -> list[str]:
    manager = getattr(env, "event_manager", None)
    return [] if manager is None else list(manager.active_terms.get("interval", []))


def advance_interval_events(env: Any, rows: Rows) -> None:
    """Advance the timers of ``rows`` alone by one step, and fire those that run out."""
    if not interval_events(env):
        return
    manager = env.event_manager
    paused = []
    for cfg, timer in zip(
        manager._mode_term_cfgs["interval"], manager._interval_term_time_left, strict=True
    ):
        others = torch.ones_like(timer, dtype=torch.bool) if cfg.is_global_time else ~rows.mask
        paused.append((timer, others, timer.clone()))
        timer.masked_fill_(others, torch.inf)
    try:
        manager.apply(mode="interval", dt=env.step_dt)
    finally:
        for timer, others, before in paused:
            timer.copy_(torch.where(others, before, timer))
