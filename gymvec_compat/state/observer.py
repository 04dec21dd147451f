"""Observing twice, where observing has state or draws random numbers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from gymvec_compat.arrays.compare import difference
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.trees import Tree, copy_tree
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.discovery import Scope, State
from gymvec_compat.state.journal import DeclaredJournal, Journal, WatchingJournal
from gymvec_compat.state.rng import GeneratorStates, process_generators, seeded_once
from gymvec_compat.state.row_axes import RowAxes
from gymvec_compat.state.saved_rows import RowSaver

T = TypeVar("T")

NEXT_STEP_OBSERVES_ONCE = "autoreset_mode='NextStep' without masked resets observes only once."
_NO_JOURNAL = DeclaredJournal(State())


@dataclass(slots=True)
class Pass:
    """One of the env's own observation passes."""

    call: Callable[[], Any]
    journal: Journal
    draws: GeneratorStates | None
    is_read_only: bool


class Observer:
    """Gives a look ahead that leaves no trace, and a redo of the last passes for a masked reset.

    Args:
        scope: What a pass can change.
        subject: Names the code that observes, to begin a message.
        remedy: What to tell the user if a pass cannot be taken back.
        written_by_pass: Gives all that the next pass writes to, where that is known beforehand.
            For stock terms that is ``obs_buf``, history and delay buffers, and torch's generators.
        resets_after_pass: The simulator's own step observes first and resets afterwards.
    """

    def __init__(
        self,
        scope: Scope,
        num_envs: int,
        device: torch.device,
        subject: str,
        remedy: str,
        written_by_pass: Callable[[], State | None] = lambda: None,
        resets_after_pass: bool = False,
    ) -> None:
        self.scope, self.device, self._subject, self._remedy = scope, device, subject, remedy
        self._written_by_pass, self._resets_after_pass = written_by_pass, resets_after_pass
        self.save_rows = RowSaver(scope, RowAxes(num_envs))
        self._call_sites: set[tuple[Any, int]] = set()
        self._has_run_new_code = True
        self.needs_operators = False
        self._ruled_out: str | None = None
        self._draws_to_repeat: list[GeneratorStates] = []
        self._draws_after_redo: GeneratorStates | None = None
        #: Whether a masked reset may follow a pass, which then has to be taken back.
        self.keeps_passes = True
        #: The passes since :meth:`forget`.
        self.passes: list[Pass] = []
        #: Whether a pass or a look is running. A pass inside it is part of it.
        self.is_observing = False

    @property
    def why_unrepeatable(self) -> str | None:
        """Why observing cannot be repeated, as the rest of a sentence about the pass."""
        reasons = (self._ruled_out, *(each.journal.irreversible for each in self.passes))
        return next(filter(None, reasons), None)

    def refusal(self, remedy: str | None = None) -> str | None:
        reason = self.why_unrepeatable
        return reason and f"{self._subject} {reason}. {remedy or self._remedy}"

    def require_repeatable(self, remedy: str | None = None) -> None:
        if refusal := self.refusal(remedy):
            raise UnsupportedError(refusal)

    def forget(self) -> None:
        """The passes so far are final."""
        self.passes = []
        self.is_observing = False

    def observe(
        self, call: Callable[[], T], notes_reads: bool = False, is_read_only: bool = False
    ) -> T:
        """Run one of the env's own passes, ready to be taken back.

        Args:
            notes_reads: Have its journal list the tensors that it reads.
            is_read_only: A masked reset has nothing of it to take back.
        """
        if self.is_observing:
            return call()
        if notes_reads:
            journal: Journal = WatchingJournal(self.scope, self.needs_operators, notes_reads=True)
        else:
            journal = self._journal() if self.keeps_passes and not is_read_only else _NO_JOURNAL
        draws = None
        if self._draws_to_repeat:
            draws = self._draws_to_repeat.pop(0)
            self._draws_after_redo = self._draws_after_redo or GeneratorStates(draws.generators)
            draws.restore()
        elif self.keeps_passes and not self._resets_after_pass:
            draws = GeneratorStates(journal.generators(self.device))
        result = self._run(journal, call)
        self._note_call_sites(journal)
        self.passes.append(Pass(call, journal, draws, is_read_only))
        return result

    def run_and_undo(self, call: Callable[[], T], journal: Journal | None = None) -> T:
        """Run ``call``, which must return copies, and take back all that it wrote and drew.

        Args:
            journal: Needed if ``call`` can change more than a pass can.
        """
        journal = journal or self._journal()
        draws = GeneratorStates(journal.generators(self.device))
        try:
            result = self._run(journal, call)
        finally:
            journal.undo()
            draws.restore()
            self._ruled_out = self._ruled_out or journal.irreversible
        self._note_call_sites(journal)
        return result

    def watching(self, scope: Scope | None) -> WatchingJournal:
        """A journal for a look that can change anything in ``scope``, by default a pass's."""
        return WatchingJournal(scope or self.scope, self.needs_operators)

    @contextmanager
    def run_and_undo_on_exit(self, journal: Journal, update: Callable[[], Any]) -> Iterator[None]:
        """Run ``update`` now, and take back what it wrote and drew when the context ends."""
        draws = GeneratorStates(journal.generators(self.device))
        try:
            self._run(journal, update)
            yield
        finally:
            journal.undo()
            draws.restore()

    def probe(self, observe: Callable[[], Tree], scope: Scope | None = None) -> Tree:
        """A look that sees every operator, and so learns whether later ones have to."""
        journal = WatchingJournal(scope or self.scope, sees_operators=True)
        return self.run_and_undo(lambda: copy_tree(observe()), journal)

    @property
    def is_check_due(self) -> bool:
        """It is at first, and whenever observing has run code that is new."""
        return self._has_run_new_code and self._ruled_out is None

    def check(self, observe: Callable[[], Tree], scope: Scope | None = None) -> None:
        if self.is_check_due:
            self.verify(observe, scope)
            self._has_run_new_code = False

    def verify(self, observe: Callable[[], Tree], scope: Scope | None = None) -> Tree:
        """See that two looks from one state agree, and give the observation."""
        first = self.probe(observe, scope)
        if self._ruled_out is None and (where := difference(first, self.probe(observe, scope))):
            self._ruled_out = (
                f"gives another result when it is repeated from the same state ({where}), so it "
                "keeps state out of reach: in a closure, a global or the engine. Keep that state "
                "in an attribute of the env"
            )
        return first

    def redo(
        self,
        rows: Rows,
        seed: int | None,
        reset: Callable[[], Any],
        observe: Callable[[], T],
        restores_others: bool = True,
    ) -> T:
        """Take back the last passes, to ``reset`` ``rows`` and ``observe`` as for the first time.

        ``seed`` governs the reset alone. The passes draw what they drew before.

        Args:
            restores_others: Put the other rows' state back afterwards. That is needed where code
                after a pass changes what it read, or the simulator's reset does the observing.
        """
        assert self.keeps_passes
        if rows.is_partial:
            self.require_repeatable()
        passes, self.passes = [] if self.why_unrepeatable else self.passes, []
        journals = [each.journal for each in passes if not each.is_read_only]
        draws = [each.draws for each in passes if each.draws is not None]
        shared = process_generators(self.device)
        own = [each for drawn in draws for each in drawn.moved(but=shared)]
        others = ending = None
        if (restores_others or own) and (running := rows.others()):
            others = self.save_rows(running, None if self._resets_after_pass else journals)
        if self._resets_after_pass and journals:
            # Such a reset may read how its rows ended, so only what all rows share goes back.
            ending = self.save_rows(rows, journals)
        for journal in reversed(journals):
            journal.undo()
        if ending is not None:
            ending.put_back(assumes_rows_first=True)

        self._draws_to_repeat, self._draws_after_redo = draws, None
        with seeded_once(seed, self.device, lambda: self.scope.find().generators):
            try:
                with nullcontext() if others is None else others.learning_axes(rows):
                    before_reset = GeneratorStates(own)
                    reset()
                    # The task may have seeded a generator of its own for the new episode.
                    if reseeded := before_reset.moved():
                        self._draws_to_repeat = [each.without(reseeded) for each in draws]
                    result = observe()
            finally:
                self._draws_to_repeat = []
                if self._draws_after_redo is not None:
                    self._draws_after_redo.restore()
        if others is not None:
            others.put_back()
            if not self._resets_after_pass:
                others.put_back_if_surely_changed()
        return result

    def _journal(self) -> Journal:
        """It copies what the pass is known to write, or else watches the pass for writes."""
        written = self._written_by_pass()
        return self.watching(None) if written is None else DeclaredJournal(written)

    def _note_call_sites(self, journal: Journal) -> None:
        if not journal.call_sites <= self._call_sites:
            self._call_sites |= journal.call_sites
            self._has_run_new_code = True

    def _run(self, journal: Journal, call: Callable[[], T]) -> T:
        was_observing, self.is_observing = self.is_observing, True
        try:
            return journal.run(call, self.device)
        finally:
            self.is_observing = was_observing
            self.needs_operators |= journal.needs_operators
