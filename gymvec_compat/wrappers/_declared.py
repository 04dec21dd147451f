"""The spaces that a ``Transform`` wrapper is told of."""

from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from gymvec_compat.arrays.spaces import Space, check_array_space, unbatch_space


def declared_space(
    kind: str, batched: Space | None, single: Space | None, num_envs: int
) -> Space | None:
    """One row's space, from whichever of ``<kind>_space`` and ``single_<kind>_space`` was given."""
    for name, space in ((f"{kind}_space", batched), (f"single_{kind}_space", single)):
        if space is not None and not isinstance(space, spaces.Space):
            raise TypeError(f"{name}={space!r} is not a space. Pass one from gymnasium.spaces.")
    if single is None:
        return None if batched is None else unbatch_space(batched, num_envs)
    if batched is not None and batched != batch_space(single, num_envs):
        raise ValueError(
            f"{kind}_space={batched} is not {num_envs} rows of single_{kind}_space={single}. "
            f"Pass single_{kind}_space alone."
        )
    return check_array_space(single)


def check_function(func: object) -> None:
    if not callable(func):
        raise TypeError(f"func={func!r} is not callable. Pass a function that takes a batch.")
