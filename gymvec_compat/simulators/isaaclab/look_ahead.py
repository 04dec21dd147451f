"""The look of Same-Step: commands, interval events and the pass, run early and taken back.

Isaac Lab runs all three after its reset. To show what an ended row would have observed, they are
tried out just before it.
"""

import functools
import sys
from collections.abc import Callable, Collection, Iterator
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
from gymvec_compat.simulators.isaaclab.caches import Caches
from gymvec_compat.simulators.isaaclab.engines import Engine
from gymvec_compat.simulators.isaaclab.scene import (
    SimulationWrite,
    asset_writes,
    lasting_writes,
    whole_task_scope,
)
from gymvec_compat.simulators.stock_code import OUT_OF_REACH, unrepeatable_commands
from gymvec_compat.state.discovery import State
from gymvec_compat.state.hooks import Hooks, do_nothing
from gymvec_compat.state.journal import DeclaredJournal, WatchingJournal
from gymvec_compat.state.observer import Observer
from gymvec_compat.state.rng import torch_generators

T = TypeVar("T")
#: What a look does about interval events. One that only pushes running rows cannot move an ended
#: row. It still draws random numbers, which shifts that row's noise.
EventTrial = Literal["apply and undo", "draw only", None]

_EFFECTS = {
    "commands": "the commands in a final observation can be one update behind",
    "interval_events": "a final observation misses an interval event that is due on its very step",
}


