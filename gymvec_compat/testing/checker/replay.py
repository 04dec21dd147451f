"""The baseline's seed, draws and actions on a new bare env.

The expected last step of an episode comes from a replay in which that step's reset does not happen.
"""

import contextlib
import copy
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch.overrides import TorchFunctionMode

from gymvec_compat.testing.checker.bare import BareEnv, bare_env, native_of, task_reader
from gymvec_compat.testing.checker.batches import (
    Array,
    Batch,
    are_equal,
    copy_entries,
    entries,
    flatten,
    to_array,
)
from gymvec_compat.testing.checker.calls import Call
from gymvec_compat.testing.checker.generators import Generators
from gymvec_compat.testing.checker.subject import Subject
from gymvec_compat.testing.checker.verdicts import NotExercised

UNKNOWN_ENV = "The env is not a simulator's that the oracle knows"
_TIME_OUT_RECORDS = ("reset_time_outs", "time_out_buf")


@dataclass
class BareStep:
    #: The rows that the env reset.
    due: Array
    obs: Batch = field(default_factory=dict)
    outcome: Batch = field(default_factory=dict)
    #: The info's entries that have a value for each row, and those written after the reset.
    info: Batch = field(default_factory=dict)
    late_info: Batch = field(default_factory=dict)
    #: The whole log, the entries that this step changed, and those that its reset wrote.
    log: Batch = field(default_factory=dict)
    new_log: Batch = field(default_factory=dict)
    reset_log: Batch = field(default_factory=dict)
    #: The env's own records of the rows that timed out, by name.
    time_outs: Batch = field(default_factory=dict)
    #: Whether the step computed ``terminated`` as ``truncated | ...``.
    joins_flags: bool = False
    draws: dict[str, float] = field(default_factory=dict)


def replay(
    subject: Subject,
    steps: list[Call],
    held_from: int | None = None,
    late: Collection[str] = (),
    head_start: int = 0,
) -> list[BareStep]:
    """``steps`` again, with no reset from the step ``held_from`` on.

    Args:
        late: Approximations whose update those steps leave out.
        head_start: Changes everything but the episodes that end on the last step. The env takes so
            many steps beforehand, and its last reset gets other draws and follows one of the
            other rows.
    """
    with subject.env() as envs:
        bare = bare_env(native_of(envs), task_reader(envs).profile)
        if bare is None:
            raise NotExercised(UNKNOWN_ENV)
        try:
            player, played = _Player(subject, bare, head_start), []
            for call in steps:
                is_held = held_from is not None and call.step >= held_from
                disturbs = bool(head_start) and call is steps[-1]
                played.append(player.step(call, is_held, late if is_held else (), disturbs))
                ended = played[-1].outcome["terminated"] | played[-1].outcome["truncated"]
                if ended.any() and bare.metadata["autoreset_mode"] is AutoresetMode.DISABLED:
                    break
            return played
        except Exception as error:
            raise NotExercised(f"The bare env could not be replayed: {error!r}") from error


