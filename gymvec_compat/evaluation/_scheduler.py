"""Which row runs which job, and the resets that start them."""

import functools

import numpy as np
from gymnasium.vector import AutoresetMode

from gymvec_compat.errors import UnsupportedError
from gymvec_compat.evaluation._batch import Batch, Ids, Mask, ResetTooMuch
from gymvec_compat.evaluation._scenario import Plan, Scenario, is_plain
from gymvec_compat.evaluation._setup import reset_with_setup

_SEED_RANGE = 2**32


class Scheduler:
    """Row ``i`` runs ``jobs[i::num_envs]``, in that order.

    The shares are fixed beforehand. If the next job went to whichever row is free, rows with
    short episodes (on harder terrain, say) would supply more than their share.
    """

    def __init__(self, batch: Batch, plan: Plan, jobs: Ids, seed: int | None) -> None:
        self._batch, self._plan, self._jobs = batch, plan, jobs
        #: For each row, the position in ``jobs`` of the one that it runs or waits to run.
        self.slots = np.arange(batch.num_envs)
        self.running = np.zeros(batch.num_envs, dtype=bool)
        self._is_plain = np.array([is_plain(each) for each in plan.scenarios])
        # A row's own generator would go on from the last scenario's seed, which others share.
        has_seeds = any(each.seed is not None for each in plan.scenarios)
        self._reseeds = has_seeds and batch.seeds_each_row
        self._is_plain &= not self._reseeds
        self._is_all_plain = bool(self._is_plain.all())
        self._fresh_seeds = np.random.default_rng(seed)
        self._obstacle: str | None = None

        self._check_scenarios()
        batch.reset_all(seed)
        self._check_scenarios()

    @property
    def is_done(self) -> bool:
        return bool(self.slots.min() >= len(self._jobs))

    def finish(self, ids: Ids) -> None:
        self.running[ids] = False
        self.slots[ids] += self._batch.num_envs

    def refill(self, fresh: Mask, ended: Mask) -> Mask:
        """Start the jobs that can start, and give the rows that this has reset.

        ``fresh`` rows have just been restarted by the env. ``ended`` rows have not, yet.
        """
        batch, reset = self._batch, np.zeros(len(fresh), dtype=bool)
        is_disabled = batch.mode is AutoresetMode.DISABLED
        ids = (~self.running & (self.slots < len(self._jobs))).nonzero()[0]
        if self._is_all_plain and not is_disabled and fresh[ids].all():
            self.running[ids] = True
            return reset

        scenarios = self._jobs[self.slots[ids]] // self._plan.replicas
        plain = self._is_plain[scenarios]
        self.running[ids[plain & fresh[ids]]] = True
        restarts_itself = ended if batch.mode is AutoresetMode.NEXT_STEP else reset
        needs_reset = ~(plain & (fresh | restarts_itself)[ids])
        ids, scenarios, plain = ids[needs_reset], scenarios[needs_reset], plain[needs_reset]

        if self._obstacle is None:
            for index in np.unique(scenarios[~plain]):
                self._start_scenario(self._plan.scenarios[index], ids[scenarios == index])
            reset[ids[~plain]] = True
            ids, scenarios, plain = ids[plain], scenarios[plain], plain[plain]
            # Idle rows must be reset too, or a Disabled env will not step.
            mask = self._mask(ids) | (ended & ~reset & is_disabled)
            if not mask.any() or self._try_reset(mask):
                self.running[ids] = True
                return reset | mask
        if len(ids) and not self.running.any():
            alike = plain if plain[0] else scenarios == scenarios[0]
            self._start_together(self._plan.scenarios[scenarios[0]], ids[alike])
            return ~np.zeros_like(reset)
        if is_disabled and ended.any():
            batch.reset_rows(ended)
            self.running[ids[ended[ids] & plain]] = True
            return reset | ended
        return reset

    def _try_reset(self, mask: Mask) -> bool:
        try:
            self._batch.reset_rows(mask)
        except UnsupportedError as refusal:
            can_wait = self._batch.mode is not AutoresetMode.DISABLED and self._is_all_plain
            if isinstance(refusal, ResetTooMuch) or not can_wait:
                raise
            self._obstacle = str(refusal)
            return False
        return True

    def _start_scenario(self, scenario: Scenario, ids: Ids) -> None:
        # Rows that share a generator get the draws of their seed only if they are reset alone.
        is_alone = scenario.seed is not None and not self._batch.seeds_each_row
        for group in ids[:, None] if is_alone else [ids]:
            arguments = self._mask(group), self._seeds(group), scenario.options
            reset = functools.partial(self._batch.reset_rows, *arguments)
            reset_with_setup(self._batch, scenario, group, reset)
        self.running[ids] = True

    def _start_together(self, scenario: Scenario, ids: Ids) -> None:
        """Where rows cannot be reset alone, they wait for each other, and all are reset."""
        reset = functools.partial(self._batch.reset_all, self._seeds(ids), scenario.options)
        reset_with_setup(self._batch, scenario, ids, reset)
        self.running[ids] = True

    def _seeds(self, ids: Ids) -> int | list[int | None] | None:
        if not self._reseeds:
            return self._plan.seed_of(int(self._jobs[self.slots[ids[0]]]))
        seeds: list[int | None] = [None] * self._batch.num_envs
        for row in ids.tolist():
            seed = self._plan.seed_of(int(self._jobs[self.slots[row]]))
            seeds[row] = int(self._fresh_seeds.integers(_SEED_RANGE)) if seed is None else seed
        return seeds

    def _mask(self, ids: Ids) -> Mask:
        mask = np.zeros_like(self.running)
        mask[ids] = True
        return mask

    def _check_scenarios(self) -> None:
        batch = self._batch
        self._obstacle = batch.row_reset_obstacle()
        for scenario in self._plan.scenarios:
            if is_plain(scenario):
                continue
            last_seed = None if scenario.seed is None else scenario.seed + self._plan.replicas - 1
            if self._obstacle is None:
                batch.check_reset(last_seed, scenario.options)
            elif last_seed is not None and batch.num_envs > 1 and not batch.seeds_each_row:
                raise UnsupportedError(
                    f"The seeded scenario {scenario.name!r} needs its row to be reset alone. "
                    f"{self._obstacle} Otherwise use one env, or leave the scenario unseeded and "
                    "pass evaluate(seed=...)."
                )
