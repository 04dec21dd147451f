"""Warp's arrays, to which a task's own kernels write without torch seeing it."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch

from gymvec_compat.state.hooks import Hook


def is_warp_array(value: Any) -> bool:
    return type(value).__name__ == "array" and type(value).__module__.startswith("warp")


def torch_view(array: Any) -> torch.Tensor | None:
    try:
        view: torch.Tensor = sys.modules["warp"].to_torch(array, requires_grad=False)
    except RuntimeError:  # an array of structs
        return None
    return view


def before_launches(call: Callable[[Iterable[Any]], None]) -> list[Hook]:
    """A hook with which ``call`` gets the arrays of each kernel before it runs."""
    if (warp := sys.modules.get("warp")) is None:
        return []
    launch = warp.launch

    def hook(
        kernel: Any, dim: Any, inputs: Any = (), outputs: Any = (), *args: Any, **kwargs: Any
    ) -> Any:
        # Isaac Lab's ProxyArray passes for the array that it has as ``warp``.
        arguments = (getattr(each, "warp", each) for each in (*inputs, *outputs))
        call(filter(is_warp_array, arguments))
        return launch(kernel, dim, inputs, outputs, *args, **kwargs)

    return [(warp, "launch", hook)]
