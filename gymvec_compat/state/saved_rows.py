"""Some rows of a task's per-row arrays, kept to be put back."""

import dataclasses
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np
import torch

from gymvec_compat.arrays.compare import agree
from gymvec_compat.arrays.rows import Rows, put_tensor_rows, take_tensor_rows
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.containers import look_up
from gymvec_compat.state.discovery import Binding, EngineMemory, Scope, State
from gymvec_compat.state.journal import Journal
from gymvec_compat.state.row_axes import UNKNOWN, ResetWatch, RowAxes, kind_of
from gymvec_compat.state.tensors import address_of, is_external, is_writable
from gymvec_compat.state.warp_arrays import is_warp_array, torch_view

T = TypeVar("T")


@dataclasses.dataclass(slots=True)
class _Saved:
    container: Any
    key: Any
    #: What the task holds there, and that as a tensor.
    held: Any
    array: torch.Tensor
    rows: Rows
    #: Where the rows are. While that is ``UNKNOWN``, ``values`` is the whole array.
    axis: int
    values: Any


class RowSaver:
    """Saves rows of the per-row arrays in ``scope``.

    Args:
        axes: One for all savers of a task, so that each knows what is declared or learnt.
        is_wrapped: A wrapper outside the scope may keep the tensors that a step makes, so those are
            replaced and not written to.
    """

    def __init__(self, scope: Scope, axes: RowAxes, is_wrapped: bool = False) -> None:
        self.scope, self.axes, self.is_wrapped = scope, axes, is_wrapped
        self.num_envs = axes.num_envs
        for key, array in self._of_unknown_axis():
            axes.is_constant(key, array)  # Notes how often it has been written to so far.

    def __call__(
        self, rows: Rows, written_in: list[Journal] | None = None, state: State | None = None
    ) -> "SavedRows":
        """Save ``rows`` of all arrays in the scope, or in a ``state`` without engine memory.

        Given ``written_in``, just the arrays that were written or made since those began.
        """
        found = state or self.scope.find()
        bindings = found.bindings(also=filter(is_warp_array, found.engine_objects))
        if written_in is not None:
            bindings = _written(bindings, written_in)
        saved, taken = [], dict[int, torch.Tensor]()  # Some tensors are held in several places.
        for container, key, held in bindings:
            if self.num_envs not in held.shape:
                continue
            # Isaac Lab keeps each reward term's sum as a column of one matrix.
            if id(getattr(held, "_base", None)) in taken and _is_column(held):
                continue
            array = self._as_tensor(key, held)
            if array is None or (axis := self.axes.of(key, array)) is None:
                continue
            if axis == UNKNOWN and self.axes.is_constant(key, array):
                continue
            if axis == 0:
                if (values := taken.get(id(array))) is None:
                    values = taken[id(array)] = take_tensor_rows(array, rows.ids)
            else:
                values = array.detach().clone() if axis == UNKNOWN else _take(array, axis, rows)
            saved.append(_Saved(container, key, held, array, rows, axis, values))
        return SavedRows(self, saved, rows, may_be_engines=state is None)

    def learning_axes(self, rows: Rows, given: Iterable[Any] = ()) -> AbstractContextManager[None]:
        """Within this, reset ``rows``. That shows where an array has its rows."""
        unknown = self._of_unknown_axis()
        return ResetWatch(self.axes, rows, given, unknown) if unknown else nullcontext()

    def _of_unknown_axis(self) -> list[tuple[Any, torch.Tensor]]:
        """Each such array of the scope, after its key."""
        bindings = (each for each in self.scope.find().bindings() if self.num_envs in each[2].shape)
        arrays = ((key, self._as_tensor(key, held)) for _, key, held in bindings)
        return [(k, a) for k, a in arrays if a is not None and self.axes.of(k, a) == UNKNOWN]

    def _as_tensor(self, key: Any, held: Any) -> torch.Tensor | None:
        """``held`` as a tensor, if it can hold state for each row."""
        if type(held) is not torch.Tensor:
            if not isinstance(held, torch.Tensor):
                has_rows = held.shape[0] == self.num_envs or key in self.axes.declared
                return _view_of(held) if has_rows else None
            if isinstance(held, torch.nn.Parameter):
                return None
        return held if is_writable(held) else None


def _is_column(tensor: torch.Tensor) -> bool:
    return tensor.ndim == 1 and not tensor.is_contiguous()


