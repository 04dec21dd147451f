"""What ``step`` runs between its reset and its observation: commands and interval events.

A look runs them ahead of the reset, and a masked reset runs them for its own rows.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.transfer import resolve_device
from gymvec_compat.simulators.isaaclab.scene import scene_entities, task_scope
from gymvec_compat.simulators.isaaclab.stock_terms import StockTerms
from gymvec_compat.simulators.isaaclab.workflow import is_isaac_code
from gymvec_compat.state.hooks import Hook, Hooks, do_nothing
from gymvec_compat.state.journal import DeclaredJournal, WatchingJournal
from gymvec_compat.state.observer import Observer
from gymvec_compat.state.saved_rows import RowSaver

_WRITING_METHODS = ("write_", "set_", "reset")


class _SimulationWrite(BaseException):
    """A command term tried to write to the scene. No ``except Exception`` of its may hide that."""


class Commands:
    """A journal can take back a command update only if it leaves the scene alone."""

    def __init__(self, env: Any, stock: StockTerms) -> None:
        self._env, self._stock = env, stock
        self._scope = task_scope(env, ["command_manager"])
        self._save_rows = RowSaver(self._scope, env.num_envs, resolve_device(env.device))
        self._scene_is_read_only = Hooks(_write_blockers(env))
        #: Called when a final observation has to do without the step's command update.
        self.on_stale: Callable[[], None] = lambda: None

    def preview(self, observer: Observer, look: Callable[[], Any]) -> Any:
        """``look`` as it would be after this step's update."""
        if (written := self._stock.written_by_commands()) is not None:
            return observer.look_after(self._update_stock_terms, written, look)
        try:
            return observer.look_after(self._update, self._scope, look)
        except _SimulationWrite:
            self.on_stale()
        return observer.look(look)

    def update_rows(self, rows: Rows) -> None:
        """Update ``rows`` alone. If that would write, they start as they do after ``reset()``."""
        env, terms = self._env, self._env.command_manager._terms.values()
        written = self._stock.written_by_commands()
        journal = WatchingJournal(self._scope) if written is None else DeclaredJournal(written)
        shortest = (term.cfg.resampling_time_range[0] for term in terms)
        try:
            with journal:
                if written is not None and _outlast_a_step(env, shortest):
                    for term in terms:
                        term._update_metrics()
                        term.time_left -= env.step_dt
                        term._update_command()
                else:
                    for term in terms:
                        term.time_left.masked_fill_(~rows.mask, torch.inf)
                    self._update()
            updated = self._save_rows(rows, [journal], self._stock.written_by_commands())
        except _SimulationWrite:
            return
        finally:
            journal.undo()
        updated.put_back(even_untouched=True, assumes_rows_first=True)

    def _update(self) -> None:
        with self._scene_is_read_only:
            self._env.command_manager.compute(dt=self._env.step_dt)

    def _update_stock_terms(self) -> None:
        """No stock observation reads the metrics, which are most of an update."""
        manager, is_stock_pass = self._env.command_manager, self._stock.written_by_pass()
        terms = manager._terms.values() if is_stock_pass else ()
        with Hooks((term, "_update_metrics", do_nothing) for term in terms):
            manager.compute(dt=self._env.step_dt)


def _outlast_a_step(env: Any, shortest: Iterable[float]) -> bool:
    """Whether timers that the stock reset has just drawn cannot run out. Asking would be a wait."""
    return is_isaac_code(env._reset_idx) and all(each > 2 * env.step_dt for each in shortest)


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
    terms = list(
        zip(manager._mode_term_cfgs["interval"], manager._interval_term_time_left, strict=True)
    )
    own = [(cfg, timer) for cfg, timer in terms if not cfg.is_global_time]
    were_drawn = all(getattr(cfg, "resample_interval_on_reset", False) for cfg, _ in own)
    if were_drawn and _outlast_a_step(env, (cfg.interval_range_s[0] for cfg, _ in own)):
        for _, timer in own:
            timer.sub_(rows.mask.to(timer.dtype), alpha=env.step_dt)
        return
    paused = []
    for cfg, timer in terms:
        others = torch.ones_like(timer, dtype=torch.bool) if cfg.is_global_time else ~rows.mask
        paused.append((timer, others, timer.clone()))
        timer.masked_fill_(others, torch.inf)
    try:
        manager.apply(mode="interval", dt=env.step_dt)
    finally:
        for timer, others, before in paused:
            timer.copy_(torch.where(others, before, timer))
