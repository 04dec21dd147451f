"""The protocol between a converted env and a simulator, for built-in adapters and plugins alike."""

import functools
import inspect
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import gymnasium as gym
import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import (
    Info,
    episode_entries,
    log_entries,
    merge_rows,
    select_rows,
    with_logs,
)
from gymvec_compat.arrays.rows import Rows, copy_rows, take_rows
from gymvec_compat.arrays.transfer import resolve_device
from gymvec_compat.arrays.trees import Tree, copy_tree, tree_leaves
from gymvec_compat.core.autoreset import ResetPlan, Step
from gymvec_compat.core.options import Approximations
from gymvec_compat.core.reset_arguments import Seed, first_seed
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.discovery import Scope
from gymvec_compat.state.extras import ExtrasReader, without_logs
from gymvec_compat.state.hooks import Hooks, call_after
from gymvec_compat.state.isolation import RowIsolation
from gymvec_compat.state.rng import seed_generators, seeded_once

#: Observation, reward, terminated, truncated and info.
Transition: TypeAlias = tuple[Tree, torch.Tensor, torch.Tensor, torch.Tensor, Info]


class Simulator:
    """An adapter: all that this package needs to know of one kind of batched simulator.

    Pass an instance to :func:`gymvec_compat.wrap`, or name the class in the entry-point group
    ``gymvec_compat.simulators``. Either way it gets the three autoreset modes and every option.

    A simulator that can hold off its autoreset needs :meth:`reset`, :meth:`reset_rows` and
    :meth:`step`. The env reaches them through :meth:`full_reset`, :meth:`masked_reset` and
    :meth:`step_and_reset`, which an adapter overrides instead where it has to do more.

    Arrays are tensors on :attr:`device` with a first axis of :attr:`num_envs`, in the dicts and
    tuples that the spaces describe. An observation may be a buffer that the next call
    overwrites. Arguments have been checked, and are the adapter's to keep or change. An entry of
    ``info["log"]`` is reported once each time that it is assigned, or changed in place. Per-row
    entries go into ``final_info``.

    A plugin is imported only when one of its envs is converted, and gets that env without the
    layers of ``gym.make``.

    Args:
        native: The simulator's own env. A subclass sets ``num_envs``, ``device``,
            ``single_observation_space`` and ``single_action_space`` as well.

    Example:
        >>> import gymnasium as gym, gymvec_compat, torch
        >>> class Counters(gymvec_compat.Simulator):
        ...     num_envs, device = 2, "cpu"
        ...     single_observation_space = single_action_space = gym.spaces.Box(0, 9, ())
        ...     def reset(self, seed, options):
        ...         return self.native.zero_(), {}
        ...     def reset_rows(self, ids, options):
        ...         return self.native.index_fill_(0, ids, 0), {}
        ...     def step(self, actions):
        ...         counts = self.native.add_(actions)
        ...         return counts, actions, counts >= 3, counts < 0, {}
        >>> envs = gymvec_compat.wrap(Counters(torch.zeros(2)))
        >>> _ = envs.reset()
        >>> obs, reward, terminated, truncated, info = envs.step([1.0, 4.0])
        >>> obs, info["final_obs"]
        (tensor([1., 0.]), tensor([1., 4.]))
    """

    num_envs: int
    device: torch.device | str
    single_observation_space: gym.Space[Any]
    single_action_space: gym.Space[Any]
    #: Whether :meth:`reset` takes a list with one seed for each row.
    seeds_each_row: bool = False
    #: Whether a row that has ended may take one more step before its reset.
    steps_ended_rows: bool = False
    #: The limit of a ``TimeLimit`` that was taken off the env, to be counted for each row.
    wrapper_time_limit: int | None = None
    #: ``False`` where the caller reads the task's own logs, so that none has to be copied.
    reads_logs: bool = True
    #: Set by :meth:`isolate_rows`.
    row_isolation: RowIsolation | None = None

    def __init__(self, native: Any) -> None:
        self.native = native

    # What every adapter writes, unless it overrides the method that calls it.

    def reset(self, seed: Any, options: dict[str, Any]) -> tuple[Tree, Info]:
        """Reset every row, and return the observation and info.

        With a seed, the process's generators and :meth:`generators` have been seeded already.
        Refuse bad options in :meth:`check_reset`.
        """
        raise NotImplementedError

    def reset_rows(self, ids: torch.Tensor, options: dict[str, Any]) -> tuple[Tree, Info]:
        """Reset the rows ``ids`` (sorted int64, at least one), and leave the others as they are.

        Return the observation and info of the whole batch. Only the rows ``ids`` are read. Add a
        parameter ``seed=None`` to be given a masked reset's seed.
        """
        raise NotImplementedError

    def step(self, actions: Tree) -> Transition:
        """Step every row and reset none: observation, reward, terminated, truncated and info.

        A row that ends shows its final observation. It is reset before the next step, unless
        :attr:`steps_ended_rows` is set.
        """
        raise NotImplementedError

    # What an adapter may add.

    def generators(self) -> Iterable[Any]:
        """The simulator's own torch, NumPy or Python random generators, for seeds to reach."""
        return ()

    def isolate_rows(self, *passes: tuple[Any, str]) -> None:
        """Call in the constructor if :meth:`reset_rows` observes all rows again.

        Each pass is an object and the name of its method that observes. Histories, filters and
        noise in :attr:`native` then advance once in a step, however many resets follow it. Running
        rows keep the noise that they showed, though their later draws may differ. Set ``num_envs``
        and ``device`` first.
        """
        scope = Scope([self.native])
        self.row_isolation = RowIsolation(
            type(self.native).__name__, self.num_envs, self._resolved_device, passes, scope
        )

    def render(self) -> Any:
        """By default, what the env's ``render`` returns, if it has one."""
        return self.native.render() if hasattr(self.native, "render") else None

    def close(self) -> None:
        """Undo what the constructor changed, and close the env. Called once."""
        if hasattr(self.native, "close"):
            self.native.close()

    def find_task(self) -> Any:
        """What has ``cfg``, ``step_dt``, ``max_episode_length`` and ``episode_length_buf``."""
        return self.native

    def attribute_owners(self) -> list[Any]:
        """Where ``call`` and ``get_attr`` look, in order. ``set_attr`` adds to the last."""
        return [self.find_task(), self.native]

    def prepare_mode(self, mode: AutoresetMode, approximations: Approximations) -> None:
        """Refuse ``mode``, or declare the approximations it needs, before the first reset."""

    def expect_no_masked_resets(self) -> None:
        """The user has passed ``masked_resets=False``: stop saving what only those would need."""

    def check_reset(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
        """Raise if this reset's seed or options cannot be honoured. Changes nothing."""

    def why_no_masked_reset(self, rows: Rows | None = None) -> str | None:
        """Why some rows cannot be reset alone, with the remedy; ``None`` if they can.

        Given ``rows``, the answer is for a reset of just those, without a seed or options.
        """
        return self.row_isolation.why_impossible() if self.row_isolation else None

    def needs_masked_resets(self, mode: AutoresetMode, has_time_limit: bool) -> bool:
        """Whether :meth:`step_and_reset` can follow ``mode`` only by resetting rows alone."""
        return True

    def after_row_resets(self, call: Callable[[], None]) -> AbstractContextManager[None]:
        """Within this, ``call`` runs after each reset of rows and before they are observed.

        By default that takes a task with a ``_reset_idx``. Without one, ``call`` never runs.
        """
        task = self.find_task()
        has_reset = getattr(task, "_reset_idx", None) is not None
        return Hooks([call_after(task, "_reset_idx", call)]) if has_reset else nullcontext()

    def info_from_extras(self, extras: Info) -> Info:
        """A copy of the simulator's own dict, whose logs hold only what is new."""
        return self._extras_reader(extras if self.reads_logs else without_logs(extras))

    # What the env calls. The info that these return shares no memory with the simulator.

    def full_reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        """Reset every row, whatever state an earlier exception left behind."""
        # Later resets draw from the shared generators, whether or not the simulator seeds them.
        if (first := first_seed(seed)) is not None:
            seed_generators(first, self._resolved_device, self.generators())
        with self.row_isolation.full_reset() if self.row_isolation else nullcontext():
            result = self.reset(seed, options)
        obs, info = _read_result(self, "reset", result, "observation")
        return obs, info

    def masked_reset(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        """Reset ``rows`` alone. Only those rows of the observation are read."""
        takes_seed = seed is not None and "seed" in inspect.signature(self.reset_rows).parameters
        keywords = {"seed": seed} if takes_seed else {}
        reset = functools.partial(self.reset_rows, rows.ids.clone(), options, **keywords)
        if self.row_isolation is not None:
            result = self.row_isolation.masked_reset(rows, first_seed(seed), reset, self.generators)
        else:
            with seeded_once(first_seed(seed), self._resolved_device, self.generators):
                result = reset()
        obs, info = _read_result(self, "reset_rows", result, "observation")
        return obs, info

    def step_and_reset(self, actions: Tree, plan: ResetPlan) -> Step:
        """Step every row, and reset those that ``plan`` names."""
        isolation, restart, episode_log = self.row_isolation, plan.restart, None
        if restart is not None and not self.steps_ended_rows:
            episode_log = log_entries(self.masked_reset(restart, None, {})[1])
        elif restart is not None and isolation is not None:
            isolation.deferred.add(restart)

        with isolation.step() if isolation else nullcontext():
            result = self.step(actions)
        names = ("observation", "reward", "terminated", "truncated")
        obs, reward, terminated, truncated, info = _read_result(self, "step", result, *names)
        terminated, truncated = plan.flags(terminated, truncated)
        ended = Rows.where(terminated | truncated)
        step = Step(obs, plan.reward(reward), terminated, truncated, info, ended)

        if (due := ended if plan.reset_ended else restart) is None:
            return step
        step.obs = copy_tree(obs)
        if plan.reset_ended:
            step.final_obs, step.final_info = take_rows(obs, due.ids), select_rows(info, due.mask)
        first_obs, reset_info = self.masked_reset(due, None, {})
        copy_rows(step.obs, due.ids, first_obs)
        if episode_log is not None:
            # The second reset logged the filler step as an episode of its own.
            reset_info = with_logs(reset_info, episode_log)
        step.info = merge_rows(info, reset_info, due.mask)
        if plan.reset_ended:
            step.info |= episode_entries(info)
        return step

    # Made on first use, since a subclass sets its device after our constructor has run.

    @functools.cached_property
    def _resolved_device(self) -> torch.device:
        return resolve_device(self.device)

    @functools.cached_property
    def _extras_reader(self) -> ExtrasReader:
        return ExtrasReader(self._resolved_device)


_ATTRIBUTES = ("native", "num_envs", "device", "single_observation_space", "single_action_space")
_CALLERS = {"reset": "full_reset", "reset_rows": "masked_reset", "step": "step_and_reset"}


def check_complete(adapter: Simulator) -> None:
    name = type(adapter).__name__
    if missing := [each for each in _ATTRIBUTES if not hasattr(adapter, each)]:
        raise UnsupportedError(
            f"{name} has no {' or '.join(missing)}. Its constructor must call "
            f"super().__init__(env) and set {', '.join(_ATTRIBUTES[1:])}."
        )
    for pair in _CALLERS.items():
        if all(getattr(type(adapter), each) is getattr(Simulator, each) for each in pair):
            raise TypeError(f"{name} has no {pair[0]}(). Write that, or override {pair[1]}().")


def _read_result(adapter: Simulator, method: str, result: Any, *names: str) -> tuple[Any, ...]:
    """``result`` with an info of our own, if it holds the batches ``names`` and an info."""
    call = f"{type(adapter).__name__}.{method}()"
    is_whole = isinstance(result, tuple | list) and len(result) == len(names) + 1
    if not (is_whole and isinstance(result[-1], dict)):
        raise UnsupportedError(f"{call} must return ({', '.join(names)}, info dict).")
    for name, batch in zip(names, result, strict=False):
        for leaf in tree_leaves(batch):
            if not isinstance(leaf, torch.Tensor) or leaf.shape[:1] != (adapter.num_envs,):
                got = f"{type(leaf).__name__} of shape {tuple(getattr(leaf, 'shape', ()))}"
                raise UnsupportedError(
                    f"{call} returned its {name} as a {got}. Return tensors that hold all "
                    f"{adapter.num_envs} rows."
                )
    return *result[:-1], adapter.info_from_extras(result[-1])
