"""The reset option ``"set_state"``: starting episodes from a state of the caller's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeAlias

import torch
from gymnasium.error import ResetNeeded

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.trees import Tree, copy_tree
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.hooks import Hook, Hooks, do_nothing
from gymvec_compat.state.tensors import version_of

SetState: TypeAlias = Callable[[torch.Tensor], Any]

HOW_TO_SET_STATE = "reset(options={'reset_mask': mask, 'set_state': function})"


def split_set_state(options: dict[str, Any]) -> tuple[SetState | None, dict[str, Any]]:
    """The function, and the other options. Any other value under that name is the task's own."""
    if not callable(options.get("set_state")):
        return None, options
    others = dict(options)
    return others.pop("set_state"), others


def check_can_set_state(simulator: Simulator) -> None:
    if isinstance(simulator.after_row_resets(do_nothing), nullcontext):
        raise _no_place(simulator)


@contextmanager
def setting_state(
    simulator: Simulator, set_state: SetState, rows: Rows, shown: Tree
) -> Iterator[None]:
    """Within this, reset ``rows``. The task then observes the state that ``set_state`` wrote."""
    calls = 0

    def call() -> None:
        nonlocal calls
        calls += 1
        with Hooks(_skipping(simulator, shown)):
            set_state(rows.ids.clone())

    with simulator.after_row_resets(call):
        yield
    if not calls:
        raise _no_place(simulator)


def _skipping(simulator: Simulator, shown: Tree) -> list[Hook]:
    """The task's own ``reset_to`` resets, records and observes too. None may count twice."""

    def observe(*args: Any, **kwargs: Any) -> Tree:
        return None if shown is None else copy_tree(shown)

    task, native = simulator.find_task(), simulator.native
    recorder = getattr(task, "recorder_manager", None)
    hooks: list[Hook] = [
        (task, "_reset_idx", do_nothing),
        *((native, name, do_nothing) for name in ("reset_idx", "compute_observations")),
        (recorder, "record_pre_reset", do_nothing),
        (recorder, "record_post_reset", do_nothing),
        (task, "_get_observations", observe),
        (task, "_compute_observations", observe),
        (getattr(task, "observation_manager", None), "compute", observe),
    ]
    return [hook for hook in hooks if hasattr(*hook[:2])]


def _no_place(simulator: Simulator) -> UnsupportedError:
    return UnsupportedError(
        f"{type(simulator.native).__name__} has no _reset_idx() after which 'set_state' could run. "
        "Give the state to its reset as an option of its own, beside 'reset_mask', such as "
        "ManiSkill's 'reset_to_env_states'."
    )


class CounterWatch:
    """Stops an autoreset from undoing a reset that was made on the bare env."""

    def __init__(self, task: Any) -> None:
        self._task, self._version = task, -1

    def mark(self) -> None:
        self._version = self._current_version()

    def check(self, waiting: Rows) -> None:
        """It reads the counters, and so waits for a GPU, only if something wrote to them."""
        if self._version in (-1, self._current_version()):
            return
        if restarted := Rows.where(waiting.mask & (self._task.episode_length_buf == 0)):
            raise ResetNeeded(
                f"Rows {restarted} have been reset on the bare env, and this step's autoreset "
                f"would undo that. Restore their state with {HOW_TO_SET_STATE}."
            )

    def _current_version(self) -> int:
        counters = getattr(self._task, "episode_length_buf", None)
        return version_of(counters) if isinstance(counters, torch.Tensor) else -1
