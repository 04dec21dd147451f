"""Outputs of any array library and nesting as flat NumPy copies, and where two of them differ."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from gymvec_compat.arrays.info import FINAL_KEYS, is_log
from gymvec_compat.arrays.transfer import from_numpy, to_numpy
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.testing.checker.verdicts import Violation

Array: TypeAlias = npt.NDArray[Any]
#: Each array under its path, such as ``obs['policy']``.
Batch: TypeAlias = dict[str, Array]

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def to_array(leaf: Any) -> Array:
    return np.array(to_numpy(leaf.detach().cpu()) if isinstance(leaf, torch.Tensor) else leaf)


def like(model: Any, array: Array) -> Any:
    """A copy of ``array`` in the library, and on the device, of ``model``."""
    return from_numpy(array).to(model.device) if isinstance(model, torch.Tensor) else array.copy()


def children(value: Any) -> dict[Any, Any] | None:
    """Those of a container or a composite space."""
    if isinstance(value, Mapping):
        return dict(value.items())
    return dict(enumerate(value)) if isinstance(value, tuple | spaces.Tuple) else None


def leaves(
    value: Any, stop_at: frozenset[str] = frozenset(), path: str = "obs"
) -> Iterator[tuple[str, Any]]:
    parts = None if path in stop_at else children(value)
    if parts is None:
        yield path, value
    for key, child in (parts or {}).items():
        yield from leaves(child, stop_at, f"{path}[{key!r}]")


def object_paths(space: Any) -> frozenset[str]:
    """Where ``space`` holds text, graphs or the like, whose batch is a tuple of rows."""
    return frozenset(path for path, leaf in leaves(space) if not isinstance(leaf, ARRAY_SPACES))


def object_array(rows: Any) -> Array:
    return np.fromiter(map(copy.deepcopy, rows), dtype=object, count=len(rows))


def flatten(value: Tree, objects: frozenset[str] = frozenset()) -> Batch:
    return {
        path: object_array(leaf) if path in objects else to_array(leaf)
        for path, leaf in leaves(value, objects)
    }


def unflatten(model: Tree, batch: Batch, library: Any = None, path: str = "obs") -> Tree:
    """``batch`` in the structure of ``model``, with arrays like its own or like ``library``."""
    if path in batch and batch[path].dtype == object:
        return copy.deepcopy(tuple(batch[path]))
    if path in batch:
        return like(model if library is None else library, batch[path])
    parts = (children(model) or {}).items()
    built = {key: unflatten(child, batch, library, f"{path}[{key!r}]") for key, child in parts}
    return tuple(built.values()) if isinstance(model, tuple) else built


def entries(info: Mapping[Any, Any], of_log: bool, path: str = "info") -> Iterator[tuple[str, Any]]:
    """The numbers, texts and arrays in the logs of ``info``, or those outside them."""
    for key, value in info.items():
        name = f"{path}[{key!r}]"
        if key in FINAL_KEYS or (is_log(key, info) and not of_log):
            continue
        if isinstance(value, Mapping):
            yield from entries(value, of_log and not is_log(key, info), name)
        elif isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
            if not of_log and all(each is None or np.isscalar(each) for each in value):
                yield name, value
        elif not of_log and (isinstance(value, torch.Tensor | np.ndarray) or np.isscalar(value)):
            yield name, value


def copy_entries(found: Iterable[tuple[str, Any]]) -> Batch:
    return {path: object_array(v) if isinstance(v, list) else to_array(v) for path, v in found}


def copy_batch(batch: Batch) -> Batch:
    return {path: array.copy() for path, array in batch.items()}


def shapes(batch: Batch) -> dict[str, tuple[int, ...]]:
    return {path: array.shape for path, array in batch.items()}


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
    if other is None or one.shape != other.shape:
        return False
    return not unequal(one, other, tolerance).any()


def element_name(path: str, index: Sequence[Any]) -> str:
    return path + (str([int(each) for each in index]) if index else "")


def difference(
    what: str, step: int, expected: Batch, got: Batch, tolerance: float, rows: Array | None = None
) -> Violation | None:
    """The first place among ``rows`` where ``got`` differs, or lacks an array of ``expected``."""
    for path, want in expected.items():
        have = got.get(path)
        if have is None or have.shape != want.shape or not want.ndim:
            if are_equal(want, have, tolerance):
                continue
            return Violation(f"{what}: {path}", step, None, want, got.get(path, "no entry"))
        wrong = unequal(want, have, tolerance)
        if rows is not None:
            wrong[~rows] = False
        if wrong.any():
            row, *index = place = np.unravel_index(wrong.argmax(), wrong.shape)
            name = element_name(path, index)
            return Violation(f"{what}: {name}", step, row, want[place], have[place])
    return None
