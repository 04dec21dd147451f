"""The options of ``wrap`` and ``make_vec``, and the approximations that they can allow."""

import argparse
import difflib
import inspect
import numbers
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypedDict, get_args

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.transfer import CPU, resolve_device
from gymvec_compat.core.profile import Profile, parse_profile
from gymvec_compat.errors import ApproximationWarning, UnsupportedError

#: An editor offers these names. Other spellings of them are valid too.
Mode: TypeAlias = AutoresetMode | Literal["SameStep", "NextStep", "Disabled"] | str
Approximation: TypeAlias = Literal["commands", "interval_events", "full_reset"]

APPROXIMATIONS: tuple[str, ...] = get_args(Approximation)
#: Steps are counted in int64.
MOST_STEPS = 2**63 - 1
NO_MASKED_RESETS = (
    "This env was made with masked_resets=False, so it keeps nothing for a reset of some rows. "
    "Make it with masked_resets=True."
)


class Approximations:
    """Lets an allowed approximation through with one warning, and refuses the others."""

    def __init__(self, allowed: Iterable[str]) -> None:
        self._allowed = tuple(allowed)
        self._announced: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._allowed

    @property
    def used(self) -> frozenset[str]:
        return frozenset(self._announced)

    def use(self, name: str, cause: str, effect: str) -> None:
        """``cause`` says what is missing and names an exact way; ``effect``, what will differ."""
        if name not in self._allowed:
            raise UnsupportedError(
                f"{cause} Or pass approximate={(*self._allowed, name)!r} (to a command, "
                f"--approximate {name}) to accept that {effect}."
            )
        self.announce(name, cause, effect)

    def announce(self, name: str, cause: str, effect: str) -> None:
        """Warn once, and record that ``name`` applies."""
        if name not in self._announced:
            self._announced.add(name)
            message = f"The approximation {name!r} applies: {effect}. {cause}"
            if name not in self._allowed:  # Some libraries capture warnings, and show none.
                print(f"gymvec-compat: {message}", file=sys.stderr, flush=True)
            warnings.warn(message, ApproximationWarning, stacklevel=2)


def add_approximate_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--approximate",
        action="append",
        default=[],
        type=str.lower,
        choices=APPROXIMATIONS,
        help="an approximation to allow, where a refusal names it; repeatable",
    )


class WrapOptions(TypedDict, total=False):
    """The options of ``wrap`` as a user passes them, for editors and type checkers."""

    autoreset_mode: Mode | None
    array_type: Literal["torch", "numpy"] | None
    output_device: torch.device | str | int | None
    obs_group: str | None
    final_obs_format: Literal["dense", "object"] | None
    max_episode_steps: int | None
    action_bounds: Sequence[Any] | None
    #: Callables. mypy takes a list of a class and a ``partial`` for one of ``object``.
    wrappers: Sequence[Any] | None
    native_mode: Mode | None
    native_reset: Literal["mask"] | None
    approximate: Approximation | Iterable[Approximation] | None
    masked_resets: bool | None
    profile: Profile | None


class MakeOptions(WrapOptions, total=False):
    """Those of ``make_vec``, which also builds the task."""

    device: torch.device | str | int | None
    seed: int | None
    cfg: Any
    overrides: Sequence[str] | None
    render_mode: str | None


@dataclass(frozen=True)
class Options:
    """The options of ``wrap``, checked and with their defaults."""

    autoreset_mode: AutoresetMode
    array_type: str
    output_device: torch.device | None
    obs_group: str | None
    final_obs_format: str
    max_episode_steps: int | None
    action_bounds: tuple[Any, Any] | None
    wrappers: tuple[Callable[..., Any], ...]
    native_mode: AutoresetMode | None
    native_reset: str | None
    approximate: tuple[str, ...]
    masked_resets: bool
    profile: Profile | None


OPTION_NAMES = tuple(WrapOptions.__annotations__)


