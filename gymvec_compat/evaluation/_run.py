"""One policy's episodes, from the first reset to the last ending."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info
from gymvec_compat.evaluation._batch import Batch, Ids, Mask
from gymvec_compat.evaluation._endings import EndingReader
from gymvec_compat.evaluation._episode import Episode
from gymvec_compat.evaluation._policies import Actor
from gymvec_compat.evaluation._scenario import Plan
from gymvec_compat.evaluation._scheduler import Scheduler
from gymvec_compat.wrappers.record_episodes import RecordEpisodes


class Run:
    """A step on which nothing ends costs one addition over the batch and a look at its flags."""

    def __init__(self, batch: Batch, plan: Plan, jobs: Ids, read_endings: EndingReader) -> None:
        self._batch, self._plan, self._jobs, self._read_endings = batch, plan, jobs, read_endings
        self._recorders = [
            each for each in batch.described.layers if isinstance(each, RecordEpisodes)
        ]
        self._steps = 0
        self._returns = np.zeros(batch.num_envs)
        self._first_steps = np.zeros(batch.num_envs, dtype=np.int64)
        #: Columns of finished episodes. One append adds them, so Ctrl-C leaves none half-written.
        self._finished: list[tuple[Any, ...]] = []

    def play(self, actor: Actor, seed: int | None, advance: Callable[[int], None]) -> None:
        if not len(self._jobs):
            return
        scheduler = Scheduler(self._batch, self._plan, self._jobs, seed)
        try:
            for recorder in self._recorders:
                recorder._write_only(scheduler.running)
            self._play(scheduler, actor, advance)
        finally:
            for recorder in self._recorders:
                recorder._write_all()

    def episodes(self, policy: str) -> Iterator[Episode]:
        plan = self._plan
        for jobs, *columns, successes, infos in self._finished:
            values = zip(*(column.tolist() for column in columns), strict=True)
            for index, (job, outcome) in enumerate(zip(jobs.tolist(), values, strict=True)):
                total_reward, length, terminated, truncated = outcome
                yield Episode(
                    policy=policy,
                    scenario=plan.scenarios[job // plan.replicas].name,
                    replica=job % plan.replicas,
                    seed=plan.seed_of(job),
                    total_reward=total_reward,
                    length=length,
                    terminated=terminated,
                    truncated=truncated,
                    success=None if successes is None else bool(successes[index]),
                    info={key: column[index] for key, column in infos.items()},
                )

    def _play(self, scheduler: Scheduler, actor: Actor, advance: Callable[[int], None]) -> None:
        batch, limit = self._batch, self._plan.max_steps
        no_rows = np.zeros(batch.num_envs, dtype=bool)
        fresh, unrestarted, cut = ~no_rows, no_rows, no_rows
        while not scheduler.is_done:
            reset = scheduler.refill(fresh, unrestarted)
            restarted, unrestarted = fresh | reset, unrestarted & ~reset
            if restarted.any():
                self._returns[restarted], self._first_steps[restarted] = 0, self._steps
                actor.restart(restarted)
            next_cut = None
            if limit is not None and scheduler.running.any():
                next_cut = int(self._first_steps[scheduler.running].min()) + limit

            # In Next-Step, the coming step is the one that restarts the rows that have ended.
            fresh = unrestarted
            is_filler = fresh.any()
            while True:
                reward, terminated, truncated, info = batch.step(actor.act(fresh))
                self._steps += 1
                self._returns += reward
                ended = terminated | truncated
                if is_filler or self._steps == next_cut or ended.any():
                    break

            if batch.mode is AutoresetMode.SAME_STEP:
                fresh = ended
            else:
                unrestarted = ended
            if limit is not None:
                cut = scheduler.running & ~ended & (self._steps - self._first_steps >= limit)
            ids = np.flatnonzero(scheduler.running & (ended | cut))
            if len(ids):
                self._record(
                    self._jobs[scheduler.slots[ids]], ids, terminated, truncated, cut, info
                )
                scheduler.finish(ids)
                advance(len(ids))
            if fresh.all():
                batch.unstagger()

    def _record(
        self, jobs: Ids, ids: Ids, terminated: Mask, truncated: Mask, cut: Mask, info: Info
    ) -> None:
        columns = self._returns, self._steps - self._first_steps, terminated, truncated | cut
        details = self._read_endings(ids, cut, info, columns)
        self._finished.append((jobs, *(column[ids] for column in columns), *details))
        if self._recorders and cut.any():
            for recorder in self._recorders:
                recorder._truncate(np.flatnonzero(cut))
