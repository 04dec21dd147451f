"""The baseline's seed, draws and actions on a new simulator, past any conversion."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch.overrides import TorchFunctionMode

from gymvec_compat.testing.checker.bare import BareEnv, bare_env, native_of
from gymvec_compat.testing.checker.batches import (
    Array,
    Batch,
    are_equal,
    copy_entries,
    entries,
    flatten,
    to_array,
)
from gymvec_compat.testing.checker.generators import Generators
from gymvec_compat.testing.checker.runs import Subject, shorten_episodes
from gymvec_compat.testing.checker.verdicts import NotExercised

#: Each entry of an info, and a copy of it.
_Snapshot: TypeAlias = dict[str, tuple[Any, Array]]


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
    time_outs: Batch = field(default_factory=dict)
    #: Whether the step computed ``terminated`` as ``truncated | ...``.
    joins_flags: bool = False
    draws: Array = field(default_factory=lambda: np.empty(0))


def _snapshot(info: Mapping[str, Any], of_log: bool) -> _Snapshot:
    objects = dict(entries(info, of_log))
    return {path: (objects[path], copy) for path, copy in copy_entries(objects.items()).items()}


def _written(before: _Snapshot, now: _Snapshot) -> Batch:
    """The entries that were replaced or changed."""
    return {
        path: copy
        for path, (value, copy) in now.items()
        if path not in before
        or value is not before[path][0]
        or not are_equal(copy, before[path][1])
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


def replay(
    subject: Subject,
    steps: int,
    held_from: int | None = None,
    late: frozenset[str] = frozenset(),
    head_start: int = 0,
) -> list[BareStep]:
    """The first ``steps`` steps, with no reset from the step ``held_from`` on.

    ``head_start`` changes all but the episodes that end on the last step: the env takes so many
    steps beforehand, and at the last reset the other rows are reset first, with other draws.
    """
    with subject.env() as envs:
        bare = bare_env(native_of(envs), envs)
        assert bare is not None
        try:
            return _play(subject, bare, steps, held_from or steps + 1, late, head_start)
        except Exception as error:
            raise NotExercised(f"The bare env could not be replayed: {error!r}") from error


def _play(
    subject: Subject,
    bare: BareEnv,
    steps: int,
    held_from: int,
    late: frozenset[str],
    head_start: int,
) -> list[BareStep]:
    Generators(native=bare.native).pin("reset", 0, 0)
    # A conversion seeds the shared generators even where the env's reset does not.
    Generators().seed(subject.seed)
    bare.reset(seed=subject.seed)
    generators = Generators(native=bare.native)
    for call in subject.steps[:head_start]:
        shorten_episodes(bare, call.steps_left)
        bare.replay_step(call.native_actions, lambda rows, reset: reset(rows))
    generators.pin("reset", 0, 0)
    bare.reset()

    def extras() -> Any:
        return getattr(bare.task, "extras", None) or {}

    def on_reset(rows: torch.Tensor, reset: Callable[[torch.Tensor], Any]) -> Any:
        if head_start and len(played) == steps - 1:
            generators.pin("head start", head_start)
            if not rows.all():
                reset(~rows)
        log, result = _snapshot(extras(), of_log=True), reset(rows)
        step.due |= to_array(rows)
        step.reset_log |= _written(log, _snapshot(extras(), of_log=True))
        after_reset.update(_snapshot(extras(), of_log=False))
        return result

    played: list[BareStep] = []
    after_reset: _Snapshot = {}
    never_resets = bare.metadata["autoreset_mode"] is AutoresetMode.DISABLED
    old_log, group = copy_entries(entries(extras(), True)), subject.baseline.described.obs_group
    for call in subject.steps[:steps]:
        shorten_episodes(bare, call.steps_left)
        generators.pin("step", call.step, 0)
        step, unions = BareStep(np.zeros_like(call.ended)), _Unions()
        after_reset.clear()
        hook = (None, late) if call.step >= held_from else (on_reset, ())
        with contextlib.nullcontext() if played else unions:
            obs, *outcome, info = bare.replay_step(call.native_actions, *hook)
        step.draws, step.joins_flags = generators.draw(), unions.includes(*outcome[1:])
        reward, *flags = (to_array(value).reshape(-1) for value in outcome)
        step.obs = flatten(obs if group is None else obs[group])
        step.outcome = {"reward": reward, "terminated": flags[0] != 0, "truncated": flags[1] != 0}
        step.info = _of_rows(copy_entries(entries(info, False)), bare.num_envs)
        step.late_info = _of_rows(_written(after_reset, _snapshot(info, False)), bare.num_envs)
        step.log = copy_entries(entries(info, True))
        step.new_log = {p: v for p, v in step.log.items() if not are_equal(v, old_log.get(p))}
        step.reset_log = {p: v for p, v in step.reset_log.items() if are_equal(v, step.log.get(p))}
        step.time_outs = _of_rows(copy_entries(bare.own_time_outs(info).items()), bare.num_envs)
        played.append(step)
        old_log = step.log
        if never_resets and (step.outcome["terminated"] | step.outcome["truncated"]).any():
            break
    return played


def _of_rows(info: Batch, num_envs: int) -> Batch:
    """Leaves out masked entries, and ``time_outs``, which a conversion may set to ``truncated``."""
    masks = [path for path in info if "['_" in path]
    left_out = ("info['time_outs']", *masks, *("['".join(mask.rsplit("['_", 1)) for mask in masks))
    return {
        p: v for p, v in info.items() if v.shape[:1] == (num_envs,) and not p.startswith(left_out)
    }
