"""One call's outputs, copied, with what the declared mode says each row is doing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from gymvec_compat.testing._checker import form
from gymvec_compat.testing._checker.batches import Array, Batch, difference, opaque_paths
from gymvec_compat.testing._checker.verdicts import Broken


@dataclass
class Call:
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
    #: ``obs``, with the final observation in the ended rows; ``None`` if the env gave none.
    final: Batch | None
    #: What the env beneath the wrappers returned, if they called it exactly once.
    inner: "Call | None" = None
    #: Where each generator stood afterwards, and whether the call moved one that rows share.
    draws: Array = field(default_factory=lambda: np.empty(0))
    drew: bool = False
    #: What a simulator was given: its actions, and the rows whose time-out was brought forward.
    native_actions: Any = None
    hastened: Array | None = None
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
    ) -> Broken | None:
        rows = np.ones_like(self.started) if rows is None else rows
        found = difference(
            what,
            self.step,
            expected.obs | expected.outcome,
            self.obs | self.outcome,
            tolerance,
            rows,
        )
        if found is None and self.final and expected.final and (rows & self.ended).any():
            finals = expected.final, self.final
            return difference(f"{what}: final", self.step, *finals, tolerance, rows & self.ended)
        return found


class Reader:
    """Turns what an env returns into calls, and reports each fault of form that it meets."""

    def __init__(
        self, envs: Any, mode: AutoresetMode, report: Callable[[str, Broken], None]
    ) -> None:
        self.mode = mode
        self.form = form.Form(envs, report)
        self.opaque = opaque_paths(envs.single_observation_space)
        self.steps = 0
        self._none = np.zeros(envs.num_envs, dtype=bool)
        #: Rows that have ended and have not been reset.
        self.waiting = self._none
        self.age = np.zeros(envs.num_envs, dtype=int)
        self._shown: Batch = {}

    def read_reset(self, result: Any, mask: Array | None) -> Call:
        obs, _ = self.form.unpack("reset", result, self.steps)
        started = ~self._none if mask is None else mask
        self.waiting, self.age = self.waiting & ~started, np.where(started, 0, self.age)
        batch = self.form.observation(obs, self._shown, self.steps)
        return self._call(False, batch, started, self.age, self._none * 0.0, *[self._none] * 2)

    def read_step(self, result: Any) -> Call:
        self.steps += 1
        obs, *values, info = self.form.unpack("step", result, self.steps)
        batch = self.form.observation(obs, self._shown, self.steps)
        reward, terminated, truncated = self.form.outcome(values, self.steps)
        ended = terminated | truncated
        started = {AutoresetMode.SAME_STEP: ended, AutoresetMode.NEXT_STEP: self.waiting}.get(
            self.mode, self._none
        )
        lengths, self.age = self.age + 1, np.where(started, 0, self.age + 1)
        self.waiting = self._none if self.mode is AutoresetMode.SAME_STEP else ended
        age = np.where(ended, lengths, self.age)
        call = self._call(True, batch, started, age, reward, terminated, truncated)

        info = info if isinstance(info, Mapping) else form.batched_info(info)
        if self.mode is AutoresetMode.SAME_STEP:
            self.form.final_keys(info, ended, self.steps)
            call.final = self.form.final_obs(info, batch, ended, self.steps)
        else:
            self.form.no_other_final_obs(info, batch, ended, self.steps)
        return call

    def _call(self, is_step: bool, obs: Batch, *values: Array) -> Call:
        before, self._shown = self._shown or obs, obs
        started, age, reward, terminated, truncated = values
        return Call(
            self.steps, is_step, obs, before, started, age, reward, terminated, truncated, obs
        )
