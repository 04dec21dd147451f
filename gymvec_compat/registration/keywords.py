"""Checking the keywords of ``make_vec`` before the task is built, which can take minutes."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from gymnasium.envs.registration import EnvSpec

from gymvec_compat.core.options import MakeOptions, suggestion

_OURS = (*MakeOptions.__annotations__, "num_envs")


def check_keywords(spec: EnvSpec, given: Iterable[str], creator: Callable[..., Any]) -> None:
    """Refuse a keyword that ``creator`` cannot take, or that is a slip for one of ours."""
    named, takes_others = _parameters(creator)
    if takes_others:
        check_spelling(spec, given, named)
    elif unknown := _unknown(spec, given, named):
        raise TypeError(
            f"Neither make_vec() nor {spec.id} reads the keywords {unknown}."
            f"{suggestion(unknown[0], (*_OURS, *named))} Leave them out. A setting of the task's "
            "config goes in cfg= or overrides=."
        )


def check_spelling(spec: EnvSpec, given: Iterable[str], named: Iterable[str]) -> None:
    """Refuse a keyword that is close to one of ours, unless the task has ``named`` it."""
    for name in _unknown(spec, given, named):
        if hint := suggestion(name, _OURS, cutoff=0.75):
            raise TypeError(f"make_vec() does not know {name!r}, and nor does {spec.id}.{hint}")


def _unknown(spec: EnvSpec, given: Iterable[str], named: Iterable[str]) -> list[str]:
    return sorted({*given} - {*_OURS, *named, *spec.kwargs})


def _parameters(creator: Callable[..., Any]) -> tuple[list[str], bool]:
    """The keywords that ``creator`` and its bases name, and whether it may read others."""
    own = inspect.signature(creator).parameters.values()
    named = [each.name for each in own if each.kind is not each.VAR_KEYWORD]
    # Isaac Lab's own env classes take **kwargs only to drop them.
    if len(named) == len(own) or getattr(creator, "__module__", "").startswith("isaaclab.envs."):
        return named, False
    for base in getattr(creator, "__mro__", ()):
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            named += inspect.signature(constructor).parameters
    return named, True
