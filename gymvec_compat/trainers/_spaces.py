"""Observation groups and action spaces, as trainers know them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.spaces import Space, map_space
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.errors import UnsupportedError

BOUND_ACTIONS = "Pass action_bounds=(low, high), such as (-1.0, 1.0), to this call or to make_vec."


class Groups:
    """Isaac Lab's convention: the actor sees the group ``policy``, and the critic ``critic``.

    An observation without a ``policy`` group is the actor's as a whole.
    """

    def __init__(self, space: Any) -> None:
        self._has_groups = isinstance(space, spaces.Dict) and "policy" in space.spaces
        self.policy_space: Space = space["policy"] if self._has_groups else space
        self.critic_space: Space | None = space.spaces.get("critic") if self._has_groups else None

    def policy(self, obs: Tree) -> Tree:
        return obs["policy"] if self._has_groups else obs

    def critic(self, obs: Tree) -> Tree:
        return None if self.critic_space is None else obs["critic"]


def check_actions(space: Space, trainer: str, *kinds: type[Space]) -> None:
    """Refuse actions that ``trainer`` cannot produce."""
    if not isinstance(space, kinds):
        raise UnsupportedError(
            f"{trainer} needs actions in a {' or '.join(kind.__name__ for kind in kinds)}, but "
            f"this env's are {space}. Map them with gymvec_compat.wrappers.TransformAction, or "
            "join a multi-agent task's with Isaac Lab's multi_agent_to_single_agent."
        )
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and space.start.any():
        raise UnsupportedError(
            f"{trainer} counts actions from 0, but this env's are {space}. Shift them with "
            "gymvec_compat.wrappers.TransformAction."
        )


def named(tree: Any) -> Mapping[str, Any] | None:
    """The parts of a dict or tuple, or of such a space, under string keys. ``None`` for a leaf."""
    if isinstance(tree, torch.Tensor):
        return None
    if isinstance(tree, Mapping):
        return tree
    if isinstance(tree, tuple | list | spaces.Tuple):
        return {str(index): part for index, part in enumerate(tree)}
    return None


def as_floats(space: Space, applies: Callable[[Any], bool]) -> Space:
    """``space`` with float32 in each Box whose dtype ``applies``."""

    def convert(leaf: Any) -> Any:
        if not (isinstance(leaf, spaces.Box) and applies(leaf.dtype)):
            return leaf
        with np.errstate(over="ignore"):
            return spaces.Box(leaf.low.astype(np.float32), leaf.high.astype(np.float32))

    return map_space(convert, space)


def for_networks(tree: Tree) -> Tree:
    """``tree`` with dicts for its tuples and without doubles, which networks do not take."""
    if (parts := named(tree)) is not None:
        return {key: for_networks(part) for key, part in parts.items()}
    return tree.float() if tree.dtype is torch.float64 else tree
