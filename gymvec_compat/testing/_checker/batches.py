"""Outputs of any array library and nesting, as flat dicts of NumPy copies."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from gymvec_compat.arrays.transfer import from_numpy, to_numpy
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.testing._checker.verdicts import Broken

Array: TypeAlias = npt.NDArray[Any]
#: Each array under its path, such as ``obs['policy']``.
Batch: TypeAlias = dict[str, Array]

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def to_array(leaf: Any) -> Array:
    return np.array(to_numpy(leaf.detach().cpu()) if isinstance(leaf, torch.Tensor) else leaf)


def like(model: Any, array: Array) -> Any:
    """A copy of ``array`` in the library, and on the device, of ``model``."""
    return from_numpy(array).to(model.device) if isinstance(model, torch.Tensor) else array.copy()


def parts(value: Any) -> dict[Any, Any] | None:
    """The children of a container or a composite space."""
    if isinstance(value, spaces.Dict | Mapping):
        return dict(value.items())
    return dict(enumerate(value)) if isinstance(value, spaces.Tuple | tuple) else None


def leaf_spaces(space: Any, path: str = "obs") -> dict[str, Any]:
    if (children := parts(space)) is None:
        return {path: space}
    nested = [leaf_spaces(child, f"{path}[{key!r}]") for key, child in children.items()]
    return {name: leaf for each in nested for name, leaf in each.items()}


def opaque_paths(space: Any) -> frozenset[str]:
    """Where ``space`` holds text, graphs or the like, whose batch is a tuple of rows."""
    leaves = leaf_spaces(space)
    return frozenset(path for path in leaves if not isinstance(leaves[path], ARRAY_SPACES))


def leaves(value: Tree, opaque: frozenset[str], path: str = "obs") -> Iterator[tuple[str, Any]]:
    children = None if path in opaque else parts(value)
    if children is None:
        yield path, value
    for key, child in (children or {}).items():
        yield from leaves(child, opaque, f"{path}[{key!r}]")


def flatten(value: Tree, opaque: frozenset[str] = frozenset()) -> Batch:
    return {
        path: objects(leaf) if path in opaque else to_array(leaf)
        for path, leaf in leaves(value, opaque)
    }


def objects(rows: Any) -> Array:
    array = np.empty(len(rows), dtype=object)
    for index, row in enumerate(rows):
        array[index] = copy.deepcopy(row)
    return array


def rebuild(model: Tree, batch: Batch, path: str = "obs") -> Tree:
    """``batch`` in the structure and array library of ``model``."""
    if path in batch:
        return tuple(batch[path]) if batch[path].dtype == object else like(model, batch[path])
    children = parts(model) or {}
    built = {key: rebuild(child, batch, f"{path}[{key!r}]") for key, child in children.items()}
    return tuple(built.values()) if isinstance(model, tuple) else built


def unequal(expected: Array, got: Array, tolerance: float) -> Array:
    """Elementwise. The tolerance is absolute for small floats and relative for large ones."""
    if object in (expected.dtype, got.dtype):
        return np.array([not data_equivalence(*pair) for pair in zip(expected, got, strict=True)])
    wrong = np.asarray(expected != got)
    if "f" in (expected.dtype.kind, got.dtype.kind) and wrong.any():
        return ~np.isclose(got, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    return wrong


def difference(
    what: str, step: int, expected: Batch, got: Batch, tolerance: float, rows: Array | None = None
) -> Broken | None:
    """The first place among ``rows`` where the batches differ."""
    shapes = [{path: each.shape for path, each in batch.items()} for batch in (expected, got)]
    if shapes[0] != shapes[1]:
        return Broken(f"{what}: the layout differs", step, None, *shapes)
    for path in expected:
        wrong = unequal(expected[path], got[path], tolerance)
        if rows is not None:
            wrong[~rows] = False
        if wrong.any():
            index = np.unravel_index(wrong.argmax(), wrong.shape)
            place = path + (str([int(each) for each in index[1:]]) if index[1:] else "")
            values = expected[path][index], got[path][index]
            return Broken(f"{what}: {place}", step, index[0], *values)
    return None
