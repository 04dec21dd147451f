"""The rules that one call can break by itself: types, shapes, spaces and masks."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from gymvec_compat.core.env import ConvertedEnv
from gymvec_compat.testing._checker.batches import (
    ARRAY_SPACES,
    Array,
    Batch,
    difference,
    flatten,
    leaf_spaces,
    leaves,
    objects,
    opaque_paths,
    to_array,
)
from gymvec_compat.testing._checker.verdicts import Broken, NotExercised


def batched_info(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """The final entries of an info that ``DictInfoToList`` has split."""
    info: dict[str, Any] = {}
    for key in ("final_obs", "final_info"):
        if any(mask := [key in row for row in rows]):
            info |= {key: objects([row.get(key) for row in rows]), f"_{key}": np.array(mask)}
    return info


class Form:
    def __init__(self, envs: Any, report: Callable[[str, Broken], None]) -> None:
        self._report, self._size = report, envs.num_envs
        self._opaque = opaque_paths(envs.single_observation_space)
        self._single = leaf_spaces(envs.single_observation_space)
        # Rows may have bounds of their own, which only the batched space tells.
        batched = leaf_spaces(envs.observation_space)
        self._bounds = {
            path: batched[path] if _fits(batched.get(path), leaf, self._size) else leaf
            for path, leaf in self._single.items()
        }
        # Only this package says what a dense final_obs holds in the rows that did not end.
        self._is_ours = isinstance(envs, ConvertedEnv)
        # These cast an observation to its space, but pass a final one on as the sub-env gave it.
        self._casts = isinstance(envs.unwrapped, SyncVectorEnv | AsyncVectorEnv)

    def unpack(self, name: str, result: Any, step: int) -> tuple[Any, ...]:
        count = 5 if name == "step" else 2
        if not isinstance(result, tuple | list) or len(result) != count:
            got = f"{len(result)} values" if isinstance(result, tuple) else type(result).__name__
            raise self._stop("calls", f"{name}() returns", step, f"{count} values", got)
        info = result[-1]
        is_split = isinstance(info, list) and [type(row) for row in info] == [dict] * self._size
        if not isinstance(info, Mapping) and not is_split:
            raise self._stop("calls", f"The info of {name}()", step, "a dict", type(info).__name__)
        return tuple(result)

    def observation(self, obs: Any, previous: Batch, step: int) -> Batch:
        for path, leaf in leaves(obs, self._opaque):
            rows = (len(leaf),) if path in self._opaque else tuple(getattr(leaf, "shape", ()))[:1]
            if rows != (self._size,):
                expected = f"an array of {self._size} rows"
                raise self._stop("observations", path, step, expected, _describe(leaf))
        batch = flatten(obs, self._opaque)
        if previous and _shapes(previous) != _shapes(batch):
            layouts = _shapes(previous), _shapes(batch)
            raise self._stop("observations", "The layout changed", step, *layouts)
        if fault := self._outside_space(batch, step, np.ones(self._size, dtype=bool)):
            self._report("observations", fault)
        return batch

    def outcome(self, values: list[Any], step: int) -> list[Array]:
        arrays = []
        for name, value in zip(("reward", "terminated", "truncated"), values, strict=True):
            if tuple(getattr(value, "shape", ())) != (self._size,):
                expected = f"an array of shape ({self._size},)"
                raise self._stop("rewards_and_flags", name, step, expected, _describe(value))
            array = to_array(value)
            kinds, wanted = ("fiu", "real numbers") if name == "reward" else ("b", "bool")
            if array.dtype.kind not in kinds:
                raise self._stop("rewards_and_flags", f"{name}'s dtype", step, wanted, array.dtype)
            if np.isnan(array).any():
                fault = Broken(name, step, np.isnan(array).argmax(), "a number", "nan")
                self._report("rewards_and_flags", fault)
            arrays.append(array)
        return arrays

    def final_keys(self, info: Mapping[str, Any], ended: Array, step: int) -> None:
        for key in ("final_obs", "_final_obs", "final_info", "_final_info"):
            fault = None
            if ended.any() and key not in info:
                fault = Broken(f"A row ended, but info has no {key!r}", step, ended.argmax())
            elif not ended.any() and key in info:
                fault = Broken(f"No row ended, but info has {key!r}", step)
            elif key in info and key.startswith("_"):
                mask = to_array(info[key])
                if mask.dtype != bool or not np.array_equal(mask, ended):
                    row = (mask != ended).argmax() if mask.shape == ended.shape else None
                    fault = Broken(f"{key} is not terminated | truncated", step, row, ended, mask)
            if fault:
                self._report("final_masks", fault)

    def final_obs(
        self, info: Mapping[str, Any], obs: Batch, ended: Array, step: int
    ) -> Batch | None:
        if not ended.any():
            return obs
        try:
            final = self._read_final(info.get("final_obs"), obs, ended, step)
        except Broken as fault:
            self._report("final_obs", fault)
            return None
        what = "A dense final_obs differs from the observation in a row that did not end"
        if self._is_ours and (stray := difference(what, step, obs, final, 0, ~ended)):
            self._report("final_masks", stray)
        if outside := self._outside_space(final, step, ended, "final_"):
            self._report("observations", outside)
        return final

    def no_other_final_obs(
        self, info: Mapping[str, Any], obs: Batch, ended: Array, step: int
    ) -> None:
        """Outside Same-Step, the ending step itself returns the final observation."""
        if "final_obs" not in info or not ended.any():
            return
        try:
            final = self._read_final(info["final_obs"], obs, ended, step)
        except Broken:
            return
        what = "The step returns something other than info['final_obs'], as only Same-Step does"
        if fault := difference(what, step, final, obs, 0, ended):
            self._report("mode", fault)

    def _read_final(self, given: Any, obs: Batch, ended: Array, step: int) -> Batch:
        if given is None:
            raise Broken("The final observation is lost", step, ended.argmax())
        if not (isinstance(given, list) or getattr(given, "dtype", None) == np.dtype(object)):
            final = flatten(given, self._opaque)
            if _shapes(final) != _shapes(obs):
                raise Broken("The layout of final_obs", step, None, _shapes(obs), _shapes(final))
            return final
        if len(given) != self._size:
            raise Broken("The length of final_obs", step, None, self._size, len(given))
        final = {path: array.copy() for path, array in obs.items()}
        expected = {path: array.shape[1:] for path, array in obs.items()}
        for row in np.flatnonzero(ended):
            if given[row] is None:
                raise Broken("The final observation is lost", step, row)
            found = dict(leaves(given[row], self._opaque))
            got = {p: () if p in self._opaque else to_array(v).shape for p, v in found.items()}
            if got != expected:
                raise Broken("The layout of final_obs", step, row, expected, got)
            for path, leaf in found.items():
                value = leaf if path in self._opaque else to_array(leaf)
                if hasattr(leaf, "dtype") and not self._casts:
                    final[path] = final[path].astype(np.promote_types(obs[path].dtype, value.dtype))
                final[path][row] = value
        return final

    def _outside_space(self, batch: Batch, step: int, rows: Array, name: str = "") -> Broken | None:
        if batch.keys() != self._single.keys():
            return Broken(f"The parts of {name}obs", step, None, list(self._single), list(batch))
        for path, array in batch.items():
            space = self._single[path]
            if path in self._opaque:
                inside = np.array([each in space for each in array])
            elif array.shape[1:] != space.shape:
                return Broken(f"{name}{path}'s row shape", step, None, space.shape, array.shape[1:])
            elif not _has_dtype(array, space):
                return Broken(f"{name}{path}'s dtype", step, None, space.dtype, array.dtype)
            else:
                low, high = _limits(self._bounds[path])
                inside = ((array >= low) & (array <= high)).reshape(self._size, -1).all(1)
            if (outside := rows & ~inside).any():
                row = outside.argmax()
                return Broken(f"{name}{path} is outside its space", step, row, space, array[row])
        return None

    def _stop(self, rule: str, what: str, step: int, expected: Any, got: Any) -> NotExercised:
        self._report(rule, Broken(what, step, None, expected, got))
        return NotExercised(f"The run stopped where it broke {rule!r}")


def _fits(batched: Any, single: Any, size: int) -> bool:
    return isinstance(batched, ARRAY_SPACES) and batched.shape == (size, *(single.shape or ()))


def _has_dtype(array: Array, space: Any) -> bool:
    if isinstance(space, spaces.Box):
        is_float = array.dtype.kind == "f", np.dtype(space.dtype).kind == "f"
        return np.can_cast(array.dtype, space.dtype) and is_float[0] == is_float[1]
    return array.dtype.kind in "biu" or isinstance(space, spaces.MultiBinary)


def _limits(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    count = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return space.start, space.start + count - 1


def _shapes(batch: Batch) -> dict[str, tuple[int, ...]]:
    return {path: array.shape for path, array in batch.items()}


def _describe(value: Any) -> str:
    return f"shape {tuple(value.shape)}" if hasattr(value, "shape") else type(value).__name__
