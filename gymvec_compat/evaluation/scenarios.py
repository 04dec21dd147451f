"""How episodes start, and which row runs which."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.transfer import as_tensor, like
from gymvec_compat.arrays.trees import tree_map
from gymvec_compat.core.options import parse_count
from gymvec_compat.core.reset_arguments import parse_reset_options, parse_single_seed
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.evaluation.batch import Batch, Ids, Mask, ResetTooMuch
from gymvec_compat.evaluation.summaries import DEFAULT_SCENARIO
from gymvec_compat.wrappers import RecordEpisodes

#: A report holds every episode in memory.
_MOST_EPISODES = 10_000_000
_DISABLED = AutoresetMode.DISABLED


@dataclass(frozen=True)
class Scenario:
    """One way for an episode to start.

    Args:
        name: Its name in the report.
        seed: Replica ``r`` is reset with ``seed + r``, and so starts alike in any row.
        options: Passed to ``reset``.
        setup: ``setup(envs, rows)`` sets the state of the rows with these indices, once they
            are reset. A simulator observes after it. Any other env has observed already, so
            there it returns the rows' new observations as the outermost wrapper would give
            them, or ``"unchanged"``.
    """

    name: str
    seed: int | None = None
    options: Mapping[str, Any] | None = None
    setup: Callable[[Any, Any], Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise ValueError(f"name={self.name!r} cannot name a scenario. Pass some text.")
        if isinstance(self.options, Mapping) and "reset_mask" in self.options:
            raise ValueError(
                f"The scenario {self.name!r} has the option 'reset_mask', but evaluate() chooses "
                "the rows. Leave it out."
            )
        if not (self.options is None or isinstance(self.options, Mapping)):
            raise TypeError(f"options={self.options!r} is not a dict. Pass reset's options.")
        if not (self.setup is None or callable(self.setup)):
            raise TypeError(f"setup={self.setup!r} is not callable. Pass setup(envs, rows).")
        object.__setattr__(self, "seed", parse_single_seed(self.seed))
        if self.options is not None:
            object.__setattr__(self, "options", parse_reset_options(self.options, 1)[1])


@dataclass(frozen=True)
class Workload:
    """Job ``j`` of each policy is replica ``j % replicas`` of scenario ``j // replicas``."""

    scenarios: tuple[Scenario, ...]
    replicas: int
    max_steps: int | None

    def __len__(self) -> int:
        return len(self.scenarios) * self.replicas

    def seed_of(self, job: int) -> int | None:
        seed = self.scenarios[job // self.replicas].seed
        return None if seed is None else seed + job % self.replicas


def parse_workload(episodes: Any, scenarios: Any, replicas: Any, max_steps: Any) -> Workload:
    limit = None if max_steps is None else parse_count("max_steps", max_steps)
    if scenarios is None:
        if episodes is None:
            raise ValueError("There is nothing to run. Pass episodes=K, or scenarios=[...].")
        if replicas not in (None, 1):
            raise ValueError(f"replicas={replicas!r} repeats scenarios. Pass episodes= alone.")
        count = parse_count("episodes", episodes, _MOST_EPISODES)
        return Workload((Scenario(DEFAULT_SCENARIO),), count, limit)
    if episodes is not None:
        raise ValueError(
            "Both episodes and scenarios were given. To run each scenario K times, pass "
            "scenarios=[...] and replicas=K."
        )

    is_list = isinstance(scenarios, Iterable) and not isinstance(scenarios, str)
    listed = tuple(scenarios) if is_list else (scenarios,)
    if not listed:
        raise ValueError("scenarios is empty, so there are no episodes. Pass at least one.")
    for each in listed:
        if not isinstance(each, Scenario):
            raise TypeError(f"scenarios holds {each!r}. Pass Scenario(name, seed=...) objects.")
    name, count = Counter(each.name for each in listed).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"{count} scenarios are named {name!r}. Give each its own name, or repeat one with "
            "replicas=K."
        )
    most = _MOST_EPISODES // len(listed)
    count = parse_count("replicas", 1 if replicas is None else replicas, most)
    return Workload(listed, count, limit)


