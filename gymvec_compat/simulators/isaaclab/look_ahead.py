"""The look of Same-Step: commands, interval events and the pass, run early and taken back.

Isaac Lab runs all three after its reset. To show what an ended row would have observed, they are
tried out just before it.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal, TypeVar

import torch

from gymvec_compat.arrays.compare import agree
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.trees import Tree, copy_tree
from gymvec_compat.core.options import Approximations
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.isaaclab import stock_terms
from gymvec_compat.simulators.isaaclab.after_reset import Commands, interval_events
from gymvec_compat.simulators.isaaclab.engines import Engine
from gymvec_compat.simulators.isaaclab.scene import (
    SimulationWrite,
    asset_writes,
    lasting_writes,
    only_these_rows_sensed,
    whole_task_scope,
)
from gymvec_compat.state.discovery import State
from gymvec_compat.state.hooks import Hooks, do_nothing
from gymvec_compat.state.journal import DeclaredJournal, WatchingJournal
from gymvec_compat.state.observer import Observer
from gymvec_compat.state.rng import torch_generators

T = TypeVar("T")
#: Whom the interval events of a step can affect: rows that ended, only running ones, or none.
Reach = Literal["ended", "running", None]

_EFFECTS = {
    "commands": "the commands in a final observation can be one update behind",
    "interval_events": "a final observation misses an interval event that is due on its very step",
}


class LookAhead:
    def __init__(
        self, env: Any, commands: Commands | None, observer: Observer, allowed: Approximations
    ) -> None:
        self._env, self._commands, self._observer, self._allowed = env, commands, observer, allowed
        self._engine, self._whole_task = Engine(env), whole_task_scope(env)
        self._device = observer.device
        self._held_writes = Hooks((*method, do_nothing) for method in asset_writes(env))
        #: Whether a command update has been seen to write to the simulation.
        self._commands_write = False
        self._has_rehearsed = False
        #: By approximation, what a trial did that cannot be taken back.
        self._lasting: dict[str, str] = {}
        #: The updates that a task's own ``step`` has run before its reset, in this step.
        self.already_run: set[str] = set()

        events, own = interval_events(env), [*_own_events(env)]
        visual = [name for name, cfg in events.items() if stock_terms.is_visual_event(cfg.func)]
        #: Naming the approximation keeps the task's own event code from running twice.
        self._skips_events = bool(visual or (own and "interval_events" in allowed))
        if visual:
            self._report("interval_events", f"The events {visual} repaint the scene")
        elif self._skips_events:
            allowed.use(
                "interval_events",
                f"The events {own} are not tried out.",
                _EFFECTS["interval_events"],
            )

    def with_updates_tried(self, ended: Rows, look: Callable[[], T]) -> T:
        """Run ``look`` from the reset point as if the step had gone on, and leave no trace."""
        return self._attempt(ended.mask, look, *self._what_is_due(ended))

    def rehearse_once(self, observe: Callable[[], Tree]) -> None:
        """Once, after the first step, try all updates as if due. A refusal then comes early."""
        if self._has_rehearsed:
            return
        self.already_run.clear()
        env, commands = self._env, self._commands
        timers = [] if self._skips_events else [*_own_events(env).values()]
        events: Reach = "ended" if timers else None
        if commands is not None and commands.written() is None:
            timers += commands.timers()
        nobody = torch.zeros(env.num_envs, dtype=torch.bool, device=self._device)

        def run_out() -> None:
            for timer in timers:
                timer.zero_()

        def trial() -> Tree:
            with self._observer.trying(DeclaredJournal(State(tensors=timers)), run_out):
                return self._attempt(nobody, lambda: copy_tree(observe()), True, events)

        try:
            with only_these_rows_sensed(env, nobody):
                first = trial() if timers else None
                repeats = events is None or agree(first, trial())
        except UnsupportedError:
            raise
        except Exception:  # A term need not work out of turn. Its real call will tell.
            repeats = True
        if not repeats:
            self._report(
                "interval_events",
                f"One of the events {[*_own_events(env)]} keeps state out of reach (it gives "
                "another result when repeated; an attribute would do)",
            )
        self._has_rehearsed = True

    def _what_is_due(self, ended: Rows) -> tuple[bool, Reach]:
        """Whether a command is drawn anew in this step, and whom its events reach.

        One wait for a GPU answers all of it. A timer that is nearly due counts: a trial is exact
        either way.
        """
        commands, events = self._command_timers(), self._event_timers()
        if not events:
            return True, None
        cfgs = interval_events(self._env).values()
        soon = 1.01 * self._env.step_dt + 2e-6
        on_rows = [(cfg, t) for cfg, t in zip(cfgs, events, strict=True) if not cfg.is_global_time]
        # Isaac Lab keeps the timers on global time on the host.
        if any(t < soon for cfg, t in zip(cfgs, events, strict=True) if cfg.is_global_time):
            return True, "ended"
        stacked = torch.stack([ended.mask, *commands, *(timer for _, timer in on_rows)])
        has_ended, *timers = stacked.numpy(force=True)
        is_command_due = any((timer < soon).any() for timer in timers[: len(commands)])
        reach: Reach = None
        for (cfg, _), timer in zip(on_rows, timers[len(commands) :], strict=True):
            if (due := timer < soon).any():
                if has_ended[due].any() or not stock_terms.is_stock_push(cfg.func):
                    return is_command_due, "ended"
                reach = "running"
        return is_command_due, reach

    def _attempt(
        self, rows: torch.Tensor, look: Callable[[], T], is_command_due: bool, events: Reach
    ) -> T:
        """Saving the scene is slow, so it is done for commands only once they have written."""
        self._lasting = {}
        try:
            result = self._trial(rows, look, is_command_due, events)
        except SimulationWrite:
            self._commands_write = True
            result = self._trial(rows, look, is_command_due, events)
        for name, deed in self._lasting.items():
            self._report(name, deed)
        return result

    def _trial(
        self, rows: torch.Tensor, look: Callable[[], T], is_command_due: bool, events: Reach
    ) -> T:
        commands = None if "commands" in self.already_run else self._commands
        if self._commands_write and "commands" in self._allowed:
            commands = None
            self._allowed.use(
                "commands", "A command term writes to the simulation.", _EFFECTS["commands"]
            )
        with ExitStack() as trial:
            if events == "ended":
                trial.enter_context(self._engine.put_back_afterwards(rows, self._whole_task))
            elif commands is not None and self._commands_write:
                trial.enter_context(self._engine.put_back_afterwards(rows, commands.scope))
            if commands is not None:
                self._try_commands(trial, commands, is_command_due)
            if events == "ended":
                self._try_events(trial)
            elif events == "running":
                self._draw_for_events(trial)
            return self._observer.look(look)

    def _try_commands(self, trial: ExitStack, commands: Commands, is_due: bool) -> None:
        if (written := commands.written()) is not None:
            update = functools.partial(commands.update_stock_terms, is_due)
            trial.enter_context(self._observer.trying(DeclaredJournal(written), update))
            return
        may_write = self._commands_write
        journal = WatchingJournal(
            commands.scope,
            self._observer.needs_operators or not self._has_rehearsed,
            saves_all=True,
            before_engine_write=do_nothing if may_write else SimulationWrite.throw,
        )
        guard = self._noting_lasting("commands", "A command term") if may_write else None
        with guard or commands.read_only:
            trial.enter_context(self._observer.trying(journal, commands.update))
        if journal.irreversible:
            self._lasting["commands"] = f"A command term {journal.irreversible}"

    def _try_events(self, trial: ExitStack) -> None:
        own = [*_own_events(self._env)]
        subject = f"One of the events {own or [*interval_events(self._env)]}"
        journal = WatchingJournal(self._whole_task, sees_operators=True, saves_all=True)
        with self._noting_lasting("interval_events", subject), ExitStack() as listening:
            if own:
                listening.enter_context(self._noting_stage_edits(subject))
            trial.enter_context(self._observer.trying(journal, self._apply_events))
        if journal.irreversible:
            self._lasting["interval_events"] = f"{subject} {journal.irreversible}"

    def _draw_for_events(self, trial: ExitStack) -> None:
        """A push of a running row changes only which numbers an ended row's noise draws."""
        written = State(tensors=self._event_timers(), generators=[*torch_generators(self._device)])
        with self._held_writes:
            trial.enter_context(self._observer.trying(DeclaredJournal(written), self._apply_events))

    def _apply_events(self) -> None:
        self._env.event_manager.apply(mode="interval", dt=self._env.step_dt)

    def _command_timers(self) -> list[torch.Tensor]:
        return [] if self._commands is None else self._commands.timers()

    def _event_timers(self) -> list[torch.Tensor]:
        env = self._env
        is_left_out = self._skips_events or "interval_events" in self.already_run
        has_events = not is_left_out and interval_events(env)
        return list(env.event_manager._interval_term_time_left) if has_events else []

    def _noting_lasting(self, name: str, subject: str) -> Hooks:
        """A context in which calls that cannot be taken back are noted, and not made."""

        def note(owner: Any, method: str) -> Callable[..., None]:
            deed = f"{subject} calls {type(owner).__name__}.{method}()"
            return lambda *args, **kwargs: self._lasting.update({name: deed})

        return Hooks((*method, note(*method)) for method in lasting_writes(self._env))

    @contextmanager
    def _noting_stage_edits(self, subject: str) -> Iterator[None]:
        def note(notice: Any, stage: Any) -> None:
            self._lasting["interval_events"] = f"{subject} edits the USD stage"

        pxr = sys.modules["pxr"]
        listener = pxr.Tf.Notice.Register(
            pxr.Usd.Notice.ObjectsChanged, note, self._env.scene.stage
        )
        try:
            yield
        finally:
            listener.Revoke()

    def _report(self, name: str, deed: str) -> None:
        """Refuses until the first step is over. After that, a run is too valuable to stop."""
        cause = (
            f"{deed}, which cannot be tried out before {type(self._env).__name__} resets and then "
            "taken back. autoreset_mode='NextStep' is exact, and with the stock step 'Disabled'."
        )
        report = self._allowed.announce if self._has_rehearsed else self._allowed.use
        report(name, cause, _EFFECTS[name])


def _own_events(env: Any) -> dict[str, torch.Tensor]:
    """The timers of the interval events that run the task's own code, by their names."""
    return {
        name: env.event_manager._interval_term_time_left[index]
        for index, (name, cfg) in enumerate(interval_events(env).items())
        if not stock_terms.is_stock_event(cfg.func)
    }
