"""One run of one of Isaac Lab's scripts, with some of its globals replaced."""

from types import ModuleType
from typing import Any

from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.hooks import Hooks


class Script:
    """A method that is named as one of the script's globals can take its place."""

    def __init__(self, script: ModuleType) -> None:
        self._script = script
        self._stock: dict[str, Any] = dict(vars(script))

    def replacing(self, *names: str) -> Hooks:
        if missing := [name for name in names if name not in self._stock]:
            raise UnsupportedError(
                f"This Isaac Lab's {self._script.__name__} has no {missing[0]} to replace. Install "
                "isaaclab==3.0.0."
            )
        return Hooks((self._script, name, getattr(self, name)) for name in names)
