"""The vector entry points: this module has one attribute for each id.

An entry point is told nothing of its spec, so the id has to be part of it. As a string rather
than a callable, it leaves specs fit for JSON.
"""

import functools
from collections.abc import Callable
from typing import Any

from gymvec_compat.registration.registry import make_registered


def __getattr__(task_id: str) -> Callable[..., Any]:
    if task_id.startswith("_"):
        raise AttributeError(task_id)
    return functools.partial(make_registered, task_id)