def parse_options(given: Mapping[str, Any]) -> Options:
    """Check and normalise what the user passed. ``None`` stands for an option's default."""
    for name in given:
        if name not in OPTION_NAMES:
            raise TypeError(
                f"Unknown option {name!r}.{suggestion(name, OPTION_NAMES)} "
                f"The options are {', '.join(OPTION_NAMES)}."
            )

    def parsed(name: str, parse: Callable[[str, Any], Any], default: Any = None) -> Any:
        return default if given.get(name) is None else parse(name, given[name])

    array_type = parsed("array_type", _one_of("torch", "numpy"), "torch")
    output_device = parsed("output_device", lambda name, value: resolve_device(value, name))
    if array_type == "numpy" and output_device not in (None, CPU):
        raise ValueError(
            f"output_device={given['output_device']!r} cannot hold NumPy arrays. "
            "Leave it out, or pass array_type='torch'."
        )
    mode = parsed("autoreset_mode", parse_mode, AutoresetMode.SAME_STEP)
    masked_resets = parsed("masked_resets", _switch, True)
    if mode is AutoresetMode.DISABLED and not masked_resets:
        raise ValueError(
            "masked_resets=False leaves autoreset_mode='Disabled' no way to reset the rows that "
            "end. Leave it out, or use 'SameStep' or 'NextStep'."
        )
    return Options(
        autoreset_mode=mode,
        array_type=array_type,
        output_device=CPU if array_type == "numpy" else output_device,
        obs_group=parsed("obs_group", _group_name),
        final_obs_format=parsed(
            "final_obs_format",
            _one_of("dense", "object"),
            "object" if array_type == "numpy" else "dense",
        ),
        max_episode_steps=parsed("max_episode_steps", parse_step_limit),
        action_bounds=parsed("action_bounds", _bounds),
        wrappers=parsed("wrappers", _callables, ()),
        native_mode=parsed("native_mode", parse_mode),
        native_reset=parsed("native_reset", _one_of("mask")),
        approximate=parsed("approximate", _approximation_names, ()),
        masked_resets=masked_resets,
        profile=parsed("profile", parse_profile),
    )


def parse_mode(name: str, value: Any) -> AutoresetMode:
    """An ``AutoresetMode``, its value, or its name in any case."""
    if isinstance(value, AutoresetMode):
        return value
    for mode in AutoresetMode:
        if isinstance(value, str) and _letters(value) == _letters(mode.value):
            return mode
    raise ValueError(
        f"{name}={value!r} is not an autoreset mode. Use 'SameStep', 'NextStep', 'Disabled' "
        "or a gymnasium.vector.AutoresetMode."
    )


def parse_count(name: str, value: Any, limit: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name}={value!r} is not an integer. Pass a whole number, 1 or more.")
    if int(value) < 1:
        raise ValueError(f"{name}={value} is too small. Pass a whole number, 1 or more.")
    if limit is not None and int(value) > limit:
        raise ValueError(f"{name}={value} is too large. The limit is {limit:,}.")
    return int(value)


def parse_step_limit(name: str, value: Any) -> int:
    return parse_count(name, value, MOST_STEPS)


def suggestion(word: Any, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that offers the nearest known word, or nothing."""
    near = difflib.get_close_matches(str(word).lower(), list(known), n=1, cutoff=cutoff)
    return f" Did you mean {near[0]!r}?" if near else ""


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))


def _one_of(*choices: str) -> Callable[[str, Any], str]:
    def parse(name: str, value: Any) -> str:
        for choice in choices:
            if isinstance(value, str) and _letters(value) == _letters(choice):
                return choice
        raise ValueError(f"{name}={value!r} is not known. Use {' or '.join(map(repr, choices))}.")

    return parse


def _switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name}={value!r} is not a boolean. Pass True or False.")
    return bool(value)


def _group_name(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name}={value!r} is not a string. Name one group, such as 'policy'.")
    return value


def _bounds(name: str, value: Any) -> tuple[Any, Any]:
    try:
        low, high = (torch.as_tensor(bound, dtype=torch.float64).cpu().numpy() for bound in value)
        ordered = bool((low <= high).all())
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(
            f"{name}={value!r} is not a pair of numbers or arrays. Pass (low, high), "
            "such as (-1.0, 1.0)."
        ) from error
    if not ordered:
        raise ValueError(f"{name}={value!r} has low above high, or a NaN. Pass (low, high).")
    return low, high


def _callables(name: str, value: Any) -> tuple[Callable[..., Any], ...]:
    if not isinstance(value, Sequence) or not all(map(callable, value)):
        raise TypeError(
            f"{name}={value!r} is not a list of callables. Pass one such as "
            "[gymnasium.wrappers.vector.RecordEpisodeStatistics]."
        )
    return tuple(value)


def _approximation_names(name: str, value: Any) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) or not isinstance(value, Iterable) else value
    return tuple(_one_of(*APPROXIMATIONS)(name, each) for each in names)


def takes_keyword(function: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(function).parameters
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
