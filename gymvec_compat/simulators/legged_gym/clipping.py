"""The clipping that a ``step`` applies to its observation after the pass."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from gymvec_compat.arrays.trees import Tree
from gymvec_compat.state.hooks import TemporaryChange

_CLIPS = {"clip", "clip_", "clamp", "clamp_"}


class Clipping(TemporaryChange):
    """Within this, the bounds of each group are learnt from the env's own calls."""

    def __init__(self) -> None:
        #: The tensors that the last pass left, by group.
        self.watched: dict[str, Any] = {}
        self._bounds: dict[str, tuple[Any, Any]] = {}
        self._mode: _Calls | None = None

    def __call__(self, obs: Tree) -> Tree:
        bounds = self._bounds
        return {k: torch.clip(v, *bounds[k]) if k in bounds else v for k, v in obs.items()}

    def apply(self) -> None:
        self.watched, self._mode = {}, _Calls(self._note)
        self._mode.__enter__()  # type: ignore[no-untyped-call]

    def revert(self) -> None:
        mode, self._mode = self._mode, None
        if mode is not None:
            mode.__exit__(None, None, None)  # type: ignore[no-untyped-call]

    def _note(self, input: Any, min: Any = None, max: Any = None, **others: Any) -> None:
        self._bounds |= {name: (min, max) for name, each in self.watched.items() if each is input}


class _Calls(TorchFunctionMode):
    def __init__(self, on_clip: Callable[..., None]) -> None:
        self._on_clip = on_clip

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _CLIPS:
            self._on_clip(*args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))
