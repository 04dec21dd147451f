"""What a source env does by itself when a row ends."""

from typing import Any

from gymnasium.vector import AutoresetMode

from gymvec_compat.core.layers import declared_mode
from gymvec_compat.core.options import Options
from gymvec_compat.errors import UnsupportedError


def native_mode(env: Any, options: Options, default: AutoresetMode | None = None) -> AutoresetMode:
    declared = declared_mode(env)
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
