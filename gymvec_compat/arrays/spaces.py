"""Spaces that describe what a simulator really returns and accepts."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.transfer import to_numpy
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.errors import UnsupportedError

Space: TypeAlias = spaces.Space[Any]

_INTEGER_SPACES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def map_space(function: Callable[[Any], Space], space: Space) -> Space:
    """Replace each array space within ``space``, keeping the order of keys."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, map_space(function, sub)) for key, sub in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([map_space(function, sub) for sub in space])
    if isinstance(space, (spaces.Box, *_INTEGER_SPACES)):
        return function(space)
    raise UnsupportedError(
        f"The space {space} does not hold arrays of a fixed shape. Encode it as Box, Discrete, "
        "MultiDiscrete or MultiBinary (in a Dict or Tuple if need be) before converting the env."
    )


def check_array_space(space: Space) -> Space:
    map_space(lambda leaf: leaf, space)
    return space


def unbatch_space(batched: Space, num_envs: int) -> Space:
    """The space of one row of ``batched``."""

    def first_row(leaf: Any) -> Space:
        if leaf.shape[:1] != (num_envs,):
            raise UnsupportedError(
                f"The space {leaf} does not start with num_envs={num_envs}. Give the env "
                "single_observation_space and single_action_space."
            )
        if isinstance(leaf, spaces.Box):
            low, high = leaf.low[0, ...], leaf.high[0, ...]
            return spaces.Box(low, high, dtype=low.dtype.type)
        if isinstance(leaf, spaces.MultiBinary):
            return spaces.MultiBinary(leaf.shape[1:])
        if leaf.nvec.ndim == 1:
            return spaces.Discrete(int(leaf.nvec[0]), start=int(leaf.start[0]))
        return spaces.MultiDiscrete(leaf.nvec[0], start=leaf.start[0])

    return map_space(first_row, batched)


def widen_to_rows(single: Space, batched: Any, num_envs: int) -> Space:
    """``single``, with bounds that hold every row of ``batched``, whose rows may differ."""
    if isinstance(single, spaces.Dict) and isinstance(batched, spaces.Dict):
        named = {k: widen_to_rows(sub, batched.get(k), num_envs) for k, sub in single.items()}
        is_same = all(map(operator.is_, named.values(), single.values()))
        return single if is_same else spaces.Dict(list(named.items()))
    if isinstance(single, spaces.Tuple) and isinstance(batched, spaces.Tuple):
        parts = [widen_to_rows(*pair, num_envs) for pair in zip(single, batched, strict=False)]
        return single if all(map(operator.is_, parts, single)) else spaces.Tuple(parts)

    own, rows = _bounds(single), _bounds(batched)
    if own is None or rows is None or rows[0].shape != (num_envs, *own[0].shape):
        return single
    low, high = np.minimum(own[0], rows[0].min(0)), np.maximum(own[1], rows[1].max(0))
    if np.array_equal(low, own[0]) and np.array_equal(high, own[1]):
        return single
    if isinstance(single, spaces.Discrete):
        return spaces.Discrete(int(high - low + 1), start=int(low))
    if isinstance(single, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(high - low + 1, own[0].dtype.type, start=low)
    return spaces.Box(np.asarray(low), np.asarray(high), dtype=own[0].dtype.type)


def _bounds(space: Any) -> tuple[Any, Any] | None:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return np.asarray(space.start), np.asarray(space.start + count - 1)
    return None


def fit_space(declared: Space | None, obs: Tree) -> Space:
    """The space of one row of the batch ``obs``, with as much of ``declared`` as is true."""
    if isinstance(obs, Mapping):
        if not isinstance(declared, spaces.Dict):
            # Isaac-style envs declare the policy group alone, though they return every group.
            declared = spaces.Dict({} if declared is None else {"policy": declared})
        keys = [key for key in declared if key in obs] + [
            k for k in obs if k not in declared.spaces
        ]
        return spaces.Dict([(key, fit_space(declared.spaces.get(key), obs[key])) for key in keys])
    if isinstance(obs, tuple | list):
        fits = isinstance(declared, spaces.Tuple) and len(declared) == len(obs)
        parts: Any = declared if fits else [None] * len(obs)
        return spaces.Tuple([fit_space(*pair) for pair in zip(parts, obs, strict=True)])
    if not isinstance(obs, torch.Tensor):
        raise UnsupportedError(
            f"The env's observation holds a {type(obs).__name__}, not a tensor. Return tensors, or "
            "make the env a gymnasium.vector.VectorEnv."
        )
    return _fit_leaf(declared, to_numpy(obs.detach().cpu()))


def _fit_leaf(declared: Space | None, batch: Any) -> Space:
    shape, dtype = batch.shape[1:], batch.dtype
    if declared is not None and declared.shape == shape:
        if isinstance(declared, _INTEGER_SPACES) and np.can_cast(dtype, declared.dtype):
            return declared
        if isinstance(declared, spaces.Box):
            in_bounds = not ((batch < declared.low) | (batch > declared.high)).any()
            if in_bounds and dtype == declared.dtype:
                return declared
            if in_bounds and dtype.kind == "f":
                return spaces.Box(
                    declared.low.astype(dtype), declared.high.astype(dtype), shape, dtype
                )
    if dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, shape, dtype)
    if dtype.kind == "b":
        return spaces.Box(0, 1, shape, dtype)
    return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def layout_mismatch(space: Space, obs: Tree, num_envs: int, path: str = "obs") -> str | None:
    """Where the batch ``obs`` differs from ``space`` in structure or shape, if it does."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces if isinstance(space, spaces.Dict) else dict(enumerate(space))
        found = dict(enumerate(obs)) if isinstance(obs, tuple | list) else obs
        if not isinstance(found, Mapping) or set(found.keys()) != set(parts):
            got = list(found.keys()) if isinstance(found, Mapping) else type(obs).__name__
            return f"{path} holds {got}, not {list(parts)}"
        mismatches = (
            layout_mismatch(sub, found[key], num_envs, f"{path}[{key!r}]")
            for key, sub in parts.items()
        )
        return next(filter(None, mismatches), None)
    expected = (num_envs, *(space.shape or ()))
    if not isinstance(obs, torch.Tensor):
        return f"{path} is a {type(obs).__name__}, not an array of shape {expected}"
    return None if obs.shape == expected else f"{path} has shape {tuple(obs.shape)}, not {expected}"
