"""Driving a new env with the same actions and random draws as every other."""

import contextlib
import copy
import functools
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array

from gymvec_compat.arrays.trees import tree_leaves, tree_map
from gymvec_compat.core.describe import describe
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.testing.checker.bare import native_of, use_shared_generators
from gymvec_compat.testing.checker.batches import Array, CallersArrays, like
from gymvec_compat.testing.checker.calls import Call, Reader, Report
from gymvec_compat.testing.checker.generators import Generators
from gymvec_compat.testing.checker.spies import Spies
from gymvec_compat.testing.checker.verdicts import NotExercised, Violation

#: Time limits above this are brought forward, where the env shows its step counters.
_LONG_EPISODE = 32
#: The steps that rows are then left, in turn. 0 leaves a row its whole episode, to terminate.
_STEPS_LEFT = (6, 9, 6, 0)
#: How often a small action space is sampled to get another action.
_ACTION_TRIES = 8


class Refused(NotExercised):
    """The env declined a call, which is not the same as answering it wrongly."""


class Script:
    """What all runs of one check share: their seed, their actions and their shortened episodes."""

    def __init__(self, envs: Any, seed: int) -> None:
        self.seed, self._space = seed, copy.deepcopy(envs.single_action_space)
        self._sample = functools.cache(self._draw)
        base = describe(envs).base
        limit = getattr(base, "max_episode_length", None)
        own_limit = getattr(base, "max_episode_steps", None) or np.inf
        is_long = isinstance(limit, int) and min(limit, own_limit) > _LONG_EPISODE
        counters = getattr(base, "episode_length_buf", None)
        self.shortens = is_long and isinstance(counters, torch.Tensor | np.ndarray)
        self.steps_left = np.resize(_STEPS_LEFT if self.shortens else 0, base.num_envs)

    def actions(self, step: int, changed: Array | None) -> Any:
        """NumPy actions, with other ones than usual in the rows ``changed``."""
        # A row that keeps its whole episode repeats one action, as jitter seldom ends an episode.
        is_steady = self.shortens & (self.steps_left == 0)
        rows = [self._sample(0 if steady else step, 0)[row] for row, steady in enumerate(is_steady)]
        for row in () if changed is None else np.flatnonzero(changed):
            others = (self._sample(step, 1 + attempt)[row] for attempt in range(_ACTION_TRIES))
            rows[row] = next((a for a in others if not data_equivalence(a, rows[row])), rows[row])
        batch: Any = create_empty_array(self._space, len(rows))
        return concatenate(self._space, rows, batch)

    def shorten_episodes(self, env: Any, new: Array) -> None:
        """Move the step counters of the rows ``new`` near their limit."""
        for row in np.flatnonzero(new & (self.steps_left > 0)).tolist():
            counters = env.episode_length_buf
            with torch.inference_mode(torch.is_tensor(counters) and counters.is_inference()):
                counters[row] = env.max_episode_length - int(self.steps_left[row])

    def _draw(self, step: int, attempt: int) -> list[Any]:
        self._space.seed(zlib.crc32(repr((self.seed, step, attempt)).encode()))
        return [self._space.sample() for _ in self.steps_left]


