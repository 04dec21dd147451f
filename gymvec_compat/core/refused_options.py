"""Telling a reset whose options the task turned down from one that failed part of the way."""

import copy
from types import SimpleNamespace
from typing import Any

from gymnasium.vector import VectorEnv

from gymvec_compat.core.autoreset import WaitingRows
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.state.discovery import Scope
from gymvec_compat.state.isolation import RowIsolation
from gymvec_compat.state.journal import Gap
from gymvec_compat.state.observer import Observer
from gymvec_compat.state.saved_rows import DeferredResets

_BOOKKEEPING = (DeferredResets, Observer, RowIsolation, WaitingRows)


class OptionsWatch:
    """Enter it around a reset that has options."""

    #: Whether the reset raised as for a bad argument, and all is as it was before.
    changed_nothing = False

    def __init__(self, simulator: Simulator, is_masked: bool) -> None:
        helpers = _helpers(simulator)
        observers = [each for each in helpers if isinstance(each, Observer)]
        self._scope: Scope | None = None
        # A vector env's state may be in other processes. A masked reset begins by undoing a pass.
        if not (isinstance(simulator.native, VectorEnv) or (observers and is_masked)):
            own = [each for each in vars(simulator).values() if not isinstance(each, _BOOKKEEPING)]
            self._scope = observers[0].scope if observers else Scope([SimpleNamespace(own=own)])
        self._saved = [(each, _attributes(each)) for each in (simulator, *helpers)]

    def __enter__(self) -> None:
        self._gap = None if self._scope is None else Gap(self._scope)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if self._gap is None or self._gap.close() or self._gap.changed_attributes():
            return
        if isinstance(error, ValueError | TypeError | LookupError):
            self.changed_nothing = True
            for owner, attributes in self._saved:
                vars(owner).update(attributes)


def _helpers(owner: Any) -> list[Any]:
    found = [each for each in vars(owner).values() if isinstance(each, _BOOKKEEPING)]
    return found + [inner for each in found for inner in _helpers(each)]


def _attributes(owner: Any) -> dict[str, Any]:
    is_ours = isinstance(owner, _BOOKKEEPING)
    return {
        name: copy.copy(value) if is_ours and type(value) is list else value
        for name, value in vars(owner).items()
    }
