"""Along which axis a tensor has its rows, where its shape does not say.

With as many frames, joints or reward terms as rows, several axes could be the one. It is the axis
that the profile declares, or else the one by which the task's reset indexes the tensor with the ids
that it was given, or else the first.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.state.tensors import address_of, may_have_changed, version_of
from gymvec_compat.state.torch_modes import Operators, tensors_in, written_by_operator

UNKNOWN = -1


def kind_of(key: Any, tensor: torch.Tensor) -> Any:
    """What stays the same when a task replaces a tensor with a new one."""
    return key if isinstance(key, str) else None, tensor.shape


class RowAxes:
    def __init__(self, num_envs: int) -> None:
        self.num_envs = num_envs
        #: By the name of the attribute, what the profile says.
        self.declared: Mapping[str, int | None] = {}
        #: By kind, what resets have shown. ``None`` is for a tensor that has no rows.
        self.learnt: dict[Any, int | None] = {}
        #: Whether the task's reset gets its rows as no tensor, so that only their values tell.
        self.ids_are_plain = False
        self._first_seen: dict[Any, tuple[torch.Tensor, int]] = {}

    def of(self, key: Any, tensor: torch.Tensor) -> int | None:
        """The axis, ``UNKNOWN``, or ``None`` if the tensor has no rows."""
        if key in self.declared:
            return self.declared[key]
        shape = tensor.shape
        is_first = shape[:1] == (self.num_envs,)
        if self.num_envs not in shape[1:] or (is_first and self.num_envs == 1):
            return 0 if is_first else None
        return self.learnt.get(kind_of(key, tensor), UNKNOWN)

    def is_constant(self, key: Any, tensor: torch.Tensor) -> bool:
        """Such as motion data: its rows are not first, and it has not been written to."""
        first, version = self._first_seen.setdefault(
            kind_of(key, tensor), (tensor, version_of(tensor))
        )
        return (
            len(tensor) != self.num_envs
            and first is tensor
            and not may_have_changed(tensor, version)
        )


class ResetWatch(Operators):  # type: ignore[no-untyped-call,unused-ignore]
    """Within this, the task resets ``rows``, and ``axes`` learns from that.

    Args:
        given: The tensors that name the rows to the reset, unless made from ``rows`` in here.
        tensors: Those of unknown axis, each after its key.
        on_use: Gets a tensor's place in ``tensors``, and its axis if the use shows that, before
            the reset first reads or indexes it.
    """

    def __init__(
        self,
        axes: RowAxes,
        rows: Rows,
        given: Iterable[Any],
        tensors: list[tuple[Any, torch.Tensor]],
        on_use: Callable[[int, int | None], None] = lambda place, axis: None,
    ) -> None:
        super().__init__(self._before_operator, self._after_operator)
        self._axes, self._rows, self._on_use = axes, rows, on_use
        self._unknown = dict(enumerate(tensors))
        # They are kept, so that no other tensor takes their address.
        self._from_ids = {address_of(t): t for t in tensors_in(rows.ids, rows.mask, *given)}
        #: The addresses of the tensors that the reset wrote to.
        self.written: set[int] = set()

    def _before_operator(self, operator: Any, arguments: dict[str, Any]) -> None:
        self.written.update(map(address_of, written_by_operator(operator, arguments)))
        view, indices = arguments.get("self"), dict(enumerate(arguments.get("indices") or ()))
        if "dim" in arguments and "index" in arguments:
            indices = {arguments["dim"]: arguments["index"]}
        used = set(map(address_of, tensors_in(*arguments.values()))) if not operator.is_view else ()
        for place, (key, tensor) in list(self._unknown.items()):
            if address_of(tensor) not in used:
                continue
            is_indexed = isinstance(view, torch.Tensor) and address_of(view) == address_of(tensor)
            picked = [dim for dim, index in indices.items() if is_indexed and self._picks(index)]
            layouts = [(self._axes.num_envs, arguments["self"].stride(dim)) for dim in picked]
            axes = enumerate(zip(tensor.shape, tensor.stride(), strict=True))
            if (axis := next((axis for axis, each in axes if each in layouts), None)) is not None:
                del self._unknown[place]
                self._axes.learnt[kind_of(key, tensor)] = axis
            if axis is not None or address_of(tensor) not in self.written:
                self._on_use(place, axis)

    def _after_operator(self, arguments: dict[str, Any], result: Any) -> None:
        source = arguments.get("self")
        if isinstance(source, torch.Tensor) and address_of(source) in self._from_ids:
            self._from_ids.update((address_of(each), each) for each in tensors_in(result))

    def _picks(self, index: Any) -> bool:
        rows = self._rows
        if not isinstance(index, torch.Tensor):
            return False
        if not (self._axes.ids_are_plain or address_of(index) in self._from_ids):
            return False
        if index.dtype is torch.bool:
            return torch.equal(index.flatten().to(rows.mask), rows.mask)
        return torch.equal(index.flatten().to(rows.ids).sort().values, rows.ids)