class LookAhead:
    def __init__(
        self,
        env: Any,
        commands: Commands | None,
        caches: Caches,
        observer: Observer,
        allowed: Approximations,
    ) -> None:
        self._env, self._commands, self._caches = env, commands, caches
        self._observer, self._allowed = observer, allowed
        self._engine, self._whole_task = Engine(env), whole_task_scope(env)
        self._device = observer.device
        self._held_writes = Hooks((*method, do_nothing) for method in asset_writes(env))
        #: Whether a command update has been seen to write to the simulation.
        self._commands_write = False
        self._has_rehearsed = False
        #: By approximation, what a trial did that cannot be taken back.
        self._lasting: dict[str, str] = {}
        self._already_run: Collection[str] = ()
        self._no_rows = torch.zeros(env.num_envs, dtype=torch.bool, device=self._device)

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

    def look(
        self,
        ended: Rows,
        observe: Callable[[], Tree],
        keep: Callable[[Tree], T],
        already_run: Collection[str],
    ) -> T:
        """What the ``ended`` rows would observe if the step went on without a reset.

        Args:
            keep: Copies what is wanted from the observation and the task, before all is taken back.
            already_run: The updates that a task's own ``step`` has made before its reset.
        """
        self._already_run = already_run
        self._require_repeatable(observe)
        may_resample, events = self._what_is_due(ended)
        # Sensors and assets cache what is read. Afterwards those caches count as unread again.
        with self._caches.refreshing_sensors_only_for(ended.mask):
            final = self._try_with_retry(ended.mask, lambda: keep(observe()), may_resample, events)
        self._require_repeatable(observe)  # The look may have been the first to run some code.
        return final

    def _require_repeatable(self, observe: Callable[[], Tree]) -> None:
        """Refuse a pass that cannot be taken back. Only code that is new is tested for that."""

        def observe_without_sensing() -> Tree:
            with self._caches.refreshing_sensors_only_for(self._no_rows):
                return observe()  # Only the look itself may refresh a sensor.

        self._observer.check(observe_without_sensing)
        self._observer.require_repeatable()

    def _what_is_due(self, ended: Rows) -> tuple[bool, EventTrial]:
        """Whether a command may be drawn anew in this step, and what to do about its events.

        The timers and the ended rows come to the host together, so a GPU is waited for once. A
        timer that is nearly due counts: a trial is exact either way.
        """
        if not (timers := self._event_timers()):
            return True, None  # No events. The full command update then tests its own timers.
        soon = 1.01 * self._env.step_dt + 2e-6  # past any rounding of Isaac Lab's own test
        commands = [] if self._commands is None else self._commands.timers()
        cfgs, events = [], []
        for cfg, timer in zip(interval_events(self._env).values(), timers, strict=True):
            if not cfg.is_global_time:
                cfgs.append(cfg)
                events.append(timer)
            elif timer < soon:  # Isaac Lab keeps this one on the host.
                return True, "apply and undo"
        on_host = torch.stack([ended.mask, *commands, *events]).numpy(force=True)
        has_ended, is_due = on_host[0], on_host[1:] < soon
        if not is_due.any():
            return False, None
        may_resample = bool(is_due[: len(commands)].any())
        trial: EventTrial = None
        for cfg, due in zip(cfgs, is_due[len(commands) :], strict=True):
            if due.any():
                if has_ended[due].any() or not stock_terms.is_stock_push(cfg.func):
                    return may_resample, "apply and undo"
                trial = "draw only"
        return may_resample, trial

    def _try_with_retry(
        self,
        rows: torch.Tensor,
        observe_and_copy: Callable[[], T],
        may_resample: bool,
        events: EventTrial,
    ) -> T:
        """If a command writes to the scene, try again with the scene saved, which is slow."""
        self._lasting = {}
        try:
            result = self._update_and_observe(rows, observe_and_copy, may_resample, events)
        except SimulationWrite:
            self._commands_write = True
            result = self._update_and_observe(rows, observe_and_copy, may_resample, events)
        for name, deed in self._lasting.items():
            self._report(name, deed)
        return result

    def _update_and_observe(
        self,
        rows: torch.Tensor,
        observe_and_copy: Callable[[], T],
        may_resample: bool,
        events: EventTrial,
    ) -> T:
        commands = None if "commands" in self._already_run else self._commands
        if self._commands_write and "commands" in self._allowed:
            commands = None
            self._allowed.use(
                "commands", "A command term writes to the simulation.", _EFFECTS["commands"]
            )
        # Commands, events and the pass run in that order. All is undone in reverse.
        with ExitStack() as undo:
            if events == "apply and undo":
                undo.enter_context(self._engine.put_back_afterwards(rows, self._whole_task))
            elif commands is not None and self._commands_write:
                undo.enter_context(self._engine.put_back_afterwards(rows, commands.scope))
            if commands is not None:
                self._try_commands(undo, commands, may_resample)
            if events == "apply and undo":
                self._try_events(undo)
            elif events == "draw only":
                self._draw_for_events(undo)
            return self._observer.run_and_undo(observe_and_copy)

    def _try_commands(self, undo: ExitStack, commands: Commands, may_resample: bool) -> None:
        if (written := commands.written()) is not None:
            update = functools.partial(commands.update_for_look, may_resample)
            undo.enter_context(
                self._observer.run_and_undo_on_exit(DeclaredJournal(written), update)
            )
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
            undo.enter_context(self._observer.run_and_undo_on_exit(journal, commands.update))
        if journal.irreversible:
            self._lasting["commands"] = f"A command term {journal.irreversible}"

    def _try_events(self, undo: ExitStack) -> None:
        own = [*_own_events(self._env)]
        subject = f"One of the events {own or [*interval_events(self._env)]}"
        journal = WatchingJournal(self._whole_task, sees_operators=True, saves_all=True)
        with self._noting_lasting("interval_events", subject), ExitStack() as listening:
            if own:
                listening.enter_context(self._noting_stage_edits(subject))
            undo.enter_context(self._observer.run_and_undo_on_exit(journal, self._apply_events))
        if journal.irreversible:
            self._lasting["interval_events"] = f"{subject} {journal.irreversible}"

    def _draw_for_events(self, undo: ExitStack) -> None:
        """Make a push's random draws without its writes, so that the look's noise matches."""
        written = State(tensors=self._event_timers(), generators=[*torch_generators(self._device)])
        with self._held_writes:
            undo.enter_context(
                self._observer.run_and_undo_on_exit(DeclaredJournal(written), self._apply_events)
            )

    def _apply_events(self) -> None:
        self._env.event_manager.apply(mode="interval", dt=self._env.step_dt)

    def _event_timers(self) -> list[torch.Tensor]:
        env = self._env
        is_left_out = self._skips_events or "interval_events" in self._already_run
        has_events = not is_left_out and interval_events(env)
        return list(env.event_manager._interval_term_time_left) if has_events else []

    def rehearse_once(self, observe: Callable[[], Tree]) -> None:
        """Once, after the first step, try all updates as if due. A refusal then comes early."""
        if self._has_rehearsed:
            return
        self._already_run = ()
        env, commands = self._env, self._commands
        timers = [] if self._skips_events else [*_own_events(env).values()]
        events: EventTrial = "apply and undo" if timers else None
        if commands is not None and commands.written() is None:
            timers += commands.timers()

        def run_out() -> None:
            for timer in timers:
                timer.zero_()

        def trial() -> Tree:
            with self._observer.run_and_undo_on_exit(
                DeclaredJournal(State(tensors=timers)), run_out
            ):
                return self._try_with_retry(
                    self._no_rows, lambda: copy_tree(observe()), True, events
                )

        try:
            with self._caches.refreshing_sensors_only_for(self._no_rows):
                repeats = not timers or agree(trial(), trial())
        except UnsupportedError:
            raise
        except Exception:  # A term need not work out of turn. Its real call will tell.
            repeats = True
        if not repeats and events is None:  # No approximation would spare it the first trial.
            raise unrepeatable_commands(env.command_manager)
        if not repeats:
            deed = f"One of the events {[*_own_events(env)]} {OUT_OF_REACH}"
            self._report("interval_events", deed)
        self._has_rehearsed = True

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
