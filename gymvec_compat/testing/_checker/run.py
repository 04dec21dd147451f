"""One new env, driven as its mode requires, with every call recorded."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

from gymvec_compat.arrays.trees import tree_leaves, tree_map
from gymvec_compat.core.env import ConvertedEnv
from gymvec_compat.core.options import parse_mode
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.bare import BareEnv, drawing_from_shared_generators
from gymvec_compat.state.hooks import Hook, Hooks
from gymvec_compat.testing._checker.actions import Actions, hasten, steps_left
from gymvec_compat.testing._checker.batches import Array, like
from gymvec_compat.testing._checker.calls import Call, Reader
from gymvec_compat.testing._checker.dice import Dice
from gymvec_compat.testing._checker.ownership import Held, Watch, overwrite
from gymvec_compat.testing._checker.verdicts import Broken, NotExercised, Refused

#: Gets what the env beneath the wrappers returned from ``step``; gives what they are to see.
Tamper = Callable[[tuple[Any, ...], Call], tuple[Any, ...]]

_WAYS_TO_DECLINE = (NotImplementedError, ValueError, AssertionError)


def declared_mode(envs: Any) -> AutoresetMode:
    """Gymnasium's wrappers take an env that declares nothing for Next-Step."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return parse_mode("autoreset_mode", envs.metadata["autoreset_mode"])
    return AutoresetMode.NEXT_STEP


def native_of(envs: Any) -> Any:
    base = envs.unwrapped
    return base.native if isinstance(base, ConvertedEnv | BareEnv) else base


