"""Observing a second time without a trace, where observing has state or draws random numbers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from gymvec_compat.core.trees import Tree, copy_tree, tree_leaves
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.instrument.generators import (
    GeneratorStates,
    SomeGeneratorStates,
    seeded_once,
)
from gymvec_compat.simulators.instrument.snapshot import Snapshots, Undoable
from gymvec_compat.simulators.instrument.state import same_items
from gymvec_compat.simulators.instrument.tensors import versions_of

T = TypeVar("T")

_HIDDEN_STATE = (
    "gives another result when it is repeated from the same state, so it keeps state out of "
    "reach (in a closure, a global, a __slots__ class or the engine; an attribute would do)"
)


class ObservationReplay:
    """Remembers how things stood before the last observation pass, so that it can be redone.

    A reset between two steps needs a new observation. A plain second pass would push a second
    frame into every other row's history, and draw other noise for them.

    Args:
        take: A quicker way than ``snapshots`` to cover all that a pass can change.
    """

    def __init__(
        self,
        snapshots: Snapshots,
        device: torch.device,
        remedy: str,
        take: Callable[[], Undoable] | None = None,
    ) -> None:
        self._snapshots, self._device, self._remedy = snapshots, device, remedy
        self._take = take or snapshots.take
        self._before: Undoable | None = None
        self._draws: SomeGeneratorStates | None = None
        self._is_open = False
        self._is_redoing = False
        self._resume_from: GeneratorStates | None = None
        self._flaw: str | None = None
        self._is_verified = False

    @property
    def flaw(self) -> str | None:
        """Why a pass cannot be redone, as a predicate of "Observing this task"."""
        return self._flaw or (self._before.irreversible if self._before else None)

    @property
    def obstacle(self) -> str | None:
        """The :attr:`flaw` as a sentence, with the remedy; ``None`` if there is none."""
        flaw = self.flaw
        return f"Observing this task {flaw}. {self._remedy}" if flaw else None

    def rule_out(self, flaw: str) -> None:
        """Record a :attr:`flaw` that was found by other means."""
        self._flaw = flaw

    def require(self) -> None:
        if obstacle := self.obstacle:
            raise UnsupportedError(obstacle)

    def begin_pass(self) -> None:
        """Call just before the task observes."""
        self._before, self._is_open = self._take(), True
        if self._is_redoing and self._draws is not None:
            own = self._before.generators
            self._resume_from = self._resume_from or GeneratorStates(self._device, own)
            self._draws.restore()
        else:
            self._draws = self._before.generator_states(self._device)

    def end_pass(self) -> None:
        """Call before control returns to the user, whose own changes must survive a redo."""
        if self._is_open and self._before is not None:
            self._before.seal()
        self._is_open = False

    def forget(self) -> None:
        self._before, self._draws, self._is_open = None, None, False

    def rewind(self, draws: bool = True) -> None:
        """Take back the last pass, and unless told otherwise its random draws."""
        self.end_pass()
        self.require()
        if self._before is not None and self._draws is not None:
            self._before.undo()
            if draws:
                self._draws.restore()
        self._before = None

    @contextmanager
    def redo(self, seed: int | None, rewind: bool = True) -> Iterator[None]:
        """Within this, reset some rows and observe: other rows see what they saw before.

        ``seed`` governs the reset alone. The pass draws what the last one drew.
        """
        if rewind:
            self.rewind(draws=False)
        with seeded_once(seed, self._device, lambda: self._snapshots.scope.find_all().generators):
            self._is_redoing = rewind
            try:
                yield
            finally:
                self.end_pass()
                if self._resume_from is not None:
                    self._resume_from.restore()
                self._is_redoing, self._resume_from = False, None

    def peek(self, look: Callable[[], T], snapshots: Snapshots | None = None) -> T:
        """Run ``look``, which must return copies, and take back all that it did."""
        before = self._take() if snapshots is None else snapshots.take()
        draws = before.generator_states(self._device)
        try:
            return look()
        finally:
            before.seal()
            before.undo()
            draws.restore()
            self._flaw = self._flaw or before.irreversible

    def verify(self, observe: Callable[[], Tree]) -> Tree:
        """Check that a snapshot holds all of observing's state, and return an observation."""
        first = self.peek(lambda: copy_tree(observe()))
        if self._flaw is None and not self.peek(lambda: agree(first, observe())):
            self._flaw = _HIDDEN_STATE
        return first

    def verify_once(self, observe: Callable[[], Tree]) -> None:
        """Call before the first redo or capture: states before any reset may hide a flaw."""
        if not self._is_verified:
            self.verify(observe)
            self._is_verified = True
        self.require()


class PassOutput:
    """What an observation pass returned, to tell whether ``step`` returns just that."""

    def __init__(self, obs: Tree) -> None:
        self._leaves = list(tree_leaves(obs))
        self._versions = versions_of(self._leaves)

    def is_returned_in(self, obs: Tree) -> bool:
        returned = list(tree_leaves(obs))
        is_same = same_items(returned, self._leaves) or agree(returned, self._leaves)
        return is_same and versions_of(self._leaves) == self._versions


def agree(first: Tree, second: Tree) -> bool:
    """Equal, but for the rounding by which two runs of a GPU kernel can differ."""
    ones, others = list(tree_leaves(first)), list(tree_leaves(second))
    return len(ones) == len(others) and all(map(_leaves_agree, ones, others))


def _leaves_agree(one: torch.Tensor, other: torch.Tensor) -> bool:
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    if not one.is_floating_point():
        return torch.equal(one, other)
    tolerance = 1e-5 if one.is_cuda else 0.0
    return torch.allclose(one, other, rtol=tolerance, atol=tolerance, equal_nan=True)