class Scheduler:
    """Row ``i`` runs ``jobs[i::num_envs]``, in that order.

    The shares are fixed beforehand. If the next job went to whichever row is free, rows with
    short episodes (on harder terrain, say) would supply more than their share.
    """

    def __init__(self, batch: Batch, workload: Workload, jobs: Ids, seed: int | None) -> None:
        self._batch, self._workload, self._jobs = batch, workload, jobs
        #: For each row, the position in ``jobs`` of the one that it runs or will run next.
        self._slots = np.arange(batch.num_envs)
        self.running = np.zeros(batch.num_envs, dtype=bool)
        self._seeds_each_row = batch.described.is_made_of_single_envs
        # A row's own generator would go on from the last scenario's seed, which others share.
        has_seeds = any(each.seed is not None for each in workload.scenarios)
        self._reseeds = has_seeds and self._seeds_each_row
        self._fresh_seeds = np.random.default_rng(seed)
        self._is_plain = np.array([_is_plain(s) and not self._reseeds for s in workload.scenarios])
        self._is_all_plain = bool(self._is_plain.all())

        # A simulator may know what it cannot do only once it has been reset.
        self._check_scenarios()
        batch.reset_all(seed)
        self._check_scenarios()

    @property
    def is_done(self) -> bool:
        return bool(self._slots.min() >= len(self._jobs))

    def jobs_of(self, ids: Ids) -> Ids:
        return self._jobs[self._slots[ids]]

    def finish(self, ids: Ids) -> None:
        self.running[ids] = False
        self._slots[ids] += self._batch.num_envs

    def refill(self) -> None:
        """Start the jobs that can start."""
        batch = self._batch
        ids = np.flatnonzero(~self.running & (self._slots < len(self._jobs)))
        if self._is_all_plain and batch.mode is not _DISABLED and batch.fresh[ids].all():
            self.running[ids] = True
            return

        # The env's own autoreset starts plain jobs: it has just done so, or will in the next step.
        plain = self._is_plain[self._scenarios_of(ids)]
        self.running[ids[plain & batch.fresh[ids]]] = True
        autoresets = batch.fresh | (batch.waiting & (batch.mode is AutoresetMode.NEXT_STEP))
        ids = ids[~(plain & autoresets[ids])]
        if self._has_masked_resets:
            self._start_alone(ids)
        if not self._has_masked_resets:  # The env may have refused just now.
            self._start_together(ids)

    def _start_alone(self, ids: Ids) -> None:
        batch, scenarios = self._batch, self._scenarios_of(ids)
        plain = self._is_plain[scenarios]
        for index in np.unique(scenarios[~plain]):
            scenario, rows = self._workload.scenarios[index], ids[scenarios == index]
            # Rows that share a generator get the draws of their seed only if they are reset alone.
            one_by_one = scenario.seed is not None and not self._seeds_each_row
            for group in rows[:, None] if one_by_one else [rows]:
                with _setting_up(batch, scenario, group):
                    batch.reset_rows(self._mask(group), self._seeds(group), scenario.options)

        # Idle rows must be reset too, or a Disabled env will not step.
        mask = self._mask(ids[plain]) | (batch.waiting & (batch.mode is _DISABLED))
        try:
            if mask.any():
                batch.reset_rows(mask)
        except UnsupportedError as refusal:
            can_wait = batch.mode is not _DISABLED and self._is_all_plain
            if isinstance(refusal, ResetTooMuch) or not can_wait:
                raise
            self._has_masked_resets = False
        else:
            self.running[ids] = True

    def _start_together(self, ids: Ids) -> None:
        """Where rows cannot be reset alone, they wait for each other, and all are reset."""
        batch, scenarios = self._batch, self._scenarios_of(ids)
        plain = self._is_plain[scenarios]
        if len(ids) and not self.running.any():
            scenario = self._workload.scenarios[scenarios[0]]
            alike = ids[plain if plain[0] else scenarios == scenarios[0]]
            with _setting_up(batch, scenario, alike):
                batch.reset_all(self._seeds(alike), scenario.options)
            self.running[alike] = True
        elif batch.mode is _DISABLED and (ended := batch.waiting).any():
            batch.reset_rows(ended)
            self.running[ids[ended[ids] & plain]] = True

    def _scenarios_of(self, ids: Ids) -> Ids:
        return self.jobs_of(ids) // self._workload.replicas

    def _seeds(self, ids: Ids) -> int | list[int | None] | None:
        own = [self._workload.seed_of(job) for job in self.jobs_of(ids).tolist()]
        if not self._reseeds:
            return own[0]
        seeds: list[int | None] = [None] * self._batch.num_envs
        for row, seed in zip(ids.tolist(), own, strict=True):
            seeds[row] = int(self._fresh_seeds.integers(2**32)) if seed is None else seed
        return seeds

    def _mask(self, ids: Ids) -> Mask:
        mask = np.zeros_like(self.running)
        mask[ids] = True
        return mask

    def _check_scenarios(self) -> None:
        """Raise now for a reset that would be refused later."""
        batch, described = self._batch, self._batch.described
        reason = described.why_no_masked_reset(batch.mode)
        self._has_masked_resets = reason is None
        simulator = (
            described.simulator if described.is_all_ours and described.is_simulator else None
        )
        for scenario in itertools.filterfalse(_is_plain, self._workload.scenarios):
            seed = None if scenario.seed is None else scenario.seed + self._workload.replicas - 1
            if reason is None and simulator is not None:
                row = Rows.where(torch.arange(batch.num_envs, device=simulator.device) == 0)
                simulator.check_reset(row, parse_single_seed(seed), dict(scenario.options or {}))
            elif reason and seed is not None and batch.num_envs > 1 and not self._seeds_each_row:
                raise UnsupportedError(
                    f"The seeded scenario {scenario.name!r} needs its row to be reset alone. "
                    f"{reason} Otherwise use one env, or leave the scenario unseeded and "
                    "pass evaluate(seed=...)."
                )


