"""Reading an env's calls, and the rules that need no second run: types, spaces and masks."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from gymvec_compat.core.describe import describe
from gymvec_compat.testing.checker.batches import (
    ARRAY_SPACES,
    Array,
    Batch,
    children,
    copy_batch,
    copy_entries,
    difference,
    entries,
    flatten,
    leaves,
    object_array,
    object_paths,
    shapes,
    to_array,
)
from gymvec_compat.testing.checker.verdicts import NotExercised, Violation

#: Notes the violation of a rule, and lets the run go on.
Report: TypeAlias = Callable[[str, Violation], object]

_SPACES = ("observation_space", "action_space")


@dataclass
class Call:
    """A copy of what one ``reset`` or ``step`` returned, and what the mode says each row does."""

    #: How many steps the run has taken, this call included.
    step: int
    is_step: bool
    obs: Batch
    #: What the previous call showed.
    before: Batch
    #: The rows that show the first observation of an episode.
    started: Array
    #: The steps of each row's episode so far. An ended row has its episode's length.
    age: Array
    reward: Array
    terminated: Array
    truncated: Array
    #: The final observation, in the ended rows; ``None`` if the env gave none.
    final: Batch | None
    log: Batch
    #: The other entries of the info, and those of its ``final_info`` if it has one.
    info: Batch
    final_info: Batch | None
    #: What the env beneath the wrappers returned, if they called it exactly once.
    inner: "Call | None" = None
    #: Where the generators that rows share stood afterwards, and whether the call moved one.
    draws: Array = field(default_factory=lambda: np.empty(0))
    drew: bool = False
    #: What a simulator was given: its actions, and the steps left to the shortened episodes.
    native_actions: Any = None
    steps_left: Array = field(default_factory=lambda: np.empty(0))
    #: What each sub-env of a SyncVectorEnv last returned from ``step``, and from a later ``reset``.
    sub_steps: list[Any] = field(default_factory=list)
    sub_resets: list[Any] = field(default_factory=list)

    @property
    def ended(self) -> Array:
        return np.asarray(self.terminated | self.truncated)

    @property
    def running(self) -> Array:
        """The rows for which this call is a step in the middle of an episode."""
        return np.asarray(~self.ended & ~self.started & self.is_step)

    @property
    def outcome(self) -> Batch:
        return {"reward": self.reward, "terminated": self.terminated, "truncated": self.truncated}

    def differs_from(
        self, expected: "Call", what: str, tolerance: float, rows: Array | None = None
    ) -> Violation | None:
        values = expected.obs | expected.outcome, self.obs | self.outcome
        found = difference(what, self.step, *values, tolerance, rows)
        ended = self.ended if rows is None else self.ended & rows
        if found or not (self.final and expected.final and ended.any()):
            return found
        return difference(f"{what}: final", self.step, expected.final, self.final, tolerance, ended)


def declared_mode(envs: Any) -> AutoresetMode:
    """Gymnasium's wrappers take an env that declares nothing for Next-Step."""
    return describe(envs).mode or AutoresetMode.NEXT_STEP


def check_mode(envs: Any, report: Report) -> None:
    declared = (getattr(envs, "metadata", None) or {}).get("autoreset_mode")
    if not isinstance(declared, AutoresetMode):
        what = "metadata['autoreset_mode']"
        report("mode", Violation(what, want="an AutoresetMode", got=repr(declared)))
    elif (attribute := getattr(envs, "autoreset_mode", declared)) not in (declared, declared.value):
        what = "The attribute autoreset_mode contradicts the metadata"
        report("mode", Violation(what, want=declared, got=attribute))


def check_spaces(envs: Any, report: Report) -> None:
    """Raises for what no run can do without, and reports the rest."""
    size = getattr(envs, "num_envs", None)
    if not isinstance(size, int | np.integer) or size < 1:
        raise Violation("num_envs", want="a whole number, 1 or more", got=repr(size))
    for name in (*_SPACES, *(f"single_{name}" for name in _SPACES)):
        if not isinstance(space := getattr(envs, name, None), spaces.Space):
            raise Violation(name, want="a gymnasium.Space", got=repr(space))
    for name in _SPACES:
        expected, got = batch_space(getattr(envs, f"single_{name}"), int(size)), getattr(envs, name)
        # The rows of an observation space may have bounds of their own.
        with_bounds = name == "action_space"
        if _layout(got, with_bounds) != _layout(expected, with_bounds):
            what = f"{name} is not the batch of single_{name}"
            report("spaces", Violation(what, want=expected, got=got))


