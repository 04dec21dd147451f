"""The env's own calls of ``_reset_idx`` and of its pass, from which ours take their form."""

import inspect
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import torch

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.errors import UnsupportedError

_PLAIN = (type(None), bool, int, float, str)


def are_plain(*values: Any) -> bool:
    """Whether these arguments mean the same in every step, and for any rows."""
    return all(isinstance(value, _PLAIN) for value in values)


def same_calls(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether these ``functools.partial`` calls pass the same objects, or equal plain ones."""

    def flat(calls: Sequence[Any]) -> list[Any]:
        parts = ((len(c.args), *c.args, *c.keywords, *c.keywords.values()) for c in calls)
        return [value for part in parts for value in part]

    pairs = zip_longest(flat(first), flat(second), fillvalue=object())
    return all(one is other or (are_plain(one, other) and one == other) for one, other in pairs)


class ResetCall:
    """One call's arguments. The first names the rows: as ids, as a mask, or as ``None`` for all."""

    def __init__(
        self, reset: Callable[..., Any], args: Any, kwargs: dict[str, Any], no_rows: torch.Tensor
    ) -> None:
        self._reset, self._args, self._kwargs = reset, args, kwargs
        self._keyword = None if args else _rows_keyword(reset, kwargs)
        self.given = args[0] if args else kwargs.get(self._keyword or "")
        self.mask = no_rows.clone()
        if self.names_rows:
            given = torch.as_tensor(self.given, device=no_rows.device).flatten()
            self.mask[given if given.dtype is torch.bool else given.long()] = True
            self.is_empty = not (given.any() if given.dtype is torch.bool else len(given))
        else:
            self.mask[self.given or slice(None)] = True
            self.is_empty = False

    @property
    def names_rows(self) -> bool:
        return not (self.given is None or isinstance(self.given, slice))

    def arguments_for(self, rows: Rows) -> tuple[Any, dict[str, Any]]:
        """The same arguments, but for ``rows``."""
        args, kwargs = self._args, dict(self._kwargs)
        kwargs.pop(self._keyword or "", None)
        are_arrays = (
            isinstance(a, torch.Tensor | np.ndarray) for a in (*args[1:], *kwargs.values())
        )
        if any(are_arrays) and not torch.equal(rows.mask, self.mask):
            raise UnsupportedError(
                "This task passes _reset_idx() an array beside its rows, and what that holds for "
                "other rows is unknown. Have _reset_idx() read it from an attribute."
            )
        if self._keyword is None:
            return (self._in_its_form(rows), *args[1:]), kwargs
        return args, kwargs | {self._keyword: self._in_its_form(rows)}

    def _in_its_form(self, rows: Rows) -> Any:
        given = self.given
        if not self.names_rows:
            takes_mask = "mask" in (_first_parameter(self._reset) or "")
            return (rows.mask if takes_mask else rows.ids).clone()
        model = torch.as_tensor(given)
        if model.dtype is torch.bool:
            form = rows.mask.reshape(model.shape)
        else:
            form = rows.ids.reshape(-1, *model.shape[1:])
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
    return next((name for name, value in kwargs.items() if not are_plain(value)), None)
