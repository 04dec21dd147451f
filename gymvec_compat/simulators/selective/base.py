"""The common part of the mjlab, UniLab, ManiSkill and EmbodiChain adapters."""

from abc import abstractmethod
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, ClassVar

import torch

from gymvec_compat.core.info import Info
from gymvec_compat.core.manual import ManualResetSimulator, Transition
from gymvec_compat.core.reset_arguments import check_seed_limit, refuse_options
from gymvec_compat.core.rows import Rows
from gymvec_compat.core.simulator import ResetPlan, Seed, Step
from gymvec_compat.core.transfer import resolve_device
from gymvec_compat.core.trees import Tree
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.instrument.extras import ExtrasReader
from gymvec_compat.simulators.instrument.generators import seed_generators, seeded_once
from gymvec_compat.simulators.instrument.hooks import Hook, Hooks
from gymvec_compat.simulators.instrument.saved_rows import RowSaver, SavedRows
from gymvec_compat.simulators.instrument.snapshot import Snapshots
from gymvec_compat.simulators.selective.hidden_state import hidden_state_flaw
from gymvec_compat.simulators.selective.isolation import RowIsolation
from gymvec_compat.simulators.selective.layout import Layout
from gymvec_compat.simulators.selective.scope import TaskScope


class SelectiveResetSimulator(ManualResetSimulator):
    """Steps with the simulator's autoreset held off, and resets rows by its own method.

    Every flag and hook lasts for one call, so between calls the env is as it was given.
    """

    layout: ClassVar[Layout]
    #: Whether the simulator passes its ``options`` on to the task.
    takes_options: ClassVar[bool] = False
    #: Seeds must be below this. Most simulators give them to NumPy's legacy generator.
    seed_limit: ClassVar[int] = 2**32
    #: Stock attributes of the env that describe the running episode.
    episode_attributes: ClassVar[tuple[str, ...]] = ()
    steps_ended_rows = True

    def __init__(
        self,
        env: Any,
        counters: torch.Tensor,
        passes: Iterable[tuple[Any, str]],
        observation_terms: Iterable[Any] = (),
        command_terms: Iterable[Any] = (),
    ) -> None:
        self.native = env
        self.num_envs = int(env.num_envs)
        self.device = resolve_device(env.device)
        terms = self._observation_terms = list(observation_terms)
        self._is_verified = False
        self._isolation = RowIsolation(
            self.num_envs,
            self.device,
            passes,
            TaskScope(env, self.layout, terms),
            TaskScope(env, self.layout, [*terms, *command_terms]),
        )
        self._episode_scope = TaskScope(env, self.layout, terms, self.episode_attributes)
        self._save_episodes = RowSaver(Snapshots(self._episode_scope, self.num_envs), self.device)
        self._before_filler: SavedRows | None = None
        self._read_extras = ExtrasReader(self.device)
        # An env that was built in inference mode can only run in it.
        self._native_mode = torch.inference_mode if counters.is_inference() else nullcontext
        #: In place during each ``step`` and ``reset``.
        self._hooks: list[Hook] = [*self._isolation.hooks]

    @abstractmethod
    def _step(self, actions: Tree) -> Transition:
        """The simulator's step. Its info may be the simulator's own dict, as in the resets."""

    @abstractmethod
    def _reset_all(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]: ...

    @abstractmethod
    def _reset_some(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        """The generators are seeded already, and will be restored."""

    def _own_generators(self) -> list[Any]:
        return self._episode_scope.find_all().generators

    def check_reset(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
        if not self.takes_options:
            refuse_options(self.layout.name, options)
        check_seed_limit(self.layout.name, seed, self.seed_limit)

    def row_reset_obstacle(self, rows: Rows | None = None) -> str | None:
        if self._isolation.flaw is None:
            return None
        return (
            f"Observing this task {self._isolation.flaw}, and {self.layout.name} observes all rows "
            "again when it resets some. Every mode is exact if all rows are reset together."
        )

    def reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        # Later resets draw from the shared generators, whether or not the simulator seeds them.
        if (first := _first(seed)) is not None:
            seed_generators(first, self.device)
        self._isolation.forget()
        with self._native_mode(), Hooks(self._hooks):
            obs, info = self._reset_all(seed, options)
        return obs, self._read_extras(info)

    def reset_rows(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        if rows.is_partial and not self._is_verified:
            self._verify()
        seeded = seeded_once(_first(seed), self.device, self._own_generators)
        with self._native_mode(), self._isolation.resetting(rows), seeded, Hooks(self._hooks):
            obs, info = self._reset_some(rows, seed, options)
        return obs, self._read_extras(info)

    def advance(self, actions: Tree) -> Transition:
        self._isolation.forget()
        with self._native_mode(), Hooks(self._hooks):
            obs, reward, terminated, truncated, info = self._step(actions)
        return obs, reward, terminated, truncated, self._read_extras(info)

    def step(self, actions: Tree, plan: ResetPlan) -> Step:
        self._before_filler = None
        if plan.restart is not None and self.steps_ended_rows:
            self._before_filler = self._save_episodes(plan.restart)
        return super().step(actions, plan)

    def reset_within_step(self, rows: Rows, obs: Tree) -> tuple[Tree, Info]:
        if self._before_filler is not None:
            self._before_filler.put_back()
        return super().reset_within_step(rows, obs)

    def _verify(self) -> None:
        """Not before it matters, since the check itself advances state that is out of reach."""
        isolation, terms = self._isolation, self._observation_terms
        with self._native_mode():
            isolation.flaw = isolation.flaw or hidden_state_flaw(
                self.native, self.layout, terms, self.device, isolation.last_calls
            )
        self._is_verified = True
        if obstacle := self.row_reset_obstacle():
            raise UnsupportedError(obstacle)


def _first(seed: Seed) -> int | None:
    return seed[0] if isinstance(seed, list) else seed
