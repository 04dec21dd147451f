"""What can be learnt from a stack of vector wrappers."""

from collections.abc import Iterator
from typing import Any, TypeAlias

from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.wrappers import vector

from gymvec_compat.core.options import parse_mode
from gymvec_compat.errors import UnsupportedError

Envs: TypeAlias = VectorEnv[Any, Any, Any]

#: These clear the state of every row on a masked reset, or reject the mask.
MASK_BLIND_WRAPPERS = (
    vector.RecordEpisodeStatistics,
    vector.NormalizeObservation,
    vector.NormalizeReward,
)


def layers(envs: Envs) -> Iterator[Envs]:
    """``envs`` and all that it wraps, from the outside in."""
    yield envs
    if isinstance(envs, VectorWrapper):
        yield from layers(envs.env)


def lists_info(layer: Envs) -> bool:
    """Whether it is a ``DictInfoToList``: Gymnasium's, or this package's, which has the mark."""
    return isinstance(layer, vector.DictInfoToList) or hasattr(layer, "_lists_info")


def declared_mode(env: Any) -> AutoresetMode | None:
    base = getattr(env, "unwrapped", env)
    metadata = getattr(env, "metadata", None) or {}
    mode = metadata.get("autoreset_mode")
    # Gymnasium 1.2 writes the mode into a dict that all vector envs of one task share, so the
    # attribute is the better witness, unless a wrapper has metadata of its own.
    if not metadata or metadata is getattr(base, "metadata", None):
        mode = getattr(base, "autoreset_mode", mode)
    return None if mode is None else parse_mode("The env's autoreset_mode", mode)


def refuse_stale_autoresets(base: Any) -> None:
    """``base`` is the env beneath all wrappers and conversions."""
    if not isinstance(base, AsyncVectorEnv) or base.shared_memory:
        return
    if declared_mode(base) is AutoresetMode.NEXT_STEP:
        raise UnsupportedError(
            "With shared_memory=False, AsyncVectorEnv's pending autoresets survive a reset. "
            "Make it with shared_memory=True, or with another autoreset_mode."
        )
