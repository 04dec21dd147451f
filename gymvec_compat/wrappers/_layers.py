"""What a wrapper can learn from the layers beneath it."""

import warnings
from collections.abc import Iterator
from typing import Any, TypeAlias

from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from gymvec_compat.core.options import parse_mode

Envs: TypeAlias = VectorEnv[Any, Any, Any]


def layers(envs: Envs) -> Iterator[Envs]:
    """``envs`` and all that it wraps, from the outside in."""
    yield envs
    if isinstance(envs, VectorWrapper):
        yield from layers(envs.env)


def find(envs: Envs, name: str, default: Any = None) -> Any:
    """The attribute ``name`` of the outermost layer that has it."""
    return next((getattr(layer, name) for layer in layers(envs) if hasattr(layer, name)), default)


def mode_of(envs: Envs) -> AutoresetMode:
    mode = envs.metadata.get("autoreset_mode")
    # All of Gymnasium 1.2's vector envs of one task share their metadata, but not this attribute.
    if envs.metadata is envs.unwrapped.metadata:
        mode = getattr(envs.unwrapped, "autoreset_mode", mode)
    if mode is None:
        warnings.warn(
            f"{envs} has no metadata['autoreset_mode'], so Gymnasium's default, Next-Step, is "
            "assumed. Set that key, or use gymvec_compat.wrap(env, native_mode=...).",
            stacklevel=4,
        )
        return AutoresetMode.NEXT_STEP
    return parse_mode("The env's autoreset_mode", mode)


class Forwarded:
    """An attribute of a layer beneath. Gymnasium's own wrappers forward none of them."""

    def __init__(self, settable: bool = False) -> None:
        self._settable = settable

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, wrapper: Any, owner: type | None = None) -> Any:
        if wrapper is None:
            return self
        if self._name in vars(wrapper):
            return vars(wrapper)[self._name]
        return getattr(self._holder(wrapper), self._name)

    def __set__(self, wrapper: Any, value: Any) -> None:
        if self._settable:
            setattr(self._holder(wrapper), self._name, value)
        else:
            vars(wrapper)[self._name] = value

    def _holder(self, wrapper: Any) -> Envs:
        for layer in layers(wrapper.env):
            if hasattr(layer, self._name):
                return layer
        raise AttributeError(f"Neither {wrapper.unwrapped} nor its wrappers have {self._name!r}.")
