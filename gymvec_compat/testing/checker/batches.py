"""Outputs of any array library and nesting as flat NumPy copies, and where two of them differ."""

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

Array: TypeAlias = npt.NDArray[Any]
#: Each array under its path, such as ``obs['policy']``.
Batch: TypeAlias = dict[str, Array]

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Violation(Exception):
    """A rule failed: what was seen, and where. The arguments are those of a ``RuleResult``."""

    def __init__(
        self,
        detail: str,
        step: int | None = None,
        row: Any = None,
        expected: Any = None,
        got: Any = None,
    ) -> None:
        super().__init__(
            detail, step, row if row is None else int(row), _text(expected), _text(got)
        )
        self.step = step or 0


class NotExercised(Exception):
    """Why a rule could not be judged."""


class Approximate(Exception):
    """The approximation up to which a rule holds."""


def _text(value: Any) -> str | None:
    if isinstance(value, np.ndarray):
        return np.array2string(value, threshold=8, max_line_width=200).replace("\n", "")
    return None if value is None else str(value)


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


def copy_batch(batch: Batch) -> Batch:
    return {path: array.copy() for path, array in batch.items()}


def shapes(batch: Batch) -> dict[str, tuple[int, ...]]:
    return {path: array.shape for path, array in batch.items()}


def limits(space: Any) -> tuple[Any, Any]:
    """The least and the greatest values of an array space."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    count = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return space.start, space.start + count - 1


def unequal(expected: Array, got: Array, tolerance: float) -> Array:
    """Elementwise. The tolerance is absolute for small floats and relative for large ones."""
    if object in (expected.dtype, got.dtype):
        return np.array([not data_equivalence(*pair) for pair in zip(expected, got, strict=True)])
    wrong = np.asarray(expected != got)
    if "f" in (expected.dtype.kind, got.dtype.kind) and wrong.any():
        return ~np.isclose(got, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    return wrong


def element_name(path: str, index: tuple[Any, ...]) -> str:
    return path + (str([int(each) for each in index]) if index else "")


def difference(
    what: str, step: int, expected: Batch, got: Batch, tolerance: float, rows: Array | None = None
) -> Violation | None:
    """The first place among ``rows`` where the batches differ."""
    if shapes(expected) != shapes(got):
        return Violation(f"{what}: the layout differs", step, None, shapes(expected), shapes(got))
    for path in expected:
        wrong = unequal(expected[path], got[path], tolerance)
        if rows is not None:
            wrong[~rows] = False
        if wrong.any():
            index = np.unravel_index(wrong.argmax(), wrong.shape)
            values = expected[path][index], got[path][index]
            return Violation(f"{what}: {element_name(path, index[1:])}", step, index[0], *values)
    return None