def _view_of(array: Any) -> torch.Tensor | None:
    """Of a NumPy or a Warp array, if torch can write to it."""
    if is_warp_array(array):
        view = torch_view(array)
        return view if view is not None and is_writable(view) else None
    if not isinstance(array, np.ndarray):
        return None
    is_plain = array.dtype.kind in "biuf" and array.dtype.isnative and min(array.strides) >= 0
    return torch.from_numpy(array) if is_plain and array.flags.writeable else None


def _take(tensor: torch.Tensor, axis: int, rows: Rows) -> torch.Tensor:
    return take_tensor_rows(tensor.movedim(axis, 0) if axis else tensor, rows.ids)


def _written(bindings: Iterator[Binding], journals: list[Journal]) -> Iterator[Binding]:
    if not journals:
        return iter(())
    writes = set().union(*(each.writes for each in journals))
    known = set(map(id, journals[0].state.tensors))
    return (each for each in bindings if id(each[2]) not in known or address_of(each[2]) in writes)


class SavedRows:
    """Episode sums, counters and flags as they were, so that a late reset logs the right ones."""

    def __init__(
        self, saver: RowSaver, saved: list[_Saved], rows: Rows, may_be_engines: bool = True
    ) -> None:
        self.rows, self._saver, self._saved = rows, saver, saved
        self._may_be_engines = may_be_engines

    def narrowed_to(self, rows: Rows) -> "SavedRows":
        """The same for ``rows``, which must be among the saved ones."""
        if rows.ids.shape == self.rows.ids.shape:
            return self
        places = torch.searchsorted(self.rows.ids, rows.ids)

        def narrowed(each: _Saved) -> _Saved:
            values = each.values
            if each.axis != UNKNOWN:
                values = take_tensor_rows(values, places)
            return dataclasses.replace(each, rows=rows, values=values)

        return SavedRows(self._saver, list(map(narrowed, self._saved)), rows)

    def put_back(self, assumes_rows_first: bool = False) -> None:
        """Write the rows into whatever holds them now.

        None is skipped as unchanged, since torch counts no write through NumPy, Warp or ``data``.
        An array whose rows could lie along several axes is left out, unless told otherwise.
        """
        engine = EngineMemory(self._saver.scope) if self._may_be_engines else ()
        axes, done = self._saver.axes, dict[int, torch.Tensor]()
        for each in self._saved:
            if each.axis == UNKNOWN:
                assumed = 0 if assumes_rows_first and self._may_have_rows_first(each) else None
                self._settle(each, axes.learnt.get(kind_of(each.key, each.array), assumed))
            live = None if each.axis == UNKNOWN else self._target(each, engine)
            if live is not None and id(live) not in done:
                done[id(live)] = live
                self._put(each, live)

    def put_back_if_surely_changed(self) -> None:
        """Of what :meth:`put_back` left out, the arrays that differ whichever axis has the rows.

        A reset cannot show the axis of a NumPy array, for one. Its rows are taken to be first.
        """
        engine, count = EngineMemory(self._saver.scope), self._saver.num_envs
        for each in self._saved:
            is_left_out = each.axis == UNKNOWN and self._may_have_rows_first(each)
            if not is_left_out or (live := self._target(each, engine)) is None:
                continue
            axes = (axis for axis, length in enumerate(live.shape) if length == count)
            pairs = ([_take(t, axis, each.rows) for t in (live, each.values)] for axis in axes)
            if not any(torch.equal(*pair) for pair in pairs):
                self._settle(each, 0)
                self._put(each, live)

    def learning_axes(self, reset: Rows) -> AbstractContextManager[None]:
        """As :meth:`RowSaver.learning_axes`, if :meth:`put_back` has need of it."""
        is_needed = any(each.axis == UNKNOWN for each in self._saved)
        return self._saver.learning_axes(reset) if is_needed else nullcontext()

    def put_back_for(self, reset: Callable[[], T], rows: Rows, *more: "SavedRows") -> T:
        """Run the reset of ``rows``, and put back what ``put_back`` left out, also of ``more``.

        Each such array is put back as the reset first indexes it by its rows. One that the reset
        only reads, or leaves alone, is taken to have them along its first axis, or else none.
        """
        engine, axes = EngineMemory(self._saver.scope), self._saver.axes
        unknown = (each for part in (self, *more) for each in part._saved if each.axis == UNKNOWN)
        targets = ((each, self._target(each, engine)) for each in unknown)
        unsettled = [(each, live) for each, live in targets if live is not None]
        if not unsettled:
            return reset()

        read_as_changed: set[int] = set()

        def put(place: int, axis: int | None) -> None:
            """Call before the reset uses that array. Only indexing by rows shows its ``axis``."""
            each, live = unsettled[place]
            if each.axis == UNKNOWN and axis is None and not agree(live, each.values):
                read_as_changed.add(place)
            if place in read_as_changed and axis not in (None, each.axis):
                raise UnsupportedError(
                    f"The task's reset read {each.key!r} before it showed that its rows lie along "
                    f"axis {axis}, and its shape {tuple(live.shape)} does not tell. Pass "
                    f"profile=gymvec_compat.Profile(row_axes={{{each.key!r}: {axis}}})."
                )
            if each.axis == UNKNOWN and (axis is not None or self._may_have_rows_first(each)):
                self._settle(each, axis or 0)
                self._put(each, live)

        for place, (each, _) in enumerate(unsettled):
            if not isinstance(each.held, torch.Tensor):
                put(place, None)  # what a reset does with it cannot be seen
        watch = ResetWatch(axes, rows, (), [(each.key, live) for each, live in unsettled], put)
        with watch:
            result = reset()
        for place, (each, live) in enumerate(unsettled):
            is_left = address_of(live) not in watch.written and each.axis == UNKNOWN
            if is_left and not self._may_have_rows_first(each):
                axes.learnt[kind_of(each.key, live)] = None
            elif is_left and look_up(each.container, each.key) is live:
                put(place, 0)
        return result

    def _may_have_rows_first(self, each: _Saved) -> bool:
        return bool(each.array.shape[0] == self._saver.num_envs)

    def _settle(self, each: _Saved, axis: int | None) -> None:
        if axis is not None:
            each.axis, each.values = axis, _take(each.values, axis, each.rows)

    def _target(self, each: _Saved, engine: Container[Any]) -> torch.Tensor | None:
        """What now stands where ``each`` was saved from, unless that is the engine's."""
        held = look_up(each.container, each.key)
        if held is each.held:
            return None if each.array in engine else each.array
        live = held if isinstance(held, torch.Tensor) else _view_of(held)
        if live is None or live.shape != each.array.shape:
            return None
        if self._saver.is_wrapped and not is_external(live) and isinstance(each.container, dict):
            live = each.container[each.key] = live.clone()
        return live if is_writable(live) and live not in engine else None

    def _put(self, each: _Saved, live: torch.Tensor) -> None:
        target = live.detach() if live.requires_grad else live
        target = target.movedim(each.axis, 0) if each.axis else target
        with torch.inference_mode() if live.is_inference() else nullcontext():
            put_tensor_rows(target, each.rows.ids, each.values)


