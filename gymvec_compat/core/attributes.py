"""One attribute or method of a task, read, written and called as if each row were an env."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gymvec_compat.arrays.info import is_per_row
from gymvec_compat.arrays.transfer import as_tensor, to_numpy
from gymvec_compat.arrays.trees import copy_tensor, row_of, tree_leaves, tree_map
from gymvec_compat.errors import UnsupportedError


@dataclass(frozen=True)
class Attribute:
    """``owner.name``, where the owner serves all ``num_envs`` rows."""

    owner: Any
    name: str
    num_envs: int
    #: Whether the owner is a vector env of single envs, each of which has the attribute.
    in_single_envs: bool = False
    exists: bool = True

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        """A batched owner's one result, or a tuple of the single envs' results."""
        if not self.exists:
            raise AttributeError(
                f"Neither {type(self.owner).__name__} nor its wrappers have {self.name!r}."
            )
        if self.in_single_envs:
            return tuple(self.owner.call(self.name, *args, **kwargs))
        value = getattr(self.owner, self.name)
        return value(*args, **kwargs) if callable(value) else value

    def for_each_row(self, result: Any, numpy: bool) -> tuple[Any, ...]:
        """What :meth:`call` gave: each row's copy of its part, or the whole for every row."""
        if self.in_single_envs:
            return tuple(result)
        leaves = [result] if isinstance(result, list) else list(tree_leaves(result))
        if not (leaves and all(is_per_row(each, self.num_envs, or_list=True) for each in leaves)):
            return (result,) * self.num_envs
        if isinstance(result, list):
            return tuple(result)

        def copied(leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor):
                return leaf.copy()
            return to_numpy(copy_tensor(leaf).cpu()) if numpy else copy_tensor(leaf)

        batch = tree_map(copied, result)
        return tuple(row_of(batch, row) for row in range(self.num_envs))

    def write(self, values: Sequence[Any], rows: Sequence[int] | None = None) -> None:
        """Give each of ``rows``, or of all rows, its item of ``values``."""
        rows = list(range(self.num_envs) if rows is None else rows)
        is_whole = set(rows) == set(range(self.num_envs))
        if self.in_single_envs:
            old = [None] * self.num_envs if is_whole else self.call()
            self.owner.set_attr(self.name, _replaced(old, rows, values))
            return
        current: Any = getattr(self.owner, self.name, None)
        if is_per_row(current, self.num_envs):
            self._write_array(current, rows, values)
        elif is_per_row(current, self.num_envs, or_list=True):
            setattr(self.owner, self.name, _replaced(current, rows, values))
        elif is_whole and all(_same(values[0], each) for each in values):
            setattr(self.owner, self.name, values[0])
        elif is_whole and not self.exists:
            setattr(self.owner, self.name, _replaced(values, rows, values))
        else:
            raise UnsupportedError(
                f"All {self.num_envs} rows of {type(self.owner).__name__} share one "
                f"{self.name!r}. Set one value, for all rows."
            )

    def _write_array(self, current: Any, rows: list[int], values: Sequence[Any]) -> None:
        """In place, since the task's other objects may hold the same array."""
        shape = tuple(current.shape[1:])
        is_tensor = isinstance(current, torch.Tensor)
        fit: Callable[[Any], Any] = (
            (lambda value: as_tensor(value).to(current).expand(shape))
            if is_tensor
            else (lambda value: np.broadcast_to(np.asarray(to_numpy(value), current.dtype), shape))
        )
        try:
            parts = [fit(value) for value in values]
        except (TypeError, ValueError, RuntimeError) as error:
            raise ValueError(
                f"A value does not fit a row of {self.name!r} ({error}). Pass values of shape "
                f"{shape} and dtype {current.dtype}."
            ) from error
        with torch.inference_mode(is_tensor and current.is_inference()), torch.no_grad():
            current[rows] = torch.stack(parts) if is_tensor else np.stack(parts)
        if not _share_memory(current, getattr(self.owner, self.name)):  # A property gave a copy.
            setattr(self.owner, self.name, current)

    def one_for_each_row(self, values: Any) -> Sequence[Any]:
        """The ``values`` of ``set_attr``: one for all rows, or a list, tuple or whole batch."""
        if isinstance(values, list | tuple):
            if len(values) != self.num_envs:
                raise ValueError(
                    f"Got {len(values)} values of {self.name!r} for {self.num_envs} rows. Pass a "
                    "list with one for each row, or one value that is no list or tuple."
                )
            return values
        current = None if self.in_single_envs else getattr(self.owner, self.name, None)
        is_batch = is_per_row(current, self.num_envs) and is_per_row(values, self.num_envs)
        if is_batch and values.ndim == current.ndim:  # type: ignore[union-attr]
            return list(values)
        return [values] * self.num_envs


def _replaced(old: Sequence[Any], rows: list[int], values: Sequence[Any]) -> list[Any]:
    new = dict(zip(rows, values, strict=True))
    return [new.get(row, each) for row, each in enumerate(old)]


def _same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if isinstance(one, Mapping | list | tuple) or type(one) is not type(other):
        return False
    return torch.equal(one, other) if isinstance(one, torch.Tensor) else np.array_equal(one, other)


def _share_memory(one: Any, other: Any) -> bool:
    if isinstance(one, torch.Tensor):
        return bool(one.data_ptr() == other.data_ptr())
    return bool(np.may_share_memory(one, other))
