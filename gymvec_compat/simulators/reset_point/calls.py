"""The env's own calls of its reset and of its pass, from which ours take their form."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.containers import same_items

#: A call of the method that observes, with its arguments.
PassCall = functools.partial[Any]

_PLAIN = (type(None), bool, int, float, str)


def has_plain_arguments(call: PassCall) -> bool:
    """Whether they mean the same in every step, as a tensor need not."""
    return all(isinstance(value, _PLAIN) for value in (*call.args, *call.keywords.values()))


def same_arguments(one: PassCall, other: PassCall) -> bool:
    if has_plain_arguments(one) and has_plain_arguments(other):
        return (one.args, one.keywords) == (other.args, other.keywords)
    return same_items(one.args, other.args) and same_items(
        one.keywords.values(), other.keywords.values()
    )


class ResetCall:
    """One call's arguments. The first names the rows: as ids, as a mask, or as ``None`` for all."""

    def __init__(
        self, reset: Callable[..., Any], args: Any, kwargs: dict[str, Any], no_rows: torch.Tensor
    ) -> None:
        self._reset, self.args, self.kwargs, self._no_rows = reset, args, kwargs, no_rows
        self._keyword = None if args else _rows_keyword(reset, kwargs)
        self.given: Any = args[0] if args else kwargs.get(self._keyword or "")
        self.names_rows = not (self.given is None or isinstance(self.given, slice))

    @functools.cached_property
    def mask(self) -> torch.Tensor:
        """Read it before the reset runs, which may overwrite what it was given."""
        mask = self._no_rows.clone()
        mask[self._index if self.names_rows else self.given or slice(None)] = True
        return mask

    @functools.cached_property
    def is_empty(self) -> bool:
        if not self.names_rows:
            return False
        given = self.given if isinstance(self.given, torch.Tensor) else self._index
        return not (given.any() if given.dtype is torch.bool else given.numel())

    def for_rows(self, rows: Rows) -> "ResetCall":
        """The same call, but for ``rows``."""
        args, kwargs = self.args, dict(self.kwargs)
        kwargs.pop(self._keyword or "", None)
        others = (*args[1:], *kwargs.values())
        has_arrays = any(isinstance(each, torch.Tensor | np.ndarray) for each in others)
        if has_arrays and not torch.equal(rows.mask, self.mask):
            raise UnsupportedError(
                f"{self._reset.__qualname__}() is passed an array beside its rows, and what that "
                "holds for other rows is unknown. Have it read the array from an attribute."
            )
        if self._keyword is None:
            args = (self._in_its_form(rows), *args[1:])
        else:
            kwargs[self._keyword] = self._in_its_form(rows)
        return ResetCall(self._reset, args, kwargs, self._no_rows)

    @functools.cached_property
    def _index(self) -> torch.Tensor:
        given = torch.as_tensor(self.given, device=self._no_rows.device).flatten()
        return given if given.dtype is torch.bool else given.long()

    def _in_its_form(self, rows: Rows) -> Any:
        given = self.given
        if not self.names_rows:
            takes_mask = "mask" in (_first_parameter(self._reset) or "")
            return (rows.mask if takes_mask else rows.ids).clone()
        model = given if isinstance(given, torch.Tensor) else torch.as_tensor(given)
        form = rows.mask if model.dtype is torch.bool else rows.ids
        if model.ndim > 1:
            form = form.reshape(-1, *model.shape[1:])
        if isinstance(given, torch.Tensor):
            return form.to(model, copy=True)
        return (
            np.array(form.tolist(), given.dtype) if isinstance(given, np.ndarray) else form.tolist()
        )


def _first_parameter(function: Callable[..., Any]) -> str | None:
    return next(iter(inspect.signature(function).parameters), None)


def _rows_keyword(reset: Callable[..., Any], kwargs: dict[str, Any]) -> str | None:
    if (name := _first_parameter(reset)) in kwargs:
        return name
    # A decorator can hide the signature.
    return next((name for name, value in kwargs.items() if not isinstance(value, _PLAIN)), None)
