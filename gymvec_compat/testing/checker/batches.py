"""Outputs of any array library and nesting as flat NumPy copies, and where two of them differ."""

import copy
from collections.abc import Container, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from gymvec_compat.arrays.final_obs import is_object_array
from gymvec_compat.arrays.info import FINAL_KEYS, is_log
from gymvec_compat.arrays.transfer import from_numpy, to_numpy
from gymvec_compat.arrays.trees import Tree, named_leaves
from gymvec_compat.testing.checker.verdicts import Violation

Array: TypeAlias = npt.NDArray[Any]
#: Each array under its path, such as ``obs['policy']``.
Batch: TypeAlias = dict[str, Array]

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def to_array(leaf: Any) -> Array:
    """A copy. A list, or the tuple that is a batch of texts, becomes an array of objects."""
    if isinstance(leaf, list | tuple):
        return np.fromiter(map(copy.deepcopy, leaf), dtype=object, count=len(leaf))
    return np.array(to_numpy(leaf.detach().cpu()) if isinstance(leaf, torch.Tensor) else leaf)


def like(model: Any, array: Array) -> Any:
    """A copy of ``array`` in the library, and on the device, of ``model``."""
    if isinstance(model, tuple):
        return copy.deepcopy(tuple(array))
    return from_numpy(array).to(model.device) if isinstance(model, torch.Tensor) else array.copy()


def leaves(value: Any, paths: Container[str] = (), path: str = "obs") -> Iterator[tuple[str, Any]]:
    """Of an observation or a space. The search stops at ``paths``, as a leaf can be a tuple."""
    if path in paths or not isinstance(value, Mapping | tuple | spaces.Tuple):
        yield path, value
        return
    for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from leaves(child, paths, f"{path}[{key!r}]")


def flatten(obs: Tree, paths: Container[str] = ()) -> Batch:
    return {path: to_array(leaf) for path, leaf in leaves(obs, paths)}


def unflatten(model: Tree, batch: Batch, path: str = "obs") -> Tree:
    """``batch`` with the structure and the array library of ``model``."""
    if path in batch:
        return like(model, batch[path])
    parts = model.items() if isinstance(model, Mapping) else enumerate(model)
    built = {key: unflatten(child, batch, f"{path}[{key!r}]") for key, child in parts}
    return tuple(built.values()) if isinstance(model, tuple) else built


def entries(info: Mapping[Any, Any], of_log: bool, path: str = "info") -> Iterator[tuple[str, Any]]:
    """The numbers, texts and arrays in the logs of ``info``, or those outside them."""
    for key, value in info.items():
        if key in FINAL_KEYS or (is_log(key, info) and not of_log):
            continue
        if isinstance(value, Mapping):
            yield from entries(value, of_log and not is_log(key, info), f"{path}[{key!r}]")
        elif not of_log and _is_comparable(value):
            yield f"{path}[{key!r}]", value


def _is_comparable(value: Any) -> bool:
    if isinstance(value, list) or is_object_array(value):
        return all(each is None or np.isscalar(each) for each in value)
    return isinstance(value, torch.Tensor | np.ndarray) or np.isscalar(value)


def copy_entries(info: Mapping[Any, Any], of_log: bool) -> Batch:
    return {path: to_array(value) for path, value in entries(info, of_log)}


def unequal(expected: Array, got: Array, tolerance: float) -> Array:
    """Elementwise. The tolerance is absolute for small floats and relative for large ones."""
    if object in (expected.dtype, got.dtype):
        return np.array([not data_equivalence(*pair) for pair in zip(expected, got, strict=True)])
    wrong = np.asarray(expected != got)
    kinds = {expected.dtype.kind, got.dtype.kind}
    if "f" in kinds and kinds <= {*"biuf"} and wrong.any():
        return ~np.isclose(got, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    return wrong


def are_equal(one: Array, other: Array | None, tolerance: float = 0) -> bool:
    has_shape = other is not None and one.shape == other.shape
    return has_shape and not unequal(one, np.asarray(other), tolerance).any()


def difference(
    expected: Batch,
    got: Batch,
    rows: Array | None = None,
    tolerance: float = 0,
    what: str = "",
    step: int = 0,
) -> Violation | None:
    """The first place among ``rows`` where ``got`` differs, or lacks an array of ``expected``."""
    for path, want in expected.items() if rows is None or rows.any() else ():
        if are_equal(want, have := got.get(path), tolerance):
            continue
        if have is None or have.shape != want.shape or not want.ndim:
            return Violation(f"{what}: {path}", step, None, want, got.get(path, "no entry"))
        for row, *index in np.argwhere(unequal(want, have, tolerance)).tolist():
            if rows is None or rows[row]:
                place = (row, *index)
                return Violation(
                    f"{what}: {path}{index or ''}", step, row, want[place], have[place]
                )
    return None


class CallersArrays:
    """Values that belong to the caller, beside copies that show whether the env writes to them."""

    def __init__(self, step: int, **values: Any) -> None:
        self._step, self._values = step, values
        self._copies = self._copy()

    def change(self, what: str) -> Violation | None:
        now = self._copy()
        for path in sorted(self._copies.keys() ^ now.keys()):
            return Violation(f"{what}: {path} was added or removed", self._step)
        if all(array.tobytes() == now[path].tobytes() for path, array in self._copies.items()):
            return None
        return difference(self._copies, now, what=what, step=self._step)

    def overwrite(self) -> None:
        """Write to every array, as a caller may."""
        for _, array in _arrays(self._values):
            if isinstance(array, np.ndarray):
                if array.flags.writeable and array.dtype.kind in "biuf":
                    array[...] = ~array if array.dtype == bool else 77
            elif 0 not in array.stride():
                with torch.inference_mode(array.is_inference()):
                    array.detach().copy_(~array if array.dtype == torch.bool else torch.tensor(77))

    def _copy(self) -> Batch:
        return {path: to_array(array) for path, array in _arrays(self._values)}


def _arrays(values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for path, leaf in (item for name in values for item in named_leaves(values[name], name)):
        if is_object_array(leaf):
            yield from _arrays({path: tuple(leaf.flat)})
        elif isinstance(leaf, np.ndarray | torch.Tensor):
            yield path, leaf