class DeferredResets:
    """Shows a late reset the episodes as they ended, without what the step did to them after."""

    def __init__(self, save_rows: RowSaver) -> None:
        self.save_rows = save_rows
        self._waiting: list[SavedRows] = []
        self._due: list[SavedRows] = []

    def clear(self) -> None:
        self._waiting, self._due = [], []

    def add(self, rows: Rows) -> None:
        """Call where the env would have reset ``rows``."""
        self._waiting.append(self.save_rows(rows))

    def put_back(self, rows: Rows) -> Rows | None:
        """Put back those of ``rows`` that were waiting, and say which they are."""
        due = self._due = self.drop(rows)
        for saved in due:
            saved.put_back()
        if len(due) < 2:
            return due[0].rows if due else None
        return Rows.where(torch.stack([each.rows.mask for each in due]).any(0))

    def drop(self, rows: Rows) -> list[SavedRows]:
        """``rows`` wait no longer."""
        waiting, self._waiting, dropped = self._waiting, [], []
        for saved in waiting:
            is_all = saved.rows is rows
            if due := rows if is_all else Rows.where(saved.rows.mask & rows.mask):
                dropped.append(saved.narrowed_to(due))
            if not is_all and (left := Rows.where(saved.rows.mask & ~rows.mask)):
                self._waiting.append(saved.narrowed_to(left))
        return dropped

    def reset(self, reset: Callable[[], T], rows: Rows) -> T:
        """Run the task's reset after :meth:`put_back`."""
        due, self._due = self._due, []
        return due[0].put_back_for(reset, rows, *due[1:]) if due else reset()
