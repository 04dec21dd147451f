"""From any form of actions that users pass to the one that simulators take."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.spaces import Space, map_space
from gymvec_compat.arrays.transfer import CPU, Transfer, from_numpy
from gymvec_compat.arrays.trees import Tree, copy_tensor, tree_map


class ActionReader:
    """Checks actions against the space, and copies them to the simulator's device and dtype."""

    def __init__(
        self, space: Space, num_envs: int, device: torch.device, bounds: tuple[Any, Any] | None
    ) -> None:
        self.space = space if bounds is None else _with_bounds(space, *bounds)
        self._leaves = _leaves_of(self.space, "actions", num_envs, device, clip=bounds is not None)
        self._upload = Transfer(device)

    def __call__(self, actions: Any, ignored: Rows | None) -> Tree:
        """New tensors of the batched space's shapes. ``ignored`` rows get a neutral action."""
        if isinstance(self._leaves, _Leaf) and self._leaves.is_ready(actions):
            return self._leaves.finish(copy_tensor(actions), ignored)
        tensors = self._upload(_read(self._leaves, actions, "actions", ignored))
        return tree_map(lambda leaf, tensor: leaf.finish(tensor, ignored), self._leaves, tensors)


class _Leaf:
    """One array of the action space."""

    def __init__(
        self, space: Any, path: str, num_envs: int, device: torch.device, clip: bool
    ) -> None:
        self._space, self._path, self._device = space, path, device
        self._shape = (num_envs, *space.shape)
        self._other_shapes = _other_shapes(num_envs, space.shape)
        self._dtype = from_numpy(np.zeros((), space.dtype)).dtype
        low, high = _limits(space)
        self._host_limits = from_numpy(low).double(), from_numpy(high).double()
        self._neutral = from_numpy(np.clip(np.zeros_like(low), low, high)).to(device, self._dtype)
        clips = clip and isinstance(space, spaces.Box)
        self._clip_to = [from_numpy(limit).to(device) for limit in (low, high)] if clips else None

    def is_ready(self, value: Any) -> bool:
        """Whether ``value`` needs no conversion and no check, as a policy's output does not."""
        return (
            type(value) is torch.Tensor
            and value.dtype is self._dtype
            and value.shape == self._shape
            and value.device == self._device
            and self._dtype.is_floating_point
        )

    def read(self, value: Any, ignored: Rows | None) -> torch.Tensor:
        """A checked copy with the right shape and dtype, on the device that it came from."""
        tensor = value.detach() if isinstance(value, torch.Tensor) else self._from_array(value)
        if tensor.is_complex() or (tensor.dtype == torch.bool and self._dtype.is_floating_point):
            raise self._dtype_error(tensor.dtype)
        if tensor.shape != self._shape:
            if tensor.shape not in self._other_shapes:
                raise ValueError(
                    f"{self._path} has shape {tuple(tensor.shape)}, but {self._shape} is expected: "
                    f"one action from {self._space} for each of the {self._shape[0]} rows. "
                    "Nothing is broadcast, so reshape or repeat it."
                )
            tensor = tensor.reshape(self._shape)
        if not self._dtype.is_floating_point:
            self._check_integers(tensor, ignored)
        is_ours = not isinstance(value, torch.Tensor) or tensor.device != self._device
        return tensor.to(self._dtype, copy=not is_ours, memory_format=torch.contiguous_format)

    def finish(self, tensor: torch.Tensor, ignored: Rows | None) -> torch.Tensor:
        if self._clip_to is not None:
            tensor.clamp_(*self._clip_to)
        if ignored is not None:
            tensor.index_put_((ignored.ids,), self._neutral)
        return tensor

    def _from_array(self, value: Any) -> torch.Tensor:
        if isinstance(value, list | tuple):
            value = tree_map(_plain, value)
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise ValueError(
                f"{self._path} is ragged. Pass one array of shape {self._shape}."
            ) from error
        if array.dtype.kind not in "biuf":
            raise self._dtype_error(type(value).__name__ if array.ndim == 0 else array.dtype)
        return from_numpy(array.astype(np.float64) if array.itemsize > 8 else array)

    def _check_integers(self, tensor: torch.Tensor, ignored: Rows | None) -> None:
        # Looking at integers on a GPU would add a synchronisation to every step.
        if tensor.device != CPU and not tensor.is_floating_point():
            return
        values = tensor.to(CPU, torch.float64)
        wrong = values != values.round()
        if self._clip_to is None:
            wrong |= (values < self._host_limits[0]) | (values > self._host_limits[1])
        if wrong.any() and ignored is not None:
            wrong[ignored.ids.cpu()] = False
        if wrong.any():
            row = int(wrong.nonzero()[0, 0])
            raise ValueError(
                f"{self._path} has {tensor[row].tolist()} in row {row}, which is not in "
                f"{self._space}. Pass whole numbers within that space."
            )

    def _dtype_error(self, got: Any) -> TypeError:
        return TypeError(
            f"{self._path} has type or dtype {got}, but real numbers are expected. Pass a tensor, "
            f"array or list of shape {self._shape}."
        )