def _is_plain(scenario: Scenario) -> bool:
    """Whether an env's own autoreset starts ``scenario``."""
    return scenario.seed is None and not scenario.options and scenario.setup is None


@contextmanager
def _setting_up(batch: Batch, scenario: Scenario, ids: Ids) -> Iterator[None]:
    """Run the scenario's ``setup`` so that the reset within this shows what it set."""
    setup, described = scenario.setup, batch.described
    if setup is None:
        yield
        return
    simulator = described.simulator if described.is_simulator else None
    rows = torch.tensor(ids, device=described.base.device) if simulator else ids.copy()
    has_run = False

    def set_up() -> None:
        nonlocal has_run
        setup(batch.envs, rows)
        has_run = True

    # The task observes after this, so histories and wrappers see the state that is set.
    with simulator.after_row_resets(set_up) if simulator else nullcontext():
        yield
    if not has_run:
        _show(batch, scenario, ids, setup(batch.envs, rows))


def _show(batch: Batch, scenario: Scenario, ids: Ids, obs: Any) -> None:
    """Put the observations that a hook returned in place of those from before it ran."""
    if isinstance(obs, str) and obs.strip().lower() == "unchanged":
        return
    hook = f"The setup of the scenario {scenario.name!r}"
    if obs is None:
        raise UnsupportedError(
            f"{hook} returned None, but {batch.described.base} cannot observe again after it. "
            "Return the new observations of its rows, or 'unchanged' if it sets nothing that is "
            "observed."
        )
    if any(isinstance(layer, RecordEpisodes) for layer in batch.described.layers):
        raise UnsupportedError(
            f"{hook} changes a first observation that RecordEpisodes has taken already. Set the "
            "state through the scenario's reset options instead."
        )

    def put(old: Any, new: Any) -> Any:
        whole, part = as_tensor(old).clone(), as_tensor(new)
        expected = (len(ids), *whole.shape[1:])
        if part.shape != expected:
            raise ValueError(
                f"{hook} returned shape {tuple(part.shape)}. Return one observation for each of "
                f"its rows: shape {expected}."
            )
        whole[torch.from_numpy(np.array(ids))] = part.to(whole)
        return like(whole, old)

    batch.obs = tree_map(put, batch.obs, obs)
