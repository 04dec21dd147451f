"""The rules on what an env says of itself."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from gymvec_compat.testing._checker.batches import ARRAY_SPACES, leaf_spaces
from gymvec_compat.testing._checker.verdicts import Broken

_SPACES = ("observation_space", "action_space")


def check_attributes(envs: Any) -> None:
    """Without these nothing can run."""
    size = getattr(envs, "num_envs", None)
    if not isinstance(size, int | np.integer) or size < 1:
        raise Broken("num_envs", expected="a whole number, 1 or more", got=repr(size))
    for name in (*_SPACES, *(f"single_{name}" for name in _SPACES)):
        if not isinstance(space := getattr(envs, name, None), gym.Space):
            raise Broken(name, expected="a gymnasium.Space", got=repr(space))


def spaces_fault(envs: Any) -> Broken | None:
    for name in _SPACES:
        expected = batch_space(getattr(envs, f"single_{name}"), envs.num_envs)
        got = getattr(envs, name)
        # The rows of an observation space may have bounds of their own.
        is_strict = name == "action_space"
        if _layout(got, is_strict) != _layout(expected, is_strict):
            return Broken(f"{name} is not the batch of single_{name}", None, None, expected, got)
    return None


def mode_fault(envs: Any) -> Broken | None:
    declared = (getattr(envs, "metadata", None) or {}).get("autoreset_mode")
    if not isinstance(declared, AutoresetMode):
        return Broken("metadata['autoreset_mode']", None, None, "an AutoresetMode", repr(declared))
    attribute = getattr(envs, "autoreset_mode", declared)
    if attribute not in (declared, declared.value):
        what = "The attribute autoreset_mode contradicts the metadata"
        return Broken(what, None, None, declared, attribute)
    return None


def _layout(space: Any, with_bounds: bool) -> dict[str, Any]:
    def describe(leaf: Any) -> Any:
        if not isinstance(leaf, ARRAY_SPACES):
            return type(leaf)
        has_bounds = with_bounds and isinstance(leaf, gym.spaces.Box)
        return leaf.shape, leaf.dtype, has_bounds and (leaf.low.tolist(), leaf.high.tolist())  # type: ignore[union-attr]

    return {path: describe(leaf) for path, leaf in leaf_spaces(space).items()}
