"""The spaces of one row, from an env that declares single ones, batched ones or both."""

from contextlib import suppress
from typing import Any

from gymvec_compat.arrays.spaces import Space, fit_space, layout_mismatch, unbatch_space
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.errors import UnsupportedError


def single_spaces(env: Any, sample: Tree, action_space: Space | None) -> tuple[Space, Space]:
    """The observation space, fitted to the batch ``sample``, and the action space."""
    # A shape alone cannot tell N rows from N numbers, but an observation can.
    declared = getattr(env, "observation_space", None)
    policy = sample.get("policy", sample) if isinstance(sample, dict) else sample
    are_single = declared is not None and any(
        layout_mismatch(declared, obs, env.num_envs) is None for obs in (sample, policy)
    )

    def declared_for_one_row(name: str) -> Any:
        single, space = getattr(env, f"single_{name}", None), getattr(env, name, None)
        if single is None and space is not None and not are_single:
            with suppress(UnsupportedError):
                return unbatch_space(space, env.num_envs)
        return space if single is None else single

    if action_space is None and (action_space := declared_for_one_row("action_space")) is None:
        raise UnsupportedError(
            f"{type(env).__name__} has no action space. Give it single_action_space, or pass "
            "profile=gymvec_compat.Profile(action_space=...) with the space of one row."
        )
    return fit_space(declared_for_one_row("observation_space"), sample), action_space
