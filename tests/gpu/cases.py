"""The list of the CUDA tests. They are plain functions, so that they also run without pytest."""

import functools
import importlib
import itertools

_MODULES = ("transfers", "wrappers", "mocks", "endings")
_CASES = {}


def case(**axes):
    """Lists a function of a device, once for each combination. An axis is a dict by name."""

    def add(function):
        for names in itertools.product(*axes.values()):
            values = {axis: axes[axis][name] for axis, name in zip(axes, names, strict=True)}
            _CASES["-".join((function.__name__, *names))] = functools.partial(function, **values)
        return function

    return add


def all_cases():
    for module in _MODULES:
        importlib.import_module(f"tests.gpu.{module}")
    return _CASES


def named(*values):
    """An axis of classes, modes or strings."""
    return {getattr(each, "__name__", getattr(each, "value", each)): each for each in values}