def _plain(item: Any) -> Any:
    return item.tolist() if isinstance(item, torch.Tensor) else item


def _other_shapes(num_envs: int, shape: tuple[int, ...]) -> set[tuple[int, ...]]:
    """The shapes that can only mean ``(num_envs, *shape)``."""
    row_shapes = {(), (1,)} if shape in ((), (1,)) else {shape}
    batched = {(num_envs, *row_shape) for row_shape in row_shapes}
    return batched | row_shapes if num_envs == 1 else batched


def _limits(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, space.dtype), np.ones(space.shape, space.dtype)
    count = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.asarray(space.start), np.asarray(space.start + count - 1)


def _leaves_of(space: Space, path: str, num_envs: int, device: torch.device, clip: bool) -> Tree:
    if isinstance(space, spaces.Dict):
        return {
            k: _leaves_of(s, f"{path}[{k!r}]", num_envs, device, clip) for k, s in space.items()
        }
    if isinstance(space, spaces.Tuple):
        return tuple(
            _leaves_of(s, f"{path}[{i}]", num_envs, device, clip) for i, s in enumerate(space)
        )
    return _Leaf(space, path, num_envs, device, clip)


def _read(leaves: Tree, value: Any, path: str, ignored: Rows | None) -> Tree:
    if isinstance(leaves, _Leaf):
        return leaves.read(value, ignored)
    if isinstance(leaves, dict):
        if not isinstance(value, Mapping) or set(value.keys()) != set(leaves):
            got = list(value.keys()) if isinstance(value, Mapping) else type(value).__name__
            raise ValueError(f"{path} must be a dict with the keys {list(leaves)}, not {got}.")
        return {k: _read(sub, value[k], f"{path}[{k!r}]", ignored) for k, sub in leaves.items()}
    if not isinstance(value, tuple | list) or len(value) != len(leaves):
        got = f"{len(value)} parts" if isinstance(value, tuple | list) else type(value).__name__
        raise ValueError(f"{path} must be a tuple of {len(leaves)} batched parts, not {got}.")
    return tuple(_read(sub, value[i], f"{path}[{i}]", ignored) for i, sub in enumerate(leaves))


def _with_bounds(space: Space, low: Any, high: Any) -> Space:
    bounded: list[Space] = []

    def bound(leaf: Any) -> Space:
        if not isinstance(leaf, spaces.Box):
            return leaf  # type: ignore[no-any-return]
        if not {low.shape, high.shape} <= {(), leaf.shape}:
            raise ValueError(
                f"action_bounds has shapes {low.shape} and {high.shape}, but an action has shape "
                f"{leaf.shape}. Pass two numbers, or two arrays of that shape."
            )
        lows, highs = (np.full(leaf.shape, limit, leaf.dtype) for limit in (low, high))
        bounded.append(spaces.Box(lows, highs, dtype=lows.dtype.type))
        return bounded[-1]

    result = map_space(bound, space)
    if not bounded:
        raise ValueError(f"action_bounds needs a Box, but actions are {space}. Leave it out.")
    return result
