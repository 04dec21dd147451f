"""Where a task's config differs from the one that a run saved, and making it the same."""

import copy
import enum
import os
import pkgutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

from gymvec_compat.workflows.checkpoints.settings import Tagged, as_saved, entries

Place: TypeAlias = tuple[Any, ...]

ABSENT = Tagged("name", "absent", None)
#: The last part of the place of a mapping's order, which is that of observation terms, say.
_ORDER = "(order)"
#: These say how a run was started, watched and logged. They are no part of its task.
_OF_THE_RUN = {
    *[(name,) for name in ("seed", "log_dir", "viewer", "video_recorders", "compute_final_obs")],
    *[(name,) for name in ("export_io_descriptors", "ui_window_class_type")],
    *[("sim", name) for name in ("device", "log_dir", "visualizer_cfgs", "nan_guard")],
    ("scene", "num_envs"),
    ("scene", "terrain", "num_envs"),
}
#: Isaac Lab's cloner writes these, from the number of envs.
_OF_THE_CLONER = (("spawn_path",), ("spawn_paths",))


class CannotRebuild(Exception):
    """The saved value describes an object, and does not say its class."""


@dataclass(frozen=True)
class Difference:
    place: Place
    here: Any
    saved: Any

    @property
    def name(self) -> str:
        return ".".join(map(str, ("env", *self.place)))

    @property
    def is_in_kind(self) -> bool:
        """Whether more differs than a plain value: a field, a config, a function or a file."""
        values = self.here, self.saved
        return ABSENT in values or _has_mapping(values) or bool(self.code_and_files())

    def is_within(self, places: Any) -> bool:
        """``places`` hold text, as overrides do."""
        parts = tuple(map(str, self.place))
        return any(parts[: len(each)] == tuple(map(str, each)) for each in places)

    def describe(self, here: str) -> str:
        return f"{self.name} = {_short(self.saved)} ({here}: {_short(self.here)})"

    def code_and_files(self) -> list[str]:
        """The functions and files that the saved value names. A file may hold a network."""
        found = [value for _, value in entries(self.saved) if value is not ABSENT]
        names = [each.name for each in found if isinstance(each, Tagged) and each.kind == "name"]
        texts = [each for each in found if isinstance(each, str) and self.place[-1] != _ORDER]
        return names + [each for each in texts if {*each} & {*":/"} or os.path.exists(each)]


def settings_of(cfg: Any) -> dict[str, Any]:
    """What the ``env.yaml`` of ``cfg`` would hold: Isaac Lab's, or else mjlab's."""
    return dict(as_saved(cfg.to_dict() if hasattr(cfg, "to_dict") else asdict(cfg)))


def differences(here: Any, saved: Any, place: Place = ()) -> Iterator[Difference]:
    if place in _OF_THE_RUN or place[-1:] in _OF_THE_CLONER:
        return
    if isinstance(here, dict) and isinstance(saved, dict):
        for key in here | saved:
            yield from differences(here.get(key, ABSENT), saved.get(key, ABSENT), (*place, key))
        orders = [key for key in here if key in saved], [key for key in saved if key in here]
        if orders[0] != orders[1]:
            yield Difference((*place, _ORDER), *orders)
    elif _is_sequence(here) and _is_sequence(saved) and len(here) == len(saved):
        parts = [
            found
            for index, pair in enumerate(zip(here, saved, strict=True))
            for found in differences(*pair, (*place, index))
        ]
        yield from parts if _has_mapping(here) or not parts else [Difference(place, here, saved)]
    elif here != saved and repr(here) != repr(saved):  # A NaN differs from itself.
        yield Difference(place, here, saved)


def with_saved(cfg: Any, difference: Difference, depth: int = 0) -> Any:
    """A copy of ``cfg`` with the saved value. Trust its ``code_and_files`` first.

    Each object on the way is copied, since two terms may share one.
    """
    key, is_last = difference.place[depth], depth + 1 == len(difference.place)
    copied = list(cfg) if _is_sequence(cfg) else copy.copy(cfg)
    parts: Any = copied if isinstance(copied, dict | list) else vars(copied)
    if not is_last:
        parts[key] = with_saved(parts[key], difference, depth + 1)
    elif key == _ORDER:
        for name in difference.saved:
            parts[name] = parts.pop(name)
    elif ABSENT not in (difference.here, difference.saved):
        field = getattr(cfg, "__dataclass_fields__", {}).get(key)
        parts[key] = _value(difference.saved, parts[key], str(field and field.type))
    elif not isinstance(cfg, dict):
        raise CannotRebuild  # The config's class has gained or lost a field since the run.
    elif difference.saved is ABSENT:
        del parts[key]
    else:
        parts[key] = _value(difference.saved, None, "")
    return tuple(copied) if isinstance(cfg, tuple) else copied


def _value(saved: Any, old: Any, declared: str) -> Any:
    if isinstance(old, enum.Enum):
        members = (each for each in type(old) if saved in (each.value, as_saved(each)))
        return next(members, saved)
    if isinstance(saved, Tagged) and saved.kind == "name":
        try:
            return pkgutil.resolve_name(saved.name)
        except (ImportError, AttributeError, ValueError) as error:
            raise CannotRebuild from error
    # A config object is saved as a mapping too.
    takes_mapping = "dict" in declared.lower() and "Cfg" not in declared
    has_object = any(isinstance(each, Tagged) for _, each in entries(saved))
    if has_object or (_has_mapping(saved) and not takes_mapping):
        raise CannotRebuild
    return copy.deepcopy(saved)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple)


def _has_mapping(value: Any) -> bool:
    return any(map(_has_mapping, value)) if _is_sequence(value) else isinstance(value, dict)


def _short(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 or isinstance(value, str) else f"{text[:59]}…"
