"""Seeing what torch is about to do to a tensor, while a stretch of code runs on this thread."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch import overrides
from torch.utils import _python_dispatch

from gymvec_compat.state.hooks import TemporaryChange

_IN_PLACE_OPERATORS = frozenset(
    f"__i{name}__"
    for name in "add sub mul div truediv floordiv mod pow and or xor lshift rshift".split()  # noqa: SIM905
) | {"__setitem__", "__set__"}
#: These give the memory to NumPy, Warp or the like, whose writes leave no trace.
_HANDOVERS = frozenset({"numpy", "__array__", "data_ptr", "__dlpack__"})
#: These update the statistics that follow their input, and their names do not say so.
_NORMALISERS = frozenset({"batch_norm", "instance_norm"})


def tensors_in(*values: Any) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(*value)


class PythonCalls(TemporaryChange, overrides.TorchFunctionMode):
    """Sees the calls that Python makes to torch. That takes about 3 µs for each.

    Args:
        before_write: Gets each tensor that a call may write to.
        before_use: Gets each tensor that a call is given.
        after_call: Gets each function, its arguments, its keyword arguments and its result.
    """

    def __init__(
        self,
        before_write: Callable[[torch.Tensor], None],
        before_use: Callable[[torch.Tensor], None] | None = None,
        after_call: Callable[[Any, Any, dict[str, Any], Any], None] | None = None,
    ) -> None:
        self._before_write, self._before_use = before_write, before_use
        self._after_call = after_call

    def apply(self) -> None:
        overrides._push_mode(self)  # type: ignore[no-untyped-call,unused-ignore]

    def revert(self) -> None:
        if overrides._get_current_function_mode() is self:  # type: ignore[no-untyped-call,unused-ignore]
            overrides._pop_mode()  # type: ignore[no-untyped-call,unused-ignore]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        if written := written_by_function(func, args, kwargs):
            for tensor in tensors_in(written):
                self._before_write(tensor)
        if self._before_use is not None:
            for tensor in tensors_in(args, [*kwargs.values()]):
                self._before_use(tensor)
        result = func(*args, **kwargs)
        if self._after_call is not None:
            self._after_call(func, args, kwargs, result)
        return result


def written_by_function(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The arguments that this call may write to, if any."""
    name = getattr(func, "__name__", "")
    if _writes_first_argument(name) or (kwargs and kwargs.get("inplace")):
        return args[:1] or [*kwargs.values()][:1]
    if name == "__get__":  # the one property that is written in Python hands a GPU's memory over
        return args if isinstance(func.__self__, property) else None
    if name in _NORMALISERS:
        return [args[1:3], kwargs.get("running_mean"), kwargs.get("running_var")]
    return [kwargs["out"]] if "out" in kwargs else None


@functools.cache
def _writes_first_argument(name: str) -> bool:
    is_in_place = name.endswith("_") and not name.endswith("__")
    return is_in_place or name in _IN_PLACE_OPERATORS or name in _HANDOVERS


class Unwatched(TemporaryChange):
    """Within this, :class:`PythonCalls` sees nothing, and so costs nothing."""

    def __init__(self) -> None:
        self._guard: Any = torch._C.DisableTorchFunction()
        self._is_applied = False

    def apply(self) -> None:
        self._is_applied = self._guard.__enter__() is None

    def revert(self) -> None:
        if self._is_applied:
            self._guard.__exit__(None, None, None)


class Operators(TemporaryChange, _python_dispatch.TorchDispatchMode):
    """Sees every operator, those of TorchScript too. That takes about 12 µs for each.

    Args:
        before: Gets each operator with its arguments by name.
        after: Gets those arguments and the result.
    """

    def __init__(
        self,
        before: Callable[[Any, dict[str, Any]], None],
        after: Callable[[dict[str, Any], Any], None] = lambda arguments, result: None,
    ) -> None:
        self._before, self._after, self._eager = before, after, ExitStack()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or the first use would import the compiler, which takes seconds."""
        return False

    def apply(self) -> None:
        if is_compiler_loaded():  # Or it would give up for good on each function that it meets.
            self._eager.enter_context(torch.compiler.set_stance("force_eager"))
        _python_dispatch._push_mode(self)  # type: ignore[no-untyped-call,unused-ignore]

    def revert(self) -> None:
        if _python_dispatch._get_current_dispatch_mode() is self:  # type: ignore[no-untyped-call,unused-ignore]
            _python_dispatch._pop_mode()  # type: ignore[no-untyped-call,unused-ignore]
        self._eager.close()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        names = (argument.name for argument in func._schema.arguments)
        arguments = dict(zip(names, args, strict=False)) | kwargs
        self._before(func, arguments)
        result = func(*args, **kwargs)
        self._after(arguments, result)
        return result


def is_compiler_loaded() -> bool:
    """Until it is, nothing has been given to ``torch.compile``."""
    return "torch._dynamo" in sys.modules


def written_by_operator(operator: Any, arguments: dict[str, Any]) -> Iterator[torch.Tensor]:
    for declared in operator._schema.arguments:
        if declared.alias_info is not None and declared.alias_info.is_write:
            yield from tensors_in(arguments.get(declared.name))
