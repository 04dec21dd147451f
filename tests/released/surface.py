"""What a version offers to programs. At a release, ``python surface.py`` prints it, to be kept."""

import argparse
import enum
import importlib
import inspect
import json

import gymvec_compat
from gymvec_compat.testing import CounterTask, SameStepCounterEnv

_MODULES = ("", ".wrappers", ".trainers", ".evaluation", ".testing", ".testing.strategies")
_MODULES += (".simulators", ".tasks")


def surface():
    """The arguments of each public name, method and command. ``None`` for any other value."""
    found = {}
    for module in (importlib.import_module(f"gymvec_compat{name}") for name in _MODULES):
        for name in getattr(module, "__all__", None) or _own_names(module):
            found |= _entries(f"{module.__name__}.{name}", getattr(module, name))
    with gymvec_compat.wrap(SameStepCounterEnv(CounterTask())) as envs:
        found |= _entries("envs.unwrapped", type(envs.unwrapped))
        found |= {f"envs.unwrapped.{n}": None for n in vars(envs.unwrapped) if n[0] != "_"}
        del found["envs.unwrapped"]  # only wrap() makes one
    for command in ("demo", "check", "evaluate"):
        parser = argparse.ArgumentParser()
        importlib.import_module(f"gymvec_compat.cli.{command}").add_arguments(parser)
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                found[f"gymvec-compat {command} {flag}"] = None
    return found


def _own_names(module):
    own = (n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__)
    return [name for name in own if name[0] != "_"]


def _entries(name, value):
    found = {name: _arguments(value)}
    for base in reversed(value.__mro__) if inspect.isclass(value) else ():
        if base.__module__.startswith("gymvec_compat"):
            members = (member for member in vars(base) if member[0] != "_")
            found |= {f"{name}.{member}": _arguments(getattr(value, member)) for member in members}
    return found


def _arguments(value):
    is_called = inspect.isclass(value) and not issubclass(value, enum.Enum)
    function = value.__init__ if is_called else value
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return None
    return [
        str(each.replace(annotation=each.empty))
        if each.kind is not each.KEYWORD_ONLY
        else f"keyword {each.replace(annotation=each.empty)}"
        for each in inspect.signature(function).parameters.values()
    ]


if __name__ == "__main__":
    entries = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in surface().items())
    print("{", ",\n".join(entries), "}", sep="\n")
