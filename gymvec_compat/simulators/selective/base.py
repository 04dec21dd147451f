"""The common part of the mjlab, UniLab, ManiSkill and EmbodiChain adapters."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any, ClassVar

import torch

from gymvec_compat.core.info import Info
from gymvec_compat.core.reset_arguments import check_seed_limit, refuse_options
from gymvec_compat.core.rows import Rows
from gymvec_compat.core.simulator import PlannedSimulator, Seed
from gymvec_compat.core.transfer import resolve_device
from gymvec_compat.core.trees import Tree, tree_leaves
from gymvec_compat.simulators.instrument.deferred import DeferredResets
from gymvec_compat.simulators.instrument.extras import ExtrasReader
from gymvec_compat.simulators.instrument.generators import seed_generators, seeded_once
from gymvec_compat.simulators.instrument.hooks import Hook, Hooks
from gymvec_compat.simulators.instrument.observer import Observer
from gymvec_compat.simulators.instrument.saved_rows import RowSaver
from gymvec_compat.simulators.instrument.scope import Scope
from gymvec_compat.simulators.selective.layout import Layout


class SelectiveResetSimulator(PlannedSimulator):
    """Resets rows by the simulator's own method.

    That method ends by observing every row again, so the last passes are taken back before it.
    Every flag and hook lasts for one call, so between calls the env is as it was given.
    """

    layout: ClassVar[Layout]
    #: Whether the simulator passes its ``options`` on to the task.
    takes_options: ClassVar[bool] = False
    #: Seeds must be below this. Most simulators give them to NumPy's legacy generator.
    seed_limit: ClassVar[int] = 2**32
    #: Stock attributes of the env that describe the running episode.
    episode_attributes: ClassVar[tuple[str, ...]] = ()
    #: Those that hold history, delays and generators, which its reset looks after.
    observing_attributes: ClassVar[tuple[str, ...]] = ("observation_manager",)

    def __init__(
        self,
        env: Any,
        counters: torch.Tensor,
        passes: Iterable[tuple[Any, str]],
        observation_terms: Iterable[Any] = (),
        command_terms: Sequence[Any] = (),
    ) -> None:
        self.native = env
        self.num_envs = int(env.num_envs)
        self.device = resolve_device(env.device)
        self.layout.require_own_step(env)
        terms = list(observation_terms)
        self._observer = Observer(
            self.layout.scope(env, terms),
            self.num_envs,
            self.device,
            f"{self.layout.name} observes all rows again when it resets some. Every mode is exact "
            "if all rows are reset together.",
            resets_after_pass=True,
        )
        self._all_observing = self.layout.scope(env, terms, self.observing_attributes)
        self._save_commands = self._row_saver(self.layout.scope(env, command_terms))
        self._has_commands = bool(command_terms)
        self._episode_scope = self._scope_of_episodes(terms)
        self._deferred = DeferredResets(self._row_saver(self._episode_scope))
        self._read_extras = ExtrasReader(self.device)
        # An env that was built in inference mode can only run in it.
        self._native_mode = torch.inference_mode if counters.is_inference() else nullcontext
        #: In place during each ``step`` and ``reset``. A lone row has no other to disturb.
        self._hooks: list[Hook] = [
            (owner, name, functools.partial(self._run_pass, getattr(owner, name)))
            for owner, name in passes
            if self.num_envs > 1
        ]

    @abstractmethod
    def _reset_all(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        """Its info may be the simulator's own dict."""

    @abstractmethod
    def _reset_some(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        """The generators are seeded already, and will be restored."""

    def _own_generators(self) -> list[Any]:
        return self._episode_scope.find().generators

    def _scope_of_episodes(self, terms: list[Any]) -> Scope:
        return self.layout.scope(self.native, terms, self.episode_attributes)

    def check_reset(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
        if not self.takes_options:
            refuse_options(self.layout.name, options)
        check_seed_limit(self.layout.name, seed, self.seed_limit)

    def row_reset_obstacle(self, rows: Rows | None = None) -> str | None:
        flaw = self._observer.flaw
        return flaw and f"Observing this task {flaw}. {self._observer.remedy}"

    def reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        # Later resets draw from the shared generators, whether or not the simulator seeds them.
        if (first := _first(seed)) is not None:
            seed_generators(first, self.device)
        self._observer.forget()
        self._deferred.clear()
        with self._native_mode(), Hooks(self._hooks):
            obs, info = self._reset_all(seed, options)
        return obs, self._read_extras(info)

    def reset_rows(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        observer = self._observer
        with self._native_mode(), Hooks(self._hooks):
            if rows.is_partial:
                observer.check(self._repeat_passes, self._all_observing)
            # A reset updates the commands of every row.
            others = Rows.where(~rows.mask) if self._has_commands else None
            commands = None if others is None else self._save_commands(others)

            def reset() -> tuple[Tree, Info]:
                self._deferred.put_back(rows)
                return self._deferred.reset(lambda: self._reset_some(rows, seed, options), rows)

            with seeded_once(_first(seed), self.device, self._own_generators):
                obs, info = observer.redo(rows, None, reset)
            if commands is not None:
                commands.put_back(assumes_rows_first=True)
        return obs, self._read_extras(info)

    def _run_pass(self, observe: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self._observer.observe(functools.partial(observe, *args, **kwargs))

    def _repeat_passes(self) -> list[torch.Tensor]:
        return without_images([each.call() for each in self._observer.passes])

    def _row_saver(self, scope: Scope) -> RowSaver:
        return RowSaver(scope, self.num_envs, self.device)


def without_images(obs: Tree) -> list[torch.Tensor]:
    """A ray tracer need not draw the same image twice."""
    return [leaf for leaf in tree_leaves(obs) if isinstance(leaf, torch.Tensor) and leaf.ndim < 4]


def _first(seed: Seed) -> int | None:
    return seed[0] if isinstance(seed, list) else seed
