"""A run's ``run.json`` and ``params/*.yaml`` as plain data. Python's tags stay text."""

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_PYTHON = "tag:yaml.org,2002:python/"
#: Beside its values, a saved tensor holds its address and its device, as pickled texts.
_WHERE_A_TENSOR_WAS = re.compile(rb"X[\x01-\x20]\0\0\0(\d{6,}|cpu|cuda:\d+)")


@dataclass(frozen=True)
class Tagged:
    """What a ``!!python/`` tag describes. It is never imported or called."""

    #: Such as ``name`` or ``object/apply``.
    kind: str
    name: str
    contents: Any

    def __repr__(self) -> str:
        return f"{self.name}({self.contents or ''})" if self.kind != "name" else self.name


def read_settings(path: Path) -> dict[str, Any] | None:
    """``None`` if there is no such file."""
    if not path.exists():
        return None
    try:
        text = path.read_bytes()
        settings = json.loads(text) if path.suffix == ".json" else _parse_yaml(text)
        if not isinstance(settings, dict):
            raise ValueError("it holds no mapping")
        sum(1 for _ in entries(settings))  # An alias can make a mapping hold itself.
    except (ValueError, TypeError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise ValueError(f"{path} is damaged: {cause}. Restore it, or move it away.") from error
    return settings


def as_saved(value: Any) -> Any:
    """What reading would give, had ``value`` been saved with ``yaml.dump``."""
    import yaml

    node = yaml.representer.Representer(sort_keys=False).represent_data(value)
    return _loader()("").construct_document(node)


def entries(value: Any, key: Any = None) -> Iterator[tuple[Any, Any]]:
    """Each value that is no dict, list or tuple, with the nearest key above it."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield from entries(each, name)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from entries(each, key)
    else:
        yield key, value


def _parse_yaml(text: bytes) -> Any:
    import yaml  # It comes with the simulators that write these files.

    try:
        return yaml.load(text, _loader())
    except yaml.YAMLError as error:
        raise ValueError(error) from error


@functools.cache
def _loader() -> Any:
    import yaml

    class Loader(yaml.SafeLoader):  # type: ignore[misc]
        pass

    Loader.add_multi_constructor(_PYTHON, _construct)
    return Loader


def _construct(loader: Any, suffix: str, node: Any) -> Any:
    read = getattr(loader, f"construct_{node.id}")
    contents = read(node) if node.id == "scalar" else read(node, deep=True)
    kind, _, name = suffix.partition(":")
    if kind == "tuple":
        return tuple(contents)
    if name == "builtins.slice":
        return slice(*contents)
    if name == "torch.storage._load_from_bytes":
        contents = [_WHERE_A_TENSOR_WAS.sub(b"", each) for each in contents]
    return Tagged(kind, name.replace("numpy._core", "numpy.core"), contents)
