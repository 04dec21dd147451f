"""What a source env does by itself when a row ends."""

from typing import Any

from gymnasium.vector import AutoresetMode

from gymvec_compat.core.options import Options, parse_mode
from gymvec_compat.errors import UnsupportedError


def native_mode(env: Any, options: Options, default: AutoresetMode | None = None) -> AutoresetMode:
    declared = _declared_mode(env)
    if declared is not None and options.native_mode not in (None, declared):
        raise ValueError(
            f"native_mode={options.native_mode} contradicts the env, which declares {declared}. "
            "Leave native_mode out, or correct the env's metadata['autoreset_mode']."
        )
    mode = declared or options.native_mode or default
    if mode is None:
        raise UnsupportedError(
            f"{type(env).__name__} has no metadata['autoreset_mode'], so what it does when a row "
            "ends is unknown. Pass native_mode='SameStep', 'NextStep' or 'Disabled'."
        )
    return mode


def _declared_mode(env: Any) -> AutoresetMode | None:
    base = getattr(env, "unwrapped", env)
    metadata = getattr(env, "metadata", None) or {}
    mode = metadata.get("autoreset_mode")
    # Gymnasium 1.2 writes the mode into a dict that all vector envs of one task share, so the
    # attribute is the better witness, unless a wrapper has metadata of its own.
    if not metadata or metadata is getattr(base, "metadata", None):
        mode = getattr(base, "autoreset_mode", mode)
    return None if mode is None else parse_mode("The env's autoreset_mode", mode)
