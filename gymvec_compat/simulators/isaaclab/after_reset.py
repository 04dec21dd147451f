"""What ``step`` runs between its reset and its observation: commands and interval events.

A look runs them ahead of the reset, and a masked reset runs them for its own rows.
"""

from collections.abc import Iterable
from typing import Any

import torch

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.simulators.isaaclab.scene import (
    SimulationWrite,
    asset_writes,
    lasting_writes,
    task_scope,
)
from gymvec_compat.simulators.isaaclab.stock_terms import is_env_method
from gymvec_compat.simulators.stock_code import StockTerms
from gymvec_compat.state.discovery import State
from gymvec_compat.state.hooks import Hooks
from gymvec_compat.state.journal import DeclaredJournal, WatchingJournal
from gymvec_compat.state.saved_rows import RowSaver


class Commands:
    def __init__(self, env: Any, stock: StockTerms) -> None:
        self._env, self._stock = env, stock
        self.scope = task_scope(env, ["command_manager"])
        writes = asset_writes(env) + lasting_writes(env)
        #: A context in which a write to the scene raises ``SimulationWrite``.
        self.read_only = Hooks((*method, SimulationWrite.throw) for method in writes)

    def written(self) -> State | None:
        """All that an update writes to, if all terms are stock ones."""
        return self._stock.written_by_commands()

    def timers(self) -> list[torch.Tensor]:
        return [term.time_left for term in self._stock.command_terms()]

    def update(self) -> None:
        self._env.command_manager.compute(dt=self._env.step_dt)

    def update_for_look(self, may_resample: bool) -> None:
        """For stock terms only."""
        with Hooks(self._stock.sparing_metrics() if self._stock.is_stock_pass() else ()):
            if may_resample:
                self.update()
            else:
                self._update_without_resampling()

    def _update_without_resampling(self) -> None:
        """A stock term's update, less its test of the timers, which would wait for a GPU."""
        for term in self._stock.command_terms():
            term._update_metrics()
            term.time_left -= self._env.step_dt
            term._update_command()

    def update_rows(self, rows: Rows, save_rows: RowSaver) -> None:
        """Update ``rows`` alone. If that would write, they start as they do after ``reset()``."""
        written, terms = self.written(), self._stock.command_terms()
        journal = (
            WatchingJournal(self.scope, is_repeatable=False)
            if written is None
            else DeclaredJournal(written)
        )

        def update() -> None:
            shortest = (term.cfg.resampling_time_range[0] for term in terms)
            if written is not None and _outlast_a_step(self._env, shortest):
                self._update_without_resampling()
                return
            for timer in self.timers():
                timer.masked_fill_(~rows.mask, torch.inf)
            with self.read_only:
                self.update()

        try:
            journal.run(update, rows.mask.device)
            updated = save_rows(rows, [journal], self.written())
        except SimulationWrite:
            return
        finally:
            journal.undo()
        updated.put_back(assumes_rows_first=True)


def _outlast_a_step(env: Any, shortest: Iterable[float]) -> bool:
    """Whether timers that a stock reset has just drawn outlast a step, known without the GPU."""
    return is_env_method(env._reset_idx) and all(each > 2 * env.step_dt for each in shortest)


def interval_events(env: Any) -> dict[str, Any]:
    """The config of each, by its name."""
    manager = getattr(env, "event_manager", None)
    if manager is None or "interval" not in manager.active_terms:
        return {}
    names, cfgs = manager.active_terms["interval"], manager._mode_term_cfgs["interval"]
    return dict(zip(names, cfgs, strict=True))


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
