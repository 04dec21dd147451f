"""What a version offers to programs. At a release, ``python surface.py`` prints it, to be kept."""

import argparse
import enum
import importlib
import inspect
import json
import pkgutil
import re
from pathlib import Path

import gymvec_compat
from gymvec_compat.core.options import OPTION_NAMES
from gymvec_compat.testing import CounterTask, SameStepCounterEnv

_API = Path(__file__).parents[2] / "docs/api.md"
#: The manual's directives: each one's kind, its target, and the names after ``:members:``, if any.
_DIRECTIVES = re.findall(
    r"^\.\. auto(\w+):: ([\w.]+).*\n(?: +:members:(.*))?",
    _API.read_text(encoding="utf-8"),
    re.MULTILINE,
)


def shown():
    """The full names that the manual's API page shows."""
    names = []
    for kind, target, members in _DIRECTIVES:
        if kind == "module":
            names += [f"{target}.{each}" for each in re.findall(r"\w+", members) or _all(target)]
        else:
            names.append(target)
    return names


def exported():
    """The full names that the page's modules export. One object may have several."""
    modules = (target for kind, target, _ in _DIRECTIVES if kind == "module")
    return [f"{module}.{name}" for module in modules for name in _all(module)]


def surface():
    """The arguments of each public name, method, option and command. ``None`` if it has none."""
    found = {f"wrap option {name}": None for name in OPTION_NAMES}
    for name in exported() + [each for each in shown() if not _needs_a_trainer(each)]:
        found |= _entries(name, pkgutil.resolve_name(name))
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


def _needs_a_trainer(name):
    """Such a module imports its library. The manual's build finds these names."""
    return re.fullmatch(r"gymvec_compat\.trainers\.\w+\.\w+", name)


def _all(name):
    module = importlib.import_module(name)
    if hasattr(module, "__all__"):
        return module.__all__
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
