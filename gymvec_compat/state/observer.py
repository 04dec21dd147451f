"""Observing twice, where observing has state or draws random numbers."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.trees import Tree, copy_tree, tree_leaves
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.containers import same_items
from gymvec_compat.state.discovery import Scope, State
from gymvec_compat.state.journal import DeclaredJournal, Journal, WatchingJournal
from gymvec_compat.state.rng import GeneratorStates, seeded_once
from gymvec_compat.state.row_axes import kind_of
from gymvec_compat.state.saved_rows import RowSaver
from gymvec_compat.state.tensors import untracked, versions_of

T = TypeVar("T")

NEXT_STEP_OBSERVES_ONCE = "autoreset_mode='NextStep' without masked resets observes only once."
_HIDDEN_STATE = (
    "gives another result when it is repeated from the same state, so it keeps state out of "
    "reach (in a closure, a global or the engine; an attribute would do)"
)
_WAITS = (1, 14, 16, 32, 64, 128, 256, 512, 1024)


class Schedule:
    """Due on the 1st, 2nd, 16th, 32nd, 64th... occasion, and in the end on every 1024th."""

    def __init__(self) -> None:
        self._wait, self._checks = 1, 0

    def is_due(self) -> bool:
        """Counts one occasion. It stays due until :meth:`done`, so an interrupt skips nothing."""
        self._wait -= 1
        return self._wait <= 0

    def done(self) -> None:
        self._wait = _WAITS[min(self._checks, len(_WAITS) - 1)]
        self._checks += 1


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
        remedy: What to tell the user if a pass cannot be taken back.
        declare: Gives all that the next pass writes to, where that is known beforehand.
        resets_after_pass: The simulator's own step observes first and resets afterwards.
    """

    def __init__(
        self,
        scope: Scope,
        num_envs: int,
        device: torch.device,
        remedy: str,
        declare: Callable[[], State | None] = lambda: None,
        resets_after_pass: bool = False,
    ) -> None:
        self.scope, self.device, self.remedy = scope, device, remedy
        self._declare, self._resets_after_pass = declare, resets_after_pass
        self.save_rows = RowSaver(scope, num_envs, device)
        self._checks = Schedule()
        self.needs_operators = False
        self._ruled_out: str | None = None
        self._draws_to_repeat: list[GeneratorStates | None] = []
        self._draws_after_redo: GeneratorStates | None = None
        #: Whether a masked reset may follow a pass, which then has to be taken back.
        self.keeps_passes = True
        #: The passes since :meth:`forget`.
        self.passes: list[Pass] = []
        #: Whether a pass or a look is running. A pass inside it is part of it.
        self.is_observing = False
        self.draws_of_last_look = GeneratorStates(())

    @property
    def why_unrepeatable(self) -> str | None:
        """Why observing cannot be repeated, as a predicate of "Observing this task"."""
        reasons = (self._ruled_out, *(each.journal.irreversible for each in self.passes))
        return next(filter(None, reasons), None)

    def rule_out(self, reason: str) -> None:
        """Record a reason for :attr:`why_unrepeatable` that was found by other means."""
        self._ruled_out = self._ruled_out or reason

    def refusal(self, remedy: str | None = None) -> str | None:
        reason = self.why_unrepeatable
        return reason and f"Observing this task {reason}. {remedy or self.remedy}"

    def require_repeatable(self, remedy: str | None = None) -> None:
        if refusal := self.refusal(remedy):
            raise UnsupportedError(refusal)

    def forget(self, keep: int = 0) -> None:
        """All but the last ``keep`` passes are final."""
        del self.passes[: max(len(self.passes) - keep, 0)]
        self.is_observing = False

    def observe(
        self, call: Callable[[], T], notes_reads: bool = False, is_read_only: bool = False
    ) -> T:
        """Run one of the env's own passes, ready to be taken back."""
        if self.is_observing:
            return call()
        is_watched = (self.keeps_passes and not is_read_only) or notes_reads
        journal = self._journal(notes_reads=notes_reads) if is_watched else DeclaredJournal(State())
        draws = None
        if self._draws_to_repeat and (draws := self._draws_to_repeat.pop(0)):
            self._draws_after_redo = self._draws_after_redo or GeneratorStates(draws.generators)
            draws.restore()
        elif self.keeps_passes and not self._resets_after_pass:
            draws = GeneratorStates(journal.generators(self.device))
        result = self._run(journal, call)
        self.passes.append(Pass(call, journal, draws, is_read_only))
        return result

    def look(
        self,
        call: Callable[[], T],
        scope: Scope | None = None,
        draws: GeneratorStates | None = None,
    ) -> T:
        """Run ``call``, which must return copies, and take back all that it wrote and drew.

        Args:
            scope: What ``call`` can change, if that is more than a pass can.
            draws: The states of the generators to begin with, if not the present ones.
        """
        return self._look(self._journal(scope), call, draws)

    @contextmanager
    def trying(self, journal: Journal, update: Callable[[], Any]) -> Iterator[None]:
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
        return self._look(journal, lambda: copy_tree(observe()), None)

    def check(self, observe: Callable[[], Tree], scope: Scope | None = None) -> bool:
        """Often at first and then rarely, see that two looks agree. Says whether it was due."""
        if self._ruled_out is not None or not self._checks.is_due():
            return False
        self.verify(observe, scope)
        self._checks.done()
        return True

    def verify(self, observe: Callable[[], Tree], scope: Scope | None = None) -> Tree:
        """See now that two looks agree, and give the observation."""
        first = self.probe(observe, scope)
        if self._ruled_out is None and not agree(first, self.probe(observe, scope)):
            self._ruled_out = _HIDDEN_STATE
        return first

    def journal_of(self, observe: Callable[[], Any]) -> Journal:
        """What a look reads and writes."""
        journal = self._journal(notes_reads=True)
        self._look(journal, observe, None)
        return journal

    def learn_axes(self, observe: Callable[[], Tree]) -> None:
        """Where a shape leaves it open, see along which axis a change shows in just one row."""
        axes = self.save_rows.axes

        def changed(parts: list[torch.Tensor]) -> Tree:
            for part in parts:
                untracked(part).copy_(part + 1)
            return observe()

        for key, tensor in self.save_rows.newly_ambiguous():
            # In others, a changed value could be an index that is out of range.
            sizes = tensor.shape if tensor.is_floating_point() else ()
            for axis in (axis for axis, size in enumerate(sizes) if size == axes.num_envs):
                parts = [row := tensor.select(axis, -1)]
                if axes.of(key, tensor) is None:  # It may be a large constant, so copy little.
                    parts = [row[(corner,) * row.ndim] for corner in (0, -1)]
                with_change = self.look(functools.partial(changed, parts))
                shown = rows_that_differ(with_change, self.look(observe))
                if shown.nonzero().tolist() == [[axes.num_envs - 1]]:
                    axes.learnt[kind_of(key, tensor)] = axis
                    break

    def redo(
        self,
        rows: Rows,
        seed: int | None,
        reset_and_observe: Callable[[], T],
        restores_others: bool = True,
    ) -> T:
        """Take back the last passes, to reset ``rows`` and observe as if for the first time.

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
        others = ending = None
        if restores_others and (running := rows.others()):
            others = self.save_rows(running, None if self._resets_after_pass else journals)
        if self._resets_after_pass and journals:
            # Such a reset may read how its rows ended, so only what all rows share goes back.
            ending = self.save_rows(rows, journals)
        for journal in reversed(journals):
            journal.undo()
        if ending is not None:
            ending.put_back(even_untouched=True, assumes_rows_first=True)

        self._draws_to_repeat, self._draws_after_redo = [each.draws for each in passes], None
        with seeded_once(seed, self.device, lambda: self.scope.find().generators):
            try:
                with nullcontext() if others is None else others.learning_axes(rows):
                    result = reset_and_observe()
            finally:
                self._draws_to_repeat = []
                if self._draws_after_redo is not None:
                    self._draws_after_redo.restore()
        if others is not None:
            others.put_back(even_untouched=bool(journals))
        return result

    def _journal(self, scope: Scope | None = None, notes_reads: bool = False) -> Journal:
        if scope is None and not notes_reads and (declared := self._declare()) is not None:
            return DeclaredJournal(declared)
        return WatchingJournal(scope or self.scope, self.needs_operators, notes_reads)

    def _look(self, journal: Journal, call: Callable[[], T], draws: GeneratorStates | None) -> T:
        present = self.draws_of_last_look = GeneratorStates(journal.generators(self.device))
        try:
            if draws is not None:
                draws.restore()
            return self._run(journal, call)
        finally:
            journal.undo()
            present.restore()
            self._ruled_out = self._ruled_out or journal.irreversible

    def _run(self, journal: Journal, call: Callable[[], T]) -> T:
        was_observing, self.is_observing = self.is_observing, True
        try:
            with journal:
                return call()
        finally:
            self.is_observing = was_observing
            self.needs_operators |= journal.needs_operators


class PassOutput:
    """What an observation pass returned, to tell whether ``step`` returns just that."""

    def __init__(self, obs: Tree) -> None:
        self._leaves = [leaf for leaf in tree_leaves(obs) if isinstance(leaf, torch.Tensor)]
        self._versions = versions_of(self._leaves)
        # Inference tensors count no writes, so their contents have to tell.
        self._copies = copy_tree(self._leaves) if -1 in self._versions else None

    def is_returned_in(self, obs: Tree) -> bool:
        returned = list(tree_leaves(obs))
        if self._copies is not None:
            return agree(returned, self._copies)
        is_same = same_items(returned, self._leaves) or agree(returned, self._leaves)
        return is_same and versions_of(self._leaves) == self._versions


def agree(first: Tree, second: Tree) -> bool:
    """Equal, but for the rounding by which two runs of a GPU kernel can differ."""
    ones, others = list(tree_leaves(first)), list(tree_leaves(second))
    return len(ones) == len(others) and all(map(_leaves_agree, ones, others))


def rows_that_differ(first: Tree, second: Tree) -> torch.Tensor:
    """A mask of the rows in which two batches of one layout do not :func:`agree`."""
    pairs = zip(tree_leaves(first), tree_leaves(second), strict=True)
    return ~torch.stack([_close(a, b).reshape(len(a), -1).all(1) for a, b in pairs]).all(0)


def _leaves_agree(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.shape == other.shape and one.dtype == other.dtype and bool(_close(one, other).all())


def _close(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    if not one.is_floating_point():
        return one == other
    tolerance = 1e-5 if one.is_cuda else 0.0
    return torch.isclose(one, other, rtol=tolerance, atol=tolerance, equal_nan=True)