class Run:
    """Unless ``is_pinned`` is cleared, a call's draws depend on its step and salts alone."""

    def __init__(
        self,
        envs: Any,
        seed: int,
        report: Callable[[str, Broken], None],
        baseline: "Run | None" = None,
    ) -> None:
        self.envs, self.base, self.native = envs, envs.unwrapped, native_of(envs)
        self.mode = declared_mode(envs)
        self.reader = Reader(envs, self.mode, report)
        self.calls: list[Call] = []
        self.is_pinned, self.overwrites_outputs, self.salt = True, False, 0
        #: Like ``salt``, but it leaves the actions as they are.
        self.draw_salt = 0
        self.notes_drawing = baseline is None
        self.steps_left = steps_left(self.base)
        self.watch = Watch(report)
        self._seed, self._report = seed, report
        held = (self.steps_left == 0) & self.steps_left.any()
        self._actions: Actions = baseline._actions if baseline else Actions(envs, seed, held)
        self._inner_reader = Reader(self.base, declared_mode(self.base), lambda *fault: None)
        self._sub_envs = self.native.envs if isinstance(self.native, SyncVectorEnv) else []
        self._sub_steps: list[Any] = [None] * len(self._sub_envs)
        self._sub_resets = self._sub_steps.copy()
        self._model: Any = None
        self.find_dice()

    @property
    def steps(self) -> list[Call]:
        return [call for call in self.calls if call.is_step]

    def find_dice(self) -> None:
        self.dice = Dice({"native": self.native, "env": self.envs})
        is_sync = isinstance(self.native, SyncVectorEnv)
        self.dice_owners = self.dice.owners("native.envs" if is_sync else "", self.envs.num_envs)

    def start(self, seed: int | None = None) -> None:
        """The second reset gets pinned draws, and is past what a simulator's first one lacks."""
        self.reset(self._seed if seed is None else seed)
        layer = self.envs
        while isinstance(layer, VectorWrapper):
            # Running statistics pool all rows by design, which would hide every other effect.
            if hasattr(type(layer), "update_running_mean") or "update_running_mean" in vars(layer):
                layer.update_running_mean = False  # type: ignore[attr-defined]
            layer = layer.env
        self.calls.clear()
        self.reset()

    def play(self, until: int) -> None:
        while self.reader.steps < until:
            self.advance()

    def advance(self, changed: Array | None = None, tamper: Tamper | None = None) -> Call:
        """One step, after the masked reset that Disabled asks for."""
        if self.mode is AutoresetMode.DISABLED and self.reader.waiting.any():
            try:
                self.reset(mask=self.reader.waiting)
            except Refused as refusal:
                if not isinstance(refusal.__cause__, UnsupportedError):
                    detail = f"A Disabled env must take a reset_mask. {refusal}"
                    self._report("masked_reset", Broken(detail, self.reader.steps))
                raise
        return self.step(changed, tamper)

    def reset(self, seed: int | None = None, mask: Array | None = None) -> Call:
        def call() -> Any:
            if mask is None:
                return self.envs.reset(seed=seed)
            if isinstance(self._model, torch.Tensor):
                with contextlib.suppress(TypeError, AssertionError):
                    return self.envs.reset(
                        seed=seed, options={"reset_mask": like(self._model, mask)}
                    )
            return self.envs.reset(seed=seed, options={"reset_mask": mask.copy()})

        declines = () if mask is None else _WAYS_TO_DECLINE
        result = self._call("reset", call, lambda got: self.reader.read_reset(got, mask), declines)
        if seed is not None:
            self.find_dice()
        return result

    def step(
        self,
        changed: Array | None = None,
        tamper: Tamper | None = None,
        declines: tuple[type[Exception], ...] = (),
    ) -> Call:
        step = self.reader.steps + 1
        actions = self._actions.for_env(self._actions.at(step, changed, self.salt), self._model)
        given = Held(step, {"actions": actions})
        left = np.where(self.reader.age == 0, self.steps_left, 0)
        if left.any():
            hasten(self.base, left)
        call = self._call(
            "step", lambda: self.envs.step(actions), self.reader.read_step, declines, tamper
        )
        call.hastened = left
        if fault := given.change("step() changed the caller's actions"):
            self._report("ownership", fault)
        if self.overwrites_outputs:
            overwrite(actions)
        return call

    def _call(
        self,
        name: str,
        call: Callable[[], Any],
        read: Callable[[Any], Call],
        declines: tuple[type[Exception], ...],
        tamper: Tamper | None = None,
    ) -> Call:
        key = (name, self.reader.steps, self.salt + self.draw_salt)
        if self.is_pinned:
            if self.notes_drawing:
                self.dice.pin(*key)
                untouched = self.dice.peek()
            self.dice.pin(*key)
        inner: list[Call | None] = []
        native_actions: list[Any] = []
        spies = [*self._inner_spies(inner, native_actions, tamper), *self._sub_spies()]
        streams = drawing_from_shared_generators(self.native) if self.is_pinned else Hooks([])
        try:
            with Hooks(spies), streams:
                result = call()
        except Exception as error:
            if isinstance(error, (UnsupportedError, *declines)):
                raise Refused(f"{name}() was refused: {error!r}") from error
            step = self.reader.steps + (name == "step")
            self._report("calls", Broken(f"{name}() raised {error!r}", step))
            raise NotExercised("The run stopped where it broke 'calls'") from error

        record = read(result)
        self._model = next(tree_leaves(result[0]), None)
        if self.is_pinned:
            record.draws = self.dice.peek()
            if self.notes_drawing:
                record.drew = bool((record.draws != untouched)[self.dice_owners < 0].any())
        record.inner = record if self.envs is self.base else inner[0] if len(inner) == 1 else None
        record.native_actions = native_actions[0] if len(native_actions) == 1 else None
        record.sub_steps, record.sub_resets = self._sub_steps.copy(), self._sub_resets.copy()
        if self.overwrites_outputs:
            overwrite(result)
        else:
            self.watch.keep(record.step, result)
        self.calls.append(record)
        return record

    def _inner_spies(
        self, inner: list[Call | None], native_actions: list[Any], tamper: Tamper | None
    ) -> Iterator[Hook]:
        base, reader = self.base, self._inner_reader
        base_step, base_reset = base.step, base.reset
        native_step: Any = getattr(self.native, "step", None)  # A plugin's env need not have one.

        def note(read: Callable[[], Call]) -> Call | None:
            inner.append(None)
            with contextlib.suppress(NotExercised):
                inner[-1] = read()
            return inner[-1]

        def step(actions: Any) -> Any:
            result = base_step(actions)
            call = note(lambda: reader.read_step(result))
            return tamper(result, call) if tamper and call else result

        def reset(*args: Any, **keywords: Any) -> Any:
            mask = (keywords.get("options") or {}).get("reset_mask")
            mask = None if mask is None else torch.as_tensor(mask).cpu().numpy().astype(bool)
            result = base_reset(*args, **keywords)
            note(lambda: reader.read_reset(result, mask))
            return result

        def step_simulator(actions: Any) -> Any:
            native_actions.append(tree_map(copy.deepcopy, actions))
            return native_step(actions)

        if self.envs is not base:
            yield from [(base, "step", step), (base, "reset", reset)]
        if native_step and self.native is not base and hasattr(self.native, "__dict__"):
            yield self.native, "step", step_simulator

    def _sub_spies(self) -> Iterator[Hook]:
        def spy(method: Callable[..., Any], row: int, latest: list[Any]) -> Callable[..., Any]:
            def call(*args: Any, **kwargs: Any) -> Any:
                result = method(*args, **kwargs)
                self._sub_resets[row] = None
                latest[row] = copy.deepcopy(result[0])
                return result

            return call

        for row, env in enumerate(self._sub_envs):
            yield env, "step", spy(env.step, row, self._sub_steps)
            yield env, "reset", spy(env.reset, row, self._sub_resets)
