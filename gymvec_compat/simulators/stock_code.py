"""Telling a simulator's own code, whose writes are known, from a task's."""

import types
from collections.abc import Iterable
from typing import Any


def are_stock(
    objects: Iterable[Any], modules: tuple[str, ...], methods: Iterable[str] = ()
) -> bool:
    """Whether all are of classes from ``modules``, with none of ``methods`` replaced."""
    return all(
        type(each).__module__.startswith(modules) and vars(each).keys().isdisjoint(methods)
        for each in objects
    )


def is_function_of(function: Any, modules: tuple[str, ...]) -> bool:
    """Judged by where its code lives, since a task's decorator can borrow a stock name."""
    function = getattr(function, "__func__", function)
    while isinstance(function, types.FunctionType):
        if not str(function.__globals__.get("__name__")).startswith(modules):
            return False
        if not hasattr(function, "__wrapped__"):
            return True
        function = function.__wrapped__
    return False
