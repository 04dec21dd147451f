"""What a wrapper can learn from the layers beneath it."""

import warnings
from typing import Any

from gymnasium.vector import AutoresetMode

from gymvec_compat.core.describe import Envs, describe


def find(envs: Envs, name: str, default: Any = None) -> Any:
    """The attribute ``name`` of the outermost layer that has it."""
    return describe(envs).find(name, default)


def mode_of(envs: Envs) -> AutoresetMode:
    mode = describe(envs).mode
    if mode is None:
        warnings.warn(
            f"{envs} has no metadata['autoreset_mode'], so Gymnasium's default, Next-Step, is "
            "assumed. Set that key, or use gymvec_compat.wrap(env, native_mode=...).",
            stacklevel=4,
        )
        return AutoresetMode.NEXT_STEP
    return mode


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

    def _holder(self, wrapper: Any) -> Any:
        for layer in describe(wrapper.env).layers:
            if hasattr(layer, self._name):
                return layer
        raise AttributeError(f"Neither {wrapper.unwrapped} nor its wrappers have {self._name!r}.")
