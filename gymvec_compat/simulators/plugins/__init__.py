"""Adapters from other packages, found through an entry-point group.

An entry point is named after the package, module or class of the envs that it adapts. So it is
imported only when such an env is converted, and a broken one cannot affect any other.
"""

import functools
import sys
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.plugins.protocol import Simulator

GROUP = "gymvec_compat.simulators"


def find(env_class: type) -> type[Simulator] | None:
    """The adapter for the nearest of ``env_class``'s bases that has one."""
    installed = _installed(tuple(sys.path))
    for base in env_class.__mro__ if installed else ():
        parts = _normalised(f"{base.__module__}.{base.__qualname__}").split(".")
        for length in range(len(parts), 0, -1):
            if claims := installed.get(".".join(parts[:length])):
                return _load(env_class, claims)
    return None


@functools.lru_cache(maxsize=1)
def _installed(search_path: tuple[str, ...]) -> dict[str, list[EntryPoint]]:
    """Reading every package's metadata is slow, so it is redone only for another ``sys.path``."""
    installed: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=GROUP):
        installed.setdefault(_normalised(entry.name), []).append(entry)
    return installed


def _normalised(name: str) -> str:
    return name.lower().replace("-", "_")


def _load(env_class: type, claims: list[EntryPoint]) -> type[Simulator]:
    entry = claims[0]
    if len({each.value for each in claims}) > 1:
        raise UnsupportedError(
            f"{' and '.join(sorted(map(_describe, claims)))} both adapt {env_class.__name__}. "
            "Uninstall one, or choose with wrap(TheAdapter(env))."
        )
    try:
        adapter: Any = entry.load()
    except Exception as error:
        raise UnsupportedError(
            f"{env_class.__name__} needs {_describe(entry)}, which failed to load ({error!r}). "
            "Repair or uninstall that package."
        ) from error
    if not (isinstance(adapter, type) and issubclass(adapter, Simulator)):
        raise UnsupportedError(
            f"{env_class.__name__} needs {_describe(entry)}, which is {adapter!r}. It must be a "
            "subclass of gymvec_compat.simulators.Simulator."
        )
    return adapter


def _describe(entry: EntryPoint) -> str:
    source = f" of {entry.dist.name}" if entry.dist is not None else ""
    return f"the plugin '{entry.name} = {entry.value}'{source}"