class _Player:
    """Starts the bare env as ``Run.start`` does, and then takes the baseline's steps."""

    def __init__(self, subject: Subject, bare: BareEnv, head_start: int) -> None:
        self._subject, self._bare, self._head_start = subject, bare, head_start
        Generators(native=bare.native).pin("reset", 0)
        # A conversion seeds the shared generators even where the env's reset does not.
        Generators().seed(subject.seed)
        bare.reset(seed=subject.seed)
        self._generators, self._method = Generators(native=bare.native), bare.reset_method()
        for call in subject.steps[:head_start]:
            subject.script.shorten_episodes(bare, call.age == 1)
            bare.native_step(copy.deepcopy((call.inner or call).native_actions))
        self._generators.pin("reset", 0)
        bare.reset()
        self._step = BareStep(np.empty(0), log=copy_entries(self._extras, of_log=True))

    def step(self, call: Call, is_held: bool, late: Collection[str], disturbs: bool) -> BareStep:
        bare, unions, old_log = self._bare, _Unions(), self._step.log
        step = self._step = BareStep(np.zeros_like(call.ended))
        self._after_reset, self._disturbs = _Snapshot({}, of_log=False), disturbs
        self._subject.script.shorten_episodes(bare, self._subject.steps[call.step - 1].age == 1)
        self._generators.pin("step", call.step)
        hooks = self._method.hooks(_skip_reset if is_held else self._reset) if self._method else []
        with contextlib.ExitStack() as stack:
            for patch in (*hooks, *bare.replay_patches(is_held, late)):
                stack.enter_context(mock.patch.object(*patch, create=True))
            with unions if call.step == 1 else contextlib.nullcontext():
                obs, *outcome, info = bare.native_step(copy.deepcopy(call.native_actions))

        step.draws, step.joins_flags = self._generators.draw(), unions.includes(*outcome[1:])
        group = self._subject.baseline.described.obs_group
        step.obs = flatten(obs if group is None else obs[group])
        reward, *flags = (to_array(value).reshape(-1) for value in outcome)
        step.outcome = {"reward": reward, "terminated": flags[0] != 0, "truncated": flags[1] != 0}
        step.info = _of_rows(copy_entries(info, of_log=False), bare.num_envs)
        step.late_info = _of_rows(self._after_reset.written_since(info), bare.num_envs)
        step.log = copy_entries(info, of_log=True)
        step.new_log = {p: v for p, v in step.log.items() if not are_equal(v, old_log.get(p))}
        step.reset_log = {p: v for p, v in step.reset_log.items() if are_equal(v, step.log.get(p))}
        records = {name: getattr(bare.task, name, None) for name in _TIME_OUT_RECORDS}
        records["extras['time_outs']"] = info.get("time_outs")
        step.time_outs = _of_rows({k: to_array(v) for k, v in records.items()}, bare.num_envs)
        return step

    def _reset(self, *args: Any, **keywords: Any) -> Any:
        assert self._method is not None
        rows, reset = _rows_among(args, keywords), self._method.function
        due = torch.zeros(self._bare.num_envs, dtype=torch.bool, device=self._bare.native.device)
        due[slice(None) if rows is None else rows] = True
        if self._disturbs:
            self._generators.pin("head start", self._head_start)
            if not due.all():
                dtype = getattr(rows, "dtype", torch.long)
                reset(~due if dtype is torch.bool else (~due).nonzero()[:, 0].to(dtype))
        log, result = _Snapshot(self._extras, of_log=True), reset(*args, **keywords)
        self._step.due |= to_array(due)
        self._step.reset_log |= log.written_since(self._extras)
        self._after_reset = _Snapshot(self._extras, of_log=False)
        return result

    @property
    def _extras(self) -> Any:
        return getattr(self._bare.task, "extras", None) or {}


def _rows_among(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return next(iter((*args, *keywords.values())), None)


def _skip_reset(*args: Any, **keywords: Any) -> None:
    rows = _rows_among(args, keywords)
    if isinstance(rows, torch.Tensor) and rows.dtype is not torch.bool:
        rows.resize_(0)  # So code that goes on to use these ids leaves the rows alone.


class _Snapshot:
    """The entries of an info, in its logs or outside them."""

    def __init__(self, info: Any, of_log: bool) -> None:
        self._of_log = of_log
        self._objects, self._copies = dict(entries(info, of_log)), copy_entries(info, of_log)

    def written_since(self, info: Any) -> Batch:
        """Copies of the entries that have been replaced or changed."""
        now = _Snapshot(info, self._of_log)
        return {
            path: array
            for path, array in now._copies.items()
            if now._objects[path] is not self._objects.get(path)
            or not are_equal(array, self._copies[path])
        }


class _Unions(TorchFunctionMode):
    """Notes each ``a | b``."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[tuple[Any, Any]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "").strip("_") in ("or", "ior", "logical_or", "bitwise_or"):
            self._calls.append((result, args))
        return result

    def includes(self, whole: Any, part: Any) -> bool:
        parts = (each for result, args in self._calls if result is whole for each in args)
        return whole is not part and any(each is part for each in parts)


def _of_rows(info: Batch, num_envs: int) -> Batch:
    """Leaves out masked entries, and ``time_outs``, which a conversion may set to ``truncated``."""
    masks = [path for path in info if "['_" in path]
    left_out = ("info['time_outs']", *masks, *("['".join(mask.rsplit("['_", 1)) for mask in masks))
    return {
        p: v for p, v in info.items() if v.shape[:1] == (num_envs,) and not p.startswith(left_out)
    }
