"""Wrappers that change actions on their way to the env."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.spaces import Space, check_array_space, map_space
from gymvec_compat.arrays.transfer import from_numpy
from gymvec_compat.arrays.trees import tree_leaves
from gymvec_compat.core.describe import Envs
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.wrappers.base import Wrapper, check_function, declared_space


class TransformAction(Wrapper):
    """Applies ``func`` to each batch of actions.

    Args:
        env: The vector env.
        func: Takes a copy of the batch, fitted to the declared space, in the env's array type.
        action_space: The batched space of what it takes, if that differs from the env's.
        single_action_space: The same for one row. Either of the two is enough.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> task = testing.CounterTask(uses_actions=True)  # A positive action earns 1 more.
        >>> envs = wrappers.TransformAction(wrap(testing.SameStepCounterEnv(task)), lambda a: -a)
        >>> _ = envs.reset()
        >>> envs.step([1, -1, 1])[1]
        tensor([1., 2., 1.])
    """

    _uses_info = False

    def __init__(
        self,
        env: Envs,
        func: Callable[[Any], Any],
        action_space: Space | None = None,
        single_action_space: Space | None = None,
    ) -> None:
        super().__init__(env)
        check_function(func)
        self.func = func
        single = declared_space("action", action_space, single_action_space, self.num_envs)
        if single is not None:
            self.set_action_space(single)
        check_array_space(self.single_action_space)

    def _process_actions(self, actions: Any) -> Any:
        return self.func(self._for_env(self._read_actions(actions)))


class _BoxActions(Wrapper):
    """Changes each Box of the action space, with constants worked out beforehand."""

    _uses_info = False

    def __init__(self, env: Envs) -> None:
        super().__init__(env)
        prepared: list[list[torch.Tensor]] = []

        def prepare(leaf: Any) -> Any:
            space, constants = self._prepare(leaf) if isinstance(leaf, spaces.Box) else (leaf, ())
            prepared.append([from_numpy(np.asarray(each, leaf.dtype)) for each in constants])
            return space

        self.set_action_space(map_space(prepare, env.single_action_space))
        self._constants = prepared
        if not any(prepared):
            raise TypeError(
                f"{type(self).__name__} needs a Box, but actions are {env.single_action_space}. "
                "Leave it out."
            )

    def _prepare(self, box: Any) -> tuple[spaces.Box, tuple[Any, ...]]:
        """The new space, and the constants."""
        raise NotImplementedError

    def _change(self, actions: torch.Tensor, constants: list[torch.Tensor]) -> None:
        raise NotImplementedError

    def before_step(self, actions: Any) -> Any:
        for tensor, constants in zip(tree_leaves(actions), self._constants, strict=True):
            if constants:
                constants[:] = [each.to(tensor.device) for each in constants]
                self._change(tensor, constants)
        return actions


class ClipAction(_BoxActions):
    """Accepts any numbers, and clips them to the bounds of each Box of the env's action space.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> envs = wrappers.ClipAction(wrap(testing.SameStepCounterEnv()))
        >>> envs.env.single_action_space, envs.single_action_space
        (Box(-1.0, 1.0, (1,), float32), Box(-inf, inf, (1,), float32))
    """

    def _prepare(self, box: Any) -> tuple[spaces.Box, tuple[Any, ...]]:
        low, high = -np.inf, np.inf
        if box.dtype.kind in "iu":
            low, high = np.iinfo(box.dtype).min, np.iinfo(box.dtype).max
        elif box.dtype.kind == "b":
            low, high = 0, 1
        return spaces.Box(low, high, box.shape, box.dtype), (box.low, box.high)

    def _change(self, actions: torch.Tensor, constants: list[torch.Tensor]) -> None:
        actions.clamp_(*constants)


class RescaleAction(_BoxActions):
    """Maps actions from ``[min_action, max_action]`` onto the bounds of each Box. No clipping.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> task = testing.CounterTask(uses_actions=True)  # A positive action earns 1 more.
        >>> envs = wrappers.RescaleAction(wrap(testing.SameStepCounterEnv(task)), 0, 10)
        >>> _ = envs.reset()
        >>> envs.step([1, 4, 6])[1]
        tensor([1., 1., 2.])
    """

    def __init__(self, env: Envs, min_action: Any, max_action: Any) -> None:
        self.min_action, self.max_action = min_action, max_action
        super().__init__(env)

    def _prepare(self, box: Any) -> tuple[spaces.Box, tuple[Any, ...]]:
        if box.dtype.kind != "f":
            raise TypeError(f"RescaleAction needs floats, not {box}. Use TransformAction.")
        low, high = self._bounds_like(box)
        for new, old in ((low, box.low), (high, box.high)):
            if (new != old)[np.isinf(new) | np.isinf(old)].any():
                raise UnsupportedError(
                    f"RescaleAction cannot map [{self.min_action}, {self.max_action}] onto {box}: "
                    "only one of them is infinite. Declare the env's range with "
                    "action_bounds=(low, high)."
                )
        # Where a side is infinite, actions are only shifted, so that the finite side fits.
        with np.errstate(all="ignore"):
            width = box.high.astype(np.longdouble) - box.low
            slope = np.where(np.isfinite(width), (high - low) / width, 1).astype(box.dtype)
            shift = np.where(np.isfinite(high), high - box.high, 0)
            shift = np.where(np.isfinite(low), low - slope * box.low, shift)
        space = spaces.Box(low.astype(box.dtype), high.astype(box.dtype), dtype=box.dtype)
        if (is_fixed := width == 0).any():
            # An element with one allowed value gets that value, whatever the action.
            return space, (np.where(is_fixed, 0, shift), slope, np.where(is_fixed, box.low, 0))
        return space, (shift, slope)

    def _bounds_like(self, box: spaces.Box) -> tuple[Any, Any]:
        given = f"min_action={self.min_action!r} and max_action={self.max_action!r}"
        try:
            bounds = [
                np.asarray(_plain(each), float) for each in (self.min_action, self.max_action)
            ]
        except (TypeError, ValueError):
            bounds = None
        if bounds is None or any(bound.shape not in ((), box.shape) for bound in bounds):
            raise ValueError(f"{given} must be numbers, or arrays of shape {box.shape}.")
        low, high = (np.full(box.shape, bound) for bound in bounds)
        if not (low < high).all():
            raise ValueError(f"{given} are not a range. Make min_action the smaller everywhere.")
        return low, high

    def _change(self, actions: torch.Tensor, constants: list[torch.Tensor]) -> None:
        shift, slope, *fixed = constants
        actions.sub_(shift).div_(slope)
        if fixed:
            actions.add_(*fixed)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, torch.Tensor) else value
