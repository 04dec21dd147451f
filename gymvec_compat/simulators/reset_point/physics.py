"""Noticing a reset of some rows that advances the physics of all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gymvec_compat.arrays.rows import Rows, take_tensor_rows
from gymvec_compat.simulators.reset_point.methods import Method
from gymvec_compat.state.containers import look_up
from gymvec_compat.state.discovery import Scope
from gymvec_compat.state.hooks import Hooks, do_nothing
from gymvec_compat.state.tensors import address_of
from gymvec_compat.state.torch_modes import PythonCalls


class PhysicsWatch:
    """By the engine's own method where the profile names it, and by what the pass reads."""

    def __init__(self, step: Method | None, scope: Scope) -> None:
        self.step, self._scope = step, scope
        self.has_stepped = False
        self._observed_places: list[tuple[Any, Any]] = []

    def noting_calls(self) -> Hooks:
        def note(*args: Any, **kwargs: Any) -> Any:
            assert self.step is not None
            self.has_stepped = True
            return self.step.function(*args, **kwargs)

        return Hooks(self.step.hooks(note) if self.step else ())

    def noting_inputs(self, observe: Callable[[], Any]) -> Any:
        """Run ``observe``, and learn which of the task's tensors it reads."""
        held, used = [*self._scope.find().bindings()], list[torch.Tensor]()
        with PythonCalls(do_nothing, before_use=used.append):
            obs = observe()
        read = set(map(address_of, used))
        floats = (each for each in held if torch.is_tensor(each[2]) and each[2].is_floating_point())
        self._observed_places = [(c, key) for c, key, each in floats if address_of(each) in read]
        return obs

    @contextmanager
    def resetting(self, rows: Rows) -> Iterator[None]:
        """Within this, reset ``rows``. The first partial reset shows whether all others move."""
        if not self._observed_places or (others := rows.others()) is None:
            yield
            return
        places, self._observed_places = self._observed_places, []
        before = [_rows_at(place, others) for place in places]
        yield
        for place, old in zip(places, before, strict=True):
            new = _rows_at(place, others)
            if old is not None and new is not None and old.shape == new.shape:
                # An engine may round all rows anew as it places one.
                stayed = torch.isclose(old, new, atol=1e-5, equal_nan=True).all(dim=1)
                self.has_stepped |= not stayed.any()


def _rows_at(place: tuple[Any, Any], rows: Rows) -> torch.Tensor | None:
    tensor = look_up(*place)
    if not isinstance(tensor, torch.Tensor) or tensor.shape[:1] != rows.mask.shape:
        return None
    # With a second axis as long, the rows might lie along that one.
    is_plain = len(rows.mask) not in tensor.shape[1:]
    return take_tensor_rows(tensor, rows.ids).reshape(len(rows.ids), -1) if is_plain else None