def _layout(space: Any, with_bounds: bool) -> dict[str, Any]:
    layout: dict[str, Any] = {}
    for path, leaf in leaves(space):
        layout[path] = (leaf.shape, leaf.dtype) if isinstance(leaf, ARRAY_SPACES) else type(leaf)
        if with_bounds and isinstance(leaf, spaces.Box):
            layout[path] += (leaf.low.tolist(), leaf.high.tolist())
    return layout


class Reader:
    """Turns what an env returns into calls, and reports each violation that it meets."""

    def __init__(self, envs: Any, report: Report) -> None:
        described, self._report, self._size = describe(envs), report, envs.num_envs
        self.mode, self.steps = declared_mode(envs), 0
        self.objects = object_paths(envs.single_observation_space)
        self._no_rows = np.zeros(self._size, dtype=bool)
        #: The rows that have ended and have not been reset.
        self.waiting = self._no_rows
        self.age = np.zeros(self._size, dtype=int)
        self._shown: Batch = {}
        self._spaces = dict(leaves(envs.single_observation_space))
        self._batched_spaces = dict(leaves(envs.observation_space))
        # Only this package says what a dense final_obs holds in the rows that did not end.
        self._is_ours = envs is described.converted
        # These cast an observation to its space, but pass a final one on as the sub-env gave it.
        self._casts = described.is_made_of_single_envs and described.converted is None

    def read_reset(self, result: Any, mask: Array | None) -> Call:
        obs, info = self._unpack("reset", result, 2)
        before, batch = self._shown, self._observation(obs)
        started = ~self._no_rows if mask is None else mask
        self.waiting, self.age = self.waiting & ~started, np.where(started, 0, self.age)
        rest = np.zeros(self._size), self._no_rows, self._no_rows, batch, *_read_info(info)
        return Call(self.steps, False, batch, before or batch, started, self.age, *rest)

    def read_step(self, result: Any) -> Call:
        self.steps += 1
        obs, reward, terminated, truncated, info = self._unpack("step", result, 5)
        before, batch = self._shown, self._observation(obs)
        reward = self._vector("reward", reward, "fiu", "real numbers")
        terminated = self._vector("terminated", terminated, "b", "bool")
        truncated = self._vector("truncated", truncated, "b", "bool")
        ended = terminated | truncated
        info = info if isinstance(info, Mapping) else _batch_final_keys(info)

        final: Batch | None = batch
        if self.mode is AutoresetMode.SAME_STEP:
            started = ended
            self._check_final_keys(info, ended)
            final = self._final_obs(info, ended) if ended.any() else batch
        else:
            started = self.waiting if self.mode is AutoresetMode.NEXT_STEP else self._no_rows
            self.waiting = ended
            self._check_no_other_final_obs(info, ended)
        age = np.where(started & ~ended, 0, self.age + 1)
        self.age = np.where(started, 0, age)
        rest = reward, terminated, truncated, final, *_read_info(info)
        return Call(self.steps, True, batch, before or batch, started, age, *rest)

    def _unpack(self, name: str, result: Any, count: int) -> tuple[Any, ...]:
        if not isinstance(result, tuple | list) or len(result) != count:
            got = f"{len(result)} values" if isinstance(result, tuple) else type(result).__name__
            raise self._stop("calls", f"{name}() returns", f"{count} values", got)
        info = result[-1]
        is_split = isinstance(info, list) and [type(row) for row in info] == [dict] * self._size
        if not isinstance(info, Mapping) and not is_split:
            raise self._stop("calls", f"The info of {name}()", "a dict", type(info).__name__)
        return tuple(result)

    def _observation(self, obs: Any) -> Batch:
        for path, leaf in leaves(obs, self.objects):
            rows = (len(leaf),) if path in self.objects else tuple(getattr(leaf, "shape", ()))[:1]
            if rows != (self._size,):
                expected = f"an array of {self._size} rows"
                raise self._stop("observations", path, expected, _shape_or_type(leaf))
        before, self._shown = shapes(self._shown), flatten(obs, self.objects)
        if before and before != shapes(self._shown):
            raise self._stop("observations", "The layout changed", before, shapes(self._shown))
        if outside := self._outside_space(self._shown, ~self._no_rows):
            self._report("observations", outside)
        return self._shown

    def _vector(self, name: str, value: Any, kinds: str, wanted: str) -> Array:
        if tuple(getattr(value, "shape", ())) != (self._size,):
            expected = f"an array of shape ({self._size},)"
            raise self._stop("rewards_and_flags", name, expected, _shape_or_type(value))
        array = to_array(value)
        if array.dtype.kind not in kinds:
            raise self._stop("rewards_and_flags", f"{name}'s dtype", wanted, array.dtype)
        if (is_nan := np.isnan(array)).any():
            self._report("rewards_and_flags", self._saw(name, is_nan.argmax(), "a number", "nan"))
        return array

    def _check_final_keys(self, info: Mapping[str, Any], ended: Array) -> None:
        for key in ("final_obs", "_final_obs", "final_info", "_final_info"):
            if ended.any() and key not in info:
                what = f"A row ended, but info has no {key!r}"
                self._report("final_masks", self._saw(what, ended.argmax()))
            elif key in info and not ended.any():
                self._report("final_masks", self._saw(f"No row ended, but info has {key!r}"))
            elif key in info and key.startswith("_"):
                mask = to_array(info[key])
                if mask.dtype != bool or not np.array_equal(mask, ended):
                    what = f"{key} is not terminated | truncated"
                    row = (mask != ended).argmax() if mask.shape == ended.shape else None
                    self._report("final_masks", self._saw(what, row, ended, mask))

    def _final_obs(self, info: Mapping[str, Any], ended: Array) -> Batch | None:
        try:
            final = self._read_final(info.get("final_obs"), ended)
        except Violation as violation:
            self._report("final_obs", violation)
            return None
        what = "A dense final_obs differs from the observation in a row that did not end"
        if self._is_ours and (stray := difference(what, self.steps, self._shown, final, 0, ~ended)):
            self._report("final_masks", stray)
        if outside := self._outside_space(final, ended, "final_"):
            self._report("observations", outside)
        return final

    def _check_no_other_final_obs(self, info: Mapping[str, Any], ended: Array) -> None:
        """Outside Same-Step, the ending step itself returns the final observation."""
        what = "The step returns something other than info['final_obs'], as only Same-Step does"
        if "final_obs" in info and ended.any():
            with contextlib.suppress(Violation):
                final = self._read_final(info["final_obs"], ended)
                if violation := difference(what, self.steps, final, self._shown, 0, ended):
                    self._report("mode", violation)

    def _read_final(self, given: Any, ended: Array) -> Batch:
        """``given`` is a dense batch, or has one object for each row."""
        if given is None:
            raise self._saw("The final observation is lost", ended.argmax())
        if not (isinstance(given, list) or getattr(given, "dtype", None) == np.dtype(object)):
            final = flatten(given, self.objects)
            if shapes(final) != shapes(self._shown):
                raise self._saw("The layout of final_obs", None, shapes(self._shown), shapes(final))
            return final
        if len(given) != self._size:
            raise self._saw("The length of final_obs", None, self._size, len(given))
        final = copy_batch(self._shown)
        expected = {path: array.shape[1:] for path, array in final.items()}
        for row in np.flatnonzero(ended):
            if given[row] is None:
                raise self._saw("The final observation is lost", row)
            found = dict(leaves(given[row], self.objects))
            got = {p: () if p in self.objects else to_array(v).shape for p, v in found.items()}
            if got != expected:
                raise self._saw("The layout of final_obs", row, expected, got)
            for path, leaf in found.items():
                value = leaf if path in self.objects else to_array(leaf)
                if hasattr(leaf, "dtype") and not self._casts:
                    final[path] = final[path].astype(np.result_type(final[path], value.dtype))
                final[path][row] = value
        return final

    def _outside_space(self, batch: Batch, rows: Array, prefix: str = "") -> Violation | None:
        if batch.keys() != self._spaces.keys():
            return self._saw(f"The parts of {prefix}obs", None, list(self._spaces), list(batch))
        for path, array in batch.items():
            space, name = self._spaces[path], prefix + path
            if not isinstance(space, spaces.Box):
                inside = np.array([each in space for each in array])
            elif array.shape[1:] != space.shape:
                return self._saw(f"{name}'s row shape", None, space.shape, array.shape[1:])
            elif not _has_dtype(array, np.dtype(space.dtype)):
                return self._saw(f"{name}'s dtype", None, space.dtype, array.dtype)
            else:
                # Rows may have bounds of their own, which only the batched space tells.
                box = self._batched_spaces.get(path)
                box = box if isinstance(box, spaces.Box) and box.shape == array.shape else space
                inside = ((array >= box.low) & (array <= box.high)).reshape(self._size, -1).all(1)
            for row in np.flatnonzero(rows & ~inside):
                return self._saw(f"{name} is outside its space", row, space, array[row])
        return None

    def _saw(self, what: str, row: Any = None, expected: Any = None, got: Any = None) -> Violation:
        return Violation(what, self.steps, row, expected, got)

    def _stop(self, rule: str, what: str, expected: Any, got: Any) -> NotExercised:
        self._report(rule, self._saw(what, None, expected, got))
        return NotExercised(f"The run stopped where it broke {rule!r}")


