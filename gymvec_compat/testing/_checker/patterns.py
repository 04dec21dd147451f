"""What the baseline teaches about an env that has no oracle: its starts, clocks and constants."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from gymvec_compat.testing._checker.batches import Array, Batch, leaf_spaces
from gymvec_compat.testing._checker.calls import Call
from gymvec_compat.testing._checker.verdicts import Broken

#: Patterns are learnt from this many rows, and at most this many elements of each array.
ROWS, _COLUMNS = 16, 512
#: A coincidence must be less likely than this before it counts as a fault.
_CHANCE = 1e-6
_MIN_EVENTS, _MIN_STEPS = 3, 12


@dataclass(frozen=True)
class Event:
    call: Call
    row: int


class Patterns:
    """Observations are matrices here: one line for each row, one column for each element."""

    def __init__(self, calls: list[Call], samples: list[Call], space: Any) -> None:
        self._calls = calls
        self._picks = {
            path: np.arange(0, array[0].size, -(-array[0].size // _COLUMNS))
            for path, array in calls[0].obs.items()
            if array.dtype != object and array[0].size
        }
        self._paths = np.array([path for path, picks in self._picks.items() for _ in picks])
        self.names = [f"{path} element {i}" for path, picks in self._picks.items() for i in picks]

        starts = np.stack([self.matrix(call.obs) for call in (calls[0], *samples)])
        width = np.ptp(starts, axis=0) + 1e-5 * (1 + np.abs(starts).max(0))
        self.start_low, self.start_high = starts.min(0), starts.max(0)
        self._low, self._high = self.start_low - width, self.start_high + width
        #: Whether a reset always gave a row another observation than it had.
        self.resets_always_show = bool(np.ptp(starts, axis=0).any()) and all(
            (self.matrix(call.obs) != self.matrix(call.before)).any(1).all() for call in samples
        )

        self._before = np.stack([self.matrix(call.before) for call in calls])
        self._obs = np.stack([self.matrix(call.obs) for call in calls])
        self._running = np.stack([call.running[:ROWS] for call in calls])
        self._can_show_more = ~self._is_exhausted(leaf_spaces(space))
        self.ticks = self._find_ticks()

    def matrix(self, batch: Batch) -> Array:
        size = min(len(next(iter(batch.values()))), ROWS)
        columns = [batch[path][:size].reshape(size, -1)[:, i] for path, i in self._picks.items()]
        return np.concatenate([np.empty((size, 0)), *columns], axis=1)

    def outside(self, matrix: Array) -> Array:
        """The elements that no reset gives: they lie far from every first observation seen."""
        return np.asarray((matrix < self._low) | (matrix > self._high))

    def stuck(self, call: Call) -> Array:
        """The elements that the call should have brought back to a start, and did not."""
        before, after = self.matrix(call.before), self.matrix(call.obs)
        return np.asarray(self.outside(before) & self.outside(after))

    def not_a_start(self, what: str, call: Call, row: int, column: int) -> Broken:
        expected = f"{self.start_low[row, column]:.6g} to {self.start_high[row, column]:.6g}"
        got = f"{self.matrix(call.obs)[row, column]:.6g}"
        return Broken(f"{what}: {self.names[column]}", call.step, row, expected, got)

    def missed_tick(self, what: str, call: Call, rows: Array) -> Broken | None:
        """An element that every other step moves by the same amount must move so here too."""
        expected = self.matrix(call.before) + self.ticks
        got = np.where(
            call.ended[:ROWS, None], self.matrix(call.final or call.obs), self.matrix(call.obs)
        )
        wrong = (np.abs(got - expected) > np.abs(self.ticks) / 4) & rows[:ROWS, None]
        for row, column in np.argwhere(wrong & (self.ticks != 0)):
            values = f"{expected[row, column]:.6g}", f"{got[row, column]:.6g}"
            return Broken(f"{what}: {self.names[column]} counts steps", call.step, row, *values)
        return None

    def judge_finals(self) -> bool:
        """Raise if the final observations are implausible. Return whether they could have been."""
        ends = [call for call in self._calls if call.ended[:ROWS].any() and call.final]
        # An element that never changes, and is not the same in all rows, names its row.
        shown = np.where(self._running[..., None], self._obs, self._obs[0])
        names_row = (shown == self._obs[0]).all((0, 1)) & (np.ptp(self._obs[0], axis=0) > 0)
        names_row &= self._running.sum() >= _MIN_STEPS
        for call in ends:
            what = "The final observation does not follow the one before"
            if fault := self.missed_tick(what, call, call.ended):
                raise fault
            final = self.matrix(call.final or {})
            for row, column in np.argwhere((final != self._obs[0]) & names_row):
                if call.ended[row]:
                    what = f"The final observation is not this row's: {self.names[column]}"
                    raise Broken(
                        what, call.step, row, self._obs[0, row, column], final[row, column]
                    )
        could_tell = bool(self.ticks.any())
        for path in self._picks:
            if self._can_show_more[columns := self._paths == path].any():
                verdicts = [self._judge_suspect(ends, path, *s) for s in self._suspects(columns)]
                could_tell |= all(verdicts)
        return could_tell

    def judge_starts(self) -> bool:
        """Raise if autoresets do not give first observations. Return whether that would show."""
        restarts = [call for call in self._calls if call.is_step and call.started[:ROWS].any()]
        stuck = {call.step: self.stuck(call) for call in restarts}
        causes = {call.step: call for call in self._calls if call.is_step}
        events = [Event(c, int(row)) for c in restarts for row in np.flatnonzero(c.started[:ROWS])]

        def ending(event: Event) -> Call:
            return event.call if event.call.ended[event.row] else causes[event.call.step - 1]

        for group in _groups(events, ending):
            always = np.logical_and.reduce([stuck[e.call.step][e.row] for e in group])
            if len(group) >= _MIN_EVENTS and always.any():
                what = "A new episode does not begin as it does after reset()"
                raise self.not_a_start(what, group[0].call, group[0].row, int(always.argmax()))
        telling = sum(self.outside(self.matrix(e.call.before))[e.row].any() for e in events)
        return bool(telling >= _MIN_EVENTS)

    def _suspects(self, columns: Array) -> Iterator[tuple[str, Callable[..., Array]]]:
        """What a final observation is often mistaken for, and a test of (before, shown, start)."""

        def same(one: Array, other: Array) -> Array:
            return np.asarray((one == other)[..., columns].all(-1))

        def is_far(matrix: Array) -> Array:
            return np.asarray(self.outside(matrix)[..., columns].any(-1))

        yield "is the next episode's first", lambda before, shown, start: same(shown, start)
        yield "repeats the one before", lambda before, shown, start: same(shown, before)
        yield "is a first observation", lambda before, shown, start: is_far(before) & ~is_far(shown)

    def _judge_suspect(
        self, ends: list[Call], path: str, name: str, test: Callable[..., Array]
    ) -> bool:
        next_start = np.full_like(self._obs, np.nan)
        for index in reversed(range(len(self._calls))):
            later = next_start[min(index + 1, len(self._calls) - 1)]
            started = self._calls[index].started[:ROWS, None]
            next_start[index] = np.where(started, self._obs[index], later)
        by_chance = test(self._before, self._obs, next_start)[self._running]
        chance = (by_chance.sum() + 1) / (by_chance.size + 2)

        indices = {id(call): index for index, call in enumerate(self._calls)}
        holds, events = {}, []
        for call in ends:
            index = indices[id(call)]
            final = self.matrix(call.final or {})
            holds[call.step] = test(self._before[index], final, next_start[index])
            has_restarted = ~np.isnan(next_start[index]).any(1)
            events += [
                Event(call, int(r)) for r in np.flatnonzero(call.ended[:ROWS] & has_restarted)
            ]
        for group in _groups(events, lambda event: event.call):
            if chance ** len(group) < _CHANCE and all(holds[e.call.step][e.row] for e in group):
                call, row = group[0].call, group[0].row
                what = f"The final {path} {name} at {len(group)} of {len(group)} like endings"
                got = (call.final or {})[path][row]
                raise Broken(what, call.step, row, "the step's own observation", got)
        return bool(chance ** len(events) < _CHANCE)

    def _find_ticks(self) -> Array:
        """For each element, how far every step moves it, or 0 if that varies."""
        before = self._before[self._running]
        moves = self._obs[self._running] - before
        if len(moves) < _MIN_STEPS:
            return np.zeros(len(self.names))
        is_steady = np.isclose(moves, moves[0], rtol=1e-3, atol=0).all(0)
        return np.where(is_steady & (np.ptp(before, axis=0) > 0) & self._can_show_more, moves[0], 0)

    def _is_exhausted(self, leaves: dict[str, Any]) -> Array:
        """The discrete elements that took all their values, so that a final one has to repeat."""
        sizes = [np.empty(0)]
        for path, picks in self._picks.items():
            space, size = leaves.get(path), np.array(np.inf)
            if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                size = np.array(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            elif isinstance(space, spaces.MultiBinary):
                size = np.array(2)
            sizes.append(np.resize(size, picks[-1] + 1)[picks])
        ordered = np.sort(
            self._obs.reshape(-1, self._obs.shape[-1]) if self.names else [[]], axis=0
        )
        return np.asarray((np.diff(ordered, axis=0) != 0).sum(0) + 1 >= np.concatenate(sizes))


def _groups(events: list[Event], ending: Callable[[Event], Call]) -> Iterator[list[Event]]:
    """All events, then those of each way to end, then those of each row. None is empty."""
    terminations = [event for event in events if ending(event).terminated[event.row]]
    truncations = [event for event in events if not ending(event).terminated[event.row]]
    rows = [[event for event in events if event.row == row] for row in range(ROWS)]
    return filter(None, [events, terminations, truncations, *rows])
