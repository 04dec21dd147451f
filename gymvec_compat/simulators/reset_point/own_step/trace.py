"""The calls to torch that a task's own ``step`` makes after its reset, and what they show."""

import dataclasses
import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from gymvec_compat.arrays.trees import Tree, tree_leaves, tree_map
from gymvec_compat.state.hooks import do_nothing
from gymvec_compat.state.tensors import address_of, versions_of
from gymvec_compat.state.torch_modes import PythonCalls, tensors_in, written_by_function

_COPIES = {"clone", "contiguous", "detach", "to", "float"}
_HANDOVERS = {"tolist", "unbind", "item", "numpy", "__array__", "data_ptr", "__dlpack__"}
_CLAMPS = {"clip", "clip_", "clamp", "clamp_"}


class _Call(NamedTuple):
    name: str
    args: Any
    kwargs: dict[str, Any]
    written: list[torch.Tensor]
    result: Any


@dataclasses.dataclass(frozen=True)
class _Origin:
    """A tensor is this leaf of the pass's observation, clamped between these bounds in turn."""

    leaf: int
    clamps: tuple[tuple[Any, Any], ...] = ()


class Trace:
    """A list of calls. It knows tensors by address, and keeps them so that none is reused."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._mode: PythonCalls | None = None
        self._leaves: list[torch.Tensor] = []
        self._versions: list[int] = []
        self._calls_before_pass = 0

    def resume(self) -> None:
        self._versions = versions_of(self._leaves)  # A look may have used the pass's buffer.
        self._mode = PythonCalls(do_nothing, after_call=self._note)
        self._mode.__enter__()

    def pause(self) -> None:
        if self._mode is not None:
            self._mode.__exit__()

    def follow(self, obs: Tree) -> None:
        """Call when the pass has made ``obs``."""
        self._leaves = [*tensors_in([*tree_leaves(obs)])]
        self._calls_before_pass = len(self._calls)

    def as_postprocess(self, returned: Tree) -> Callable[[Tree], Tree] | None:
        """What turns a pass's observation into ``returned``, if copies and clamps alone do."""
        calls = self._calls[self._calls_before_pass :]
        written = {address_of(tensor) for call in calls for tensor in call.written}
        origins = {
            _identity(leaf): _Origin(index)
            for index, (leaf, version) in enumerate(zip(self._leaves, self._versions, strict=True))
            if address_of(leaf) in written or [version] == versions_of([leaf])
        }
        for call in calls:
            source, target, clamps = _as_copy(call)
            origin = origins.get(_identity(source))
            for address in map(address_of, call.written):
                origins = {key: each for key, each in origins.items() if key[0] != address}
            if origin is not None:
                origins[_identity(target)] = _Origin(origin.leaf, origin.clamps + clamps)
        recipe = tree_map(lambda leaf: origins.get(_identity(leaf)), returned)
        if None in tree_leaves(recipe):
            return None

        def postprocess(obs: Tree) -> Tree:
            leaves = list(tree_leaves(obs))
            return tree_map(lambda origin: _clamped(leaves[origin.leaf], origin.clamps), recipe)

        return postprocess

    def has_made(self, tensor: Any) -> bool:
        """Whether the traced code computed ``tensor``, or wrote to it."""
        address = address_of(tensor) if isinstance(tensor, torch.Tensor) else None
        return any(address in _changed_by(call) for call in self._calls)

    def derived_from(self, sources: Iterable[torch.Tensor]) -> set[int]:
        """The addresses of the tensors that the traced code changed, given ``sources``."""
        known, derived = set(map(address_of, sources)) - {0}, set[int]()
        for call in self._calls:
            if not known.isdisjoint(_used_by(call)):
                derived |= _changed_by(call)
                known |= derived
        return derived

    def sources_of(self, flags: list[torch.Tensor]) -> list[torch.Tensor]:
        """``flags``, and the other flags from which the traced code computed them."""
        for call in reversed(self._calls):
            if not _changed_by(call).isdisjoint(map(address_of, flags)):
                flags = [*flags, *(t for t in tensors_in(call.args) if t.dtype is torch.bool)]
        return flags

    def hands_over(self, tensors: Iterable[torch.Tensor]) -> bool:
        """Whether the traced code gave one of these to Python or to an engine."""
        addresses = set(map(address_of, tensors)) - {0}
        return any(c.name in _HANDOVERS and addresses & _used_by(c) for c in self._calls)

    def _note(self, function: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        written = [*tensors_in(written_by_function(function, args, kwargs))]
        self._calls.append(_Call(getattr(function, "__name__", ""), args, kwargs, written, result))


def _used_by(call: _Call) -> set[int]:
    return set(map(address_of, tensors_in(call.args, [*call.kwargs.values()])))


def _changed_by(call: _Call) -> set[int]:
    made = set(map(address_of, tensors_in(call.result))) - _used_by(call)
    return made.union(map(address_of, call.written)) - {0}


def _as_copy(call: _Call) -> tuple[Any, Any, tuple[tuple[Any, Any], ...]]:
    """The source, the target and any clamp, if the call only copies or clamps a whole tensor."""
    name, args, kwargs, _, result = call
    source, target, clamps = None, result, ()
    if name in _COPIES:
        source = args[0]
    elif name == "copy_":
        source = args[1]
    elif name == "__setitem__" and (args[1] is ... or args[1] == slice(None)):
        source, target = args[2], args[0]
    elif name in _CLAMPS and args:
        low, high = [*args[1:], None, None][:2]
        bounds = kwargs.get("min", low), kwargs.get("max", high)
        if all(each is None or isinstance(each, numbers.Real) for each in bounds):
            source, clamps = args[0], (bounds,)  # type: ignore[assignment]
    is_whole = isinstance(source, torch.Tensor) and _layout(source) == _layout(target)
    return source if is_whole else None, target, clamps


def _layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.device


def _identity(value: Any) -> tuple[Any, ...]:
    """The same for all views of just the same elements."""
    if not isinstance(value, torch.Tensor):
        return ()
    return address_of(value), value.storage_offset(), value.stride(), *_layout(value)


def _clamped(tensor: torch.Tensor, clamps: Iterable[tuple[Any, Any]]) -> torch.Tensor:
    for low, high in clamps:
        tensor = tensor.clamp(low, high)
    return tensor
