"""Copying what an env returns, and the rules that need no second run: types, spaces and masks."""

import contextlib
import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from gymvec_compat.arrays.final_obs import is_object_array
from gymvec_compat.core.describe import describe
from gymvec_compat.testing.checker.batches import (
    ARRAY_SPACES,
    Array,
    Batch,
    copy_entries,
    difference,
    flatten,
    leaves,
    to_array,
)
from gymvec_compat.testing.checker.verdicts import NotExercised, Violation

#: Notes the violation of a rule, and lets the run go on.
Report: TypeAlias = Callable[[str, Violation], object]


@dataclass
class Call:
    """A copy of what one ``reset`` or ``step`` returned, and what the mode says each row does."""

    #: How many steps the run has taken, this call included.
    step: int
    is_step: bool
    obs: Batch
    #: The observation of the previous call.
    before: Batch
    #: ``obs``, but with the final observation in the ended rows. Empty if the env lost that.
    final: Batch
    #: ``reward``, ``terminated`` and ``truncated``. After a reset they are zero.
    outcome: Batch
    #: The rows that show the first observation of an episode.
    started: Array
    #: The steps of each row's episode so far. An ended row has its episode's length.
    age: Array
    log: Batch
    #: The other entries of the info, and those of its ``final_info`` if it has one.
    info: Batch
    final_info: Batch | None
    #: Where the generators that rows share stood afterwards, and whether the call moved one.
    draws: dict[str, float] = field(default_factory=dict)
    drew: bool = False
    #: What the env beneath the wrappers returned, if they called it exactly once.
    inner: "Call | None" = None
    #: The actions that reached a simulator's own ``step``.
    native_actions: Any = None
    #: For each sub-env of a SyncVectorEnv, the observation of its last "step" and later "reset".
    sub_envs: list[dict[str, Any]] = field(default_factory=list)

    @property
    def ended(self) -> Array:
        return np.asarray(self.outcome["terminated"] | self.outcome["truncated"])

    @property
    def running(self) -> Array:
        """The rows for which this call is a step in the middle of an episode."""
        return np.asarray(~self.ended & ~self.started & self.is_step)

    @property
    def is_idle(self) -> Array:
        """The rows with reward 0 and no flag, as on a filler step."""
        return np.asarray((self.outcome["reward"] == 0) & ~self.ended)

    @property
    def values(self) -> Batch:
        """What two equal runs have in common."""
        return self.obs | self.outcome | {f"final_{p}": array for p, array in self.final.items()}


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
    for name in ("observation_space", "action_space"):
        for each in (name, f"single_{name}"):
            if not isinstance(space := getattr(envs, each, None), spaces.Space):
                raise Violation(each, want="a gymnasium.Space", got=repr(space))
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
        self._no_rows = np.zeros(self._size, dtype=bool)
        #: The rows that have ended and have not been reset.
        self.waiting = self._no_rows
        self.age = np.zeros(self._size, dtype=int)
        self._obs: Batch = {}
        self._spaces = dict(leaves(envs.single_observation_space))
        self._batched_spaces = dict(leaves(envs.observation_space))
        #: Where an observation holds texts, graphs or the like, whose batch is a tuple of rows.
        self.objects = {p for p, leaf in self._spaces.items() if not isinstance(leaf, ARRAY_SPACES)}
        # These cast an observation to its space, but pass a final one on as the sub-env gave it.
        self._casts = described.is_made_of_single_envs and described.converted is None

    def read_reset(self, result: Any, mask: Array | None) -> Call:
        given, info = self._unpack("reset", result, 2)
        before, obs = self._obs, self._observation(given)
        started = ~self._no_rows if mask is None else mask
        self.waiting, self.age = self.waiting & ~started, np.where(started, 0, self.age)
        outcome = dict.fromkeys(("reward", "terminated", "truncated"), self._no_rows)
        values = obs, before or obs, obs, outcome, started, self.age, *_read_info(info)
        return Call(self.steps, False, *values)

    def read_step(self, result: Any) -> Call:
        self.steps += 1
        given, reward, terminated, truncated, info = self._unpack("step", result, 5)
        before, obs = self._obs, self._observation(given)
        outcome = {
            "reward": self._vector("reward", reward, "fiu", "real numbers"),
            "terminated": self._vector("terminated", terminated, "b", "bool"),
            "truncated": self._vector("truncated", truncated, "b", "bool"),
        }
        final, ended = obs, outcome["terminated"] | outcome["truncated"]
        if self.mode is AutoresetMode.SAME_STEP:
            started = ended
            self._check_final_keys(info, ended)
            final = self._same_step_final(info, ended) if ended.any() else obs
        else:
            started = self.waiting if self.mode is AutoresetMode.NEXT_STEP else self._no_rows
            self.waiting = ended
            self._check_no_other_final(info, ended)
        age = np.where(started & ~ended, 0, self.age + 1)
        self.age = np.where(started, 0, age)
        values = obs, before or obs, final, outcome, started, age, *_read_info(info)
        return Call(self.steps, True, *values)

    def _unpack(self, name: str, result: Any, count: int) -> tuple[Any, ...]:
        if not isinstance(result, tuple | list) or len(result) != count:
            got = f"{len(result)} values" if isinstance(result, tuple) else type(result).__name__
            raise self._stop("calls", f"{name}() returns", f"{count} values", got)
        *values, info = result
        if isinstance(info, list) and [type(row) for row in info] == [dict] * self._size:
            info = _batch_final_keys(info)
        if not isinstance(info, Mapping):
            raise self._stop("calls", f"The info of {name}()", "a dict", type(info).__name__)
        return *values, info

    def _observation(self, given: Any) -> Batch:
        obs = flatten(given, self.objects)
        for path, array in obs.items():
            if array.shape[:1] != (self._size,):
                raise self._stop(
                    "observations", f"{path}'s shape", f"{self._size} rows", array.shape
                )
        if self._obs and _shapes(self._obs) != _shapes(obs):
            raise self._stop("observations", "The layout changed", _shapes(self._obs), _shapes(obs))
        if outside := self._outside_space(obs):
            self._report("observations", outside)
        self._obs = obs
        return obs

    def _vector(self, name: str, value: Any, kinds: str, wanted: str) -> Array:
        array = to_array(value)
        if array.shape != (self._size,):
            raise self._stop("rewards_and_flags", f"{name}'s shape", (self._size,), array.shape)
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
                    self._report("final_masks", self._saw(what, None, ended, mask))

    def _same_step_final(self, info: Mapping[str, Any], ended: Array) -> Batch:
        try:
            final = self._read_final(info.get("final_obs"), ended)
        except Violation as violation:
            self._report("final_obs", violation)
            return {}
        if outside := self._outside_space(final, "final_"):
            self._report("observations", outside)
        return final

    def _check_no_other_final(self, info: Mapping[str, Any], ended: Array) -> None:
        """Outside Same-Step, the ending step itself returns the final observation."""
        what = "The step returns something other than info['final_obs'], as only Same-Step does"
        with contextlib.suppress(Violation):
            final = self._read_final(info.get("final_obs"), ended)
            if violation := difference(final, self._obs, what=what, step=self.steps):
                self._report("mode", violation)

    def _read_final(self, given: Any, ended: Array) -> Batch:
        """The observation with the ended rows of ``given``: a batch, or an object for each row."""
        if given is None:
            raise self._saw("The final observation is lost", ended.argmax())
        if not (isinstance(given, list) or is_object_array(given)):
            dense = flatten(given, self.objects)
            if _shapes(dense) != _shapes(self._obs):
                raise self._saw("The layout of final_obs", None, _shapes(self._obs), _shapes(dense))
            for path, array in dense.items():
                array[~ended] = self._obs[path][~ended]
            return dense
        if len(given) != self._size:
            raise self._saw("The length of final_obs", None, self._size, len(given))
        final = copy.deepcopy(self._obs)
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

    def _outside_space(self, batch: Batch, prefix: str = "") -> Violation | None:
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
            for row in np.flatnonzero(~inside):
                return self._saw(f"{name} is outside its space", row, space, array[row])
        return None

    def _saw(self, what: str, row: Any = None, expected: Any = None, got: Any = None) -> Violation:
        return Violation(what, self.steps, row, expected, got)

    def _stop(self, rule: str, what: str, expected: Any, got: Any) -> NotExercised:
        """Report a violation after which the run cannot go on."""
        self._report(rule, self._saw(what, None, expected, got))
        return NotExercised(f"The run stopped where it broke {rule!r}")


def _read_info(info: Mapping[str, Any]) -> tuple[Batch, Batch, Batch | None]:
    final = info.get("final_info")
    final = copy_entries(final, of_log=False) if isinstance(final, Mapping) else None
    return copy_entries(info, of_log=True), copy_entries(info, of_log=False), final


def _batch_final_keys(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """The final entries of an info that ``DictInfoToList`` has split."""
    info: dict[str, Any] = {}
    for key in ("final_obs", "final_info"):
        if any(mask := [key in row for row in rows]):
            info |= {key: [row.get(key) for row in rows], f"_{key}": np.array(mask)}
    return info


def _shapes(batch: Batch) -> dict[str, tuple[int, ...]]:
    return {path: array.shape for path, array in batch.items()}


def _has_dtype(array: Array, dtype: np.dtype[Any]) -> bool:
    return np.can_cast(array.dtype, dtype) and (array.dtype.kind == "f") == (dtype.kind == "f")
