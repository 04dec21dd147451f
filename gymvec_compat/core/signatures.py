"""What a task's own functions accept."""

import inspect
from collections.abc import Callable
from typing import Any


def takes_keyword(function: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(function).parameters
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