def _read_info(info: Any) -> tuple[Batch, Batch, Batch | None]:
    info = info if isinstance(info, Mapping) else {}
    final = info.get("final_info")
    final = copy_entries(entries(final, False)) if isinstance(final, Mapping) else None
    return copy_entries(entries(info, True)), copy_entries(entries(info, False)), final


def _batch_final_keys(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """The final entries of an info that ``DictInfoToList`` has split."""
    info: dict[str, Any] = {}
    for key in ("final_obs", "final_info"):
        if any(mask := [key in row for row in rows]):
            info |= {key: object_array([row.get(key) for row in rows]), f"_{key}": np.array(mask)}
    return info


def _has_dtype(array: Array, dtype: np.dtype[Any]) -> bool:
    return np.can_cast(array.dtype, dtype) and (array.dtype.kind == "f") == (dtype.kind == "f")


def _shape_or_type(value: Any) -> str:
    return f"shape {tuple(value.shape)}" if hasattr(value, "shape") else type(value).__name__


class CallersArrays:
    """Values that belong to the caller, beside copies that show whether the env writes to them."""

    def __init__(self, step: int, **values: Any) -> None:
        self._step, self._values = step, values
        self._copies = self._copy()

    def change(self, what: str) -> Violation | None:
        now = self._copy()
        for path in sorted(self._copies.keys() ^ now.keys()):
            return Violation(f"{what}: {path} was added or removed", self._step)
        if all(array.tobytes() == now[path].tobytes() for path, array in self._copies.items()):
            return None
        return difference(what, self._step, self._copies, now, 0)

    def overwrite(self) -> None:
        """Write to every array, as a caller may."""
        for array in self._arrays().values():
            if isinstance(array, np.ndarray):
                if array.flags.writeable and array.dtype.kind in "biuf":
                    array[...] = ~array if array.dtype == bool else 77
            elif 0 not in array.stride():
                with torch.inference_mode(array.is_inference()):
                    array.detach().copy_(~array if array.dtype == torch.bool else torch.tensor(77))

    def _arrays(self) -> dict[str, Any]:
        return dict(item for name, value in self._values.items() for item in _arrays(value, name))

    def _copy(self) -> Batch:
        return {path: np.atleast_1d(to_array(array)) for path, array in self._arrays().items()}


def _arrays(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = tuple(value.flat)
    if isinstance(value, np.ndarray | torch.Tensor):
        yield path, value
        return
    for key, child in (children(tuple(value) if isinstance(value, list) else value) or {}).items():
        yield from _arrays(child, f"{path}[{key!r}]")