class Run:
    """One new env, driven as its mode requires."""

    def __init__(self, envs: Any, script: Script, report: Report) -> None:
        self.envs, self.described, self.native = envs, describe(envs), native_of(envs)
        self.base, self.reader, self.spies = self.described.base, Reader(envs, report), Spies(envs)
        self.generators = Generators(native=self.native, env=envs)
        self.calls: list[Call] = []
        #: Whether the generators are set before each call, so that its draws depend on its step.
        self.is_pinned = True
        #: Only the baseline takes the time to find out which calls drew.
        self.is_baseline = False
        #: The step from which draws and actions are counted.
        self.origin = 0
        #: Whether the caller's arrays are written to after each call, and not watched.
        self.overwrites_outputs = False
        self._script, self._report = script, report
        self._watched: list[CallersArrays] = []
        #: One array of the last observation. Actions and masks are of its library and device.
        self._model: Any = None

    @property
    def steps(self) -> list[Call]:
        return [call for call in self.calls if call.is_step]

    def start(self, seed: int | None = None) -> None:
        """Seed the env, and reset it again, as a simulator's first reset can differ from others."""
        self.reset(self._script.seed if seed is None else seed)
        for layer in self.described.layers[:-1]:
            # Running statistics pool all rows by design, which would hide every other effect.
            if hasattr(type(layer), "update_running_mean") or "update_running_mean" in vars(layer):
                layer.update_running_mean = False
        self.calls.clear()
        self.reset()

    def play(self, until: int, changed: Array | None = None) -> None:
        while self.reader.steps < until:
            self.advance(changed)

    def advance(self, changed: Array | None = None) -> Call:
        """One step, after the masked reset that Disabled asks for."""
        if self.reader.mode is AutoresetMode.DISABLED and self.reader.waiting.any():
            try:
                self.reset(mask=self.reader.waiting)
            except Refused as refusal:
                if not isinstance(refusal.__cause__, UnsupportedError):
                    what = f"A Disabled env must take a reset_mask. {refusal}"
                    self._report("masked_reset", Violation(what, self.reader.steps))
                raise
        return self.step(changed)

    def reset(self, seed: int | None = None, mask: Array | None = None) -> Call:
        def send() -> Any:
            if mask is None:
                return self.envs.reset(seed=seed)
            if torch.is_tensor(self._model):
                with contextlib.suppress(TypeError, AssertionError):
                    options = {"reset_mask": like(self._model, mask)}
                    return self.envs.reset(seed=seed, options=options)
            return self.envs.reset(seed=seed, options={"reset_mask": mask.copy()})

        refusals = () if mask is None else (NotImplementedError, ValueError, AssertionError)
        # With the draws of the step before it, a masked reset can equal the bare env's autoreset.
        self._key = ("reset" if mask is None else "step", self.reader.steps - self.origin)
        result = self._send("reset", send, refusals)
        if seed is not None:  # The env may have made new ones.
            self.generators = Generators(native=self.native, env=self.envs)
        return self._record(self.reader.read_reset(result, mask), result)

    def step(self, changed: Array | None = None, refusals: tuple[Any, ...] = ()) -> Call:
        step = self.reader.steps + 1
        actions = self._script.actions(step - self.origin, changed)
        if torch.is_tensor(self._model):
            actions = tree_map(functools.partial(like, self._model), actions)
        given, self._key = CallersArrays(step, actions=actions), ("step", step - self.origin)
        self._script.shorten_episodes(self.base, self.reader.age == 0)
        result = self._send("step", functools.partial(self.envs.step, actions), refusals)
        call = self._record(self.reader.read_step(result), result)
        if change := given.change("step() changed the caller's actions"):
            self._report("ownership", change)
        if self.overwrites_outputs:
            given.overwrite()
        return call

    def check_earlier_outputs(self, first: int = 0) -> None:
        for outputs in self._watched[first:]:
            if change := outputs.change("A later call changed what this one returned"):
                self._report("ownership", change)

    def _send(self, name: str, send: Callable[[], Any], refusals: tuple[Any, ...]) -> Any:
        if self.is_pinned:
            use_shared_generators(self.native)
            self.generators.pin(*self._key)
        try:
            return send()
        except Exception as error:
            if isinstance(error, (UnsupportedError, *refusals)):
                raise Refused(f"{name}() was refused: {error!r}") from error
            step = self.reader.steps + (name == "step")
            self._report("calls", Violation(f"{name}() raised {error!r}", step))
            raise NotExercised("The run stopped where it broke 'calls'") from error

    def _record(self, call: Call, result: Any) -> Call:
        if self.is_pinned:
            call.draws = self.generators.draw()
        if self.is_baseline:
            self.generators.pin(*self._key)
            call.drew = call.draws != self.generators.draw()
        self.spies.add_to(call)
        self.calls.append(call)
        self._model = next(tree_leaves(result[0]), None)
        named = zip(("obs", "reward", "terminated", "truncated"), result[:-1], strict=False)
        outputs = CallersArrays(call.step, **dict(named), info=result[-1])
        if self.overwrites_outputs:
            outputs.overwrite()
        else:
            self.check_earlier_outputs(-1)  # The newest could change and change back.
            self._watched.append(outputs)
        return call
