"""Playing one policy's episodes, from the first reset to the last ending."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info, is_per_row, parse_info_keys, without_finals
from gymvec_compat.core.options import suggestion
from gymvec_compat.evaluation.batch import Batch, Ids, Mask
from gymvec_compat.evaluation.policies import Actor
from gymvec_compat.evaluation.report_format import plain
from gymvec_compat.evaluation.scenarios import Scheduler, Workload
from gymvec_compat.evaluation.summaries import Episode
from gymvec_compat.wrappers import RecordEpisodes

_ABSENT = object()


class Rollout:
    """A step on which nothing ends costs one addition over the batch and a look at its flags."""

    def __init__(
        self, batch: Batch, workload: Workload, jobs: Ids, read_endings: "EndingReader"
    ) -> None:
        self._batch, self._workload, self._jobs = batch, workload, jobs
        self._read_endings = read_endings
        self._recorders = [r for r in batch.described.layers if isinstance(r, RecordEpisodes)]
        self._steps = 0
        self._returns = np.zeros(batch.num_envs)
        self._first_steps = np.zeros(batch.num_envs, dtype=np.int64)
        #: The rows whose episodes have had a success before their last step, where that counts.
        self._succeeded = np.zeros(batch.num_envs, dtype=bool)
        #: Columns of finished episodes. One append adds them, so Ctrl-C leaves none half-written.
        self._finished: list[tuple[Any, ...]] = []

    def play(self, actor: Actor, seed: int | None, advance: Callable[[int], None]) -> None:
        if not len(self._jobs):
            return
        scheduler = Scheduler(self._batch, self._workload, self._jobs, seed)
        try:
            for recorder in self._recorders:
                recorder.write_only(scheduler.running)
            while not scheduler.is_done:
                self._start(scheduler, actor)
                outcome = self._step_until_change(scheduler.running, actor)
                if count := self._finish(scheduler, *outcome):
                    advance(count)
        finally:
            for recorder in self._recorders:
                recorder.write_all()

    def episodes(self, policy: str) -> Iterator[Episode]:
        workload = self._workload
        for *columns, successes, infos in self._finished:
            rows = zip(*(column.tolist() for column in columns), strict=True)
            for index, (job, total_reward, length, terminated, truncated) in enumerate(rows):
                yield Episode(
                    policy=policy,
                    scenario=workload.scenarios[job // workload.replicas].name,
                    replica=job % workload.replicas,
                    seed=workload.seed_of(job),
                    total_reward=total_reward,
                    length=length,
                    terminated=terminated,
                    truncated=truncated,
                    success=None if successes is None else bool(successes[index]),
                    info={key: column[index] for key, column in infos.items()},
                )

    def _start(self, scheduler: Scheduler, actor: Actor) -> None:
        scheduler.refill()
        if (fresh := self._batch.fresh).any():
            self._returns[fresh], self._first_steps[fresh] = 0, self._steps
            self._succeeded[fresh] = False
            actor.restart(fresh)
        self._batch.hide_diverged()

    def _step_until_change(self, running: Mask, actor: Actor) -> tuple[Mask, Mask, Info]:
        """Step until a row ends, restarts or reaches ``max_steps``."""
        batch, limit = self._batch, self._workload.max_steps
        last_step = None
        if batch.waiting.any():
            last_step = self._steps + 1
        elif limit is not None and running.any():
            last_step = int(self._first_steps[running].min()) + limit
        while True:
            reward, terminated, truncated, info = batch.step(actor.act())
            self._steps += 1
            self._returns += reward
            ended = terminated | truncated
            if self._read_endings.reads_every_step:
                ids = np.flatnonzero(running & ~ended & ~self._succeeded)
                columns = self._returns, self._steps - self._first_steps, terminated, truncated
                self._succeeded[ids] = self._read_endings.successes(ids, info, columns)
            if self._steps == last_step or ended.any():
                return terminated, truncated, info

    def _finish(self, scheduler: Scheduler, terminated: Mask, truncated: Mask, info: Info) -> int:
        """Keep the episodes that the latest step has ended, and say how many they are."""
        ended, lengths = terminated | truncated, self._steps - self._first_steps
        cut = scheduler.running & ~ended & (lengths >= (self._workload.max_steps or np.inf))
        ids = np.flatnonzero(scheduler.running & (ended | cut))
        if not len(ids):
            return 0
        columns = self._returns, lengths, terminated, truncated | cut
        successes, values = self._read_endings(ids, cut, info, columns)
        details = None if successes is None else successes | self._succeeded[ids], values
        self._finished.append((scheduler.jobs_of(ids), *(each[ids] for each in columns), *details))
        if self._recorders and cut.any():
            for recorder in self._recorders:
                recorder.write_truncated(np.flatnonzero(cut))
        scheduler.finish(ids)
        return len(ids)


@dataclass(frozen=True)
class EpisodeEnd:
    """What a ``success`` function gets: whole batches, in the env's array type.

    Only the rows whose episodes end here are read from its result. With ``success_when="any"``
    it is also called after every other step, with the episodes as they stand.

    Example:
        >>> import gymnasium as gym, gymvec_compat.auto
        >>> def stayed_up(end: EpisodeEnd):
        ...     return end.truncated & ~end.terminated
        >>> envs = gym.make_vec("GymvecCompat/Cartpole-v0", num_envs=2, max_episode_steps=2)
        >>> gymvec_compat.evaluate(envs, "random", 2, success=stayed_up).summary().success.mean
        1.0
    """

    #: The final observation.
    obs: Any
    #: The last step's info, from before any reset.
    info: dict[str, Any]
    total_reward: Any
    length: Any
    terminated: Any
    truncated: Any


class EndingReader:
    """Reads success and the chosen info values from an episode's last step."""

    def __init__(self, batch: Batch, success: Any, success_when: Any, info_keys: Any) -> None:
        if success_when not in ("end", "any"):
            raise ValueError(f"success_when={success_when!r} is not known. Use 'end' or 'any'.")
        #: Whether a success on any step counts.
        self.reads_every_step: bool = success_when == "any"
        if self.reads_every_step and success is None:
            raise ValueError("success_when='any' needs success=, a key of info or a function.")
        if not (success is None or isinstance(success, str) or callable(success)):
            raise TypeError(f"success={success!r} is neither a key of info nor a function.")
        self._keys = parse_info_keys(info_keys)
        for key in (*self._keys, success):
            if isinstance(key, str) and key.partition("/")[0] == "log":
                raise _not_per_row(key)
        self._batch = batch
        self._success: str | Callable[[EpisodeEnd], Any] | None = success
        self._unseen = set(self._keys)
        #: False while ``success`` is a key that no info has held.
        self.was_success_seen = not isinstance(success, str)
        self._last_info: Info | None = None

    def __call__(
        self, ids: Ids, cut: Mask, info: Info, columns: tuple[Any, ...]
    ) -> tuple[Mask | None, dict[str, list[Any]]]:
        """Success, and the values of each chosen key, for the rows ``ids``."""
        if self._success is None and not self._keys:
            return None, {}
        batch, successes = self._batch, np.zeros(len(ids), dtype=bool)
        values: dict[str, list[Any]] = {key: [None] * len(ids) for key in self._keys}
        for is_cut in (False, True):
            places = np.flatnonzero(cut[ids] == is_cut)
            if not len(places):
                continue
            rows = ids[places]
            was_reset = batch.mode is AutoresetMode.SAME_STEP and not is_cut
            last_info = batch.before_autoreset(info) if was_reset else without_finals(info)
            self._last_info = last_info
            if isinstance(self._success, str):
                # Many envs give a verdict only as an episode ends, which one that is cut has not.
                may_be_absent = is_cut or self.reads_every_step
                successes[places] = self._success_in(last_info, self._success, rows, may_be_absent)
            elif self._success is not None:
                obs = batch.final_obs(info) if was_reset else batch.obs
                end = EpisodeEnd(obs, last_info, *map(batch.to_env, columns))
                successes[places] = self._verdicts(self._success(end))[rows]
            for key, column in values.items():
                for place, value in zip(places, self._read(last_info, key, rows), strict=True):
                    if value is not _ABSENT:
                        column[place] = plain(value)
                        self._unseen.discard(key)
        return (None if self._success is None else successes), values

    def successes(self, rows: Ids, info: Info, columns: tuple[Any, ...]) -> Any:
        """Whether each of ``rows``, which the step has not ended, is a success now."""
        if isinstance(self._success, str):
            return self._success_in(info, self._success, rows, may_be_absent=True)
        assert self._success is not None
        batch = self._batch
        end = EpisodeEnd(batch.obs, without_finals(info), *map(batch.to_env, columns))
        return self._verdicts(self._success(end))[rows]

    def warn_of_unseen_keys(self) -> None:
        for key in sorted(self._unseen) if self._last_info is not None else ():
            message = f"No episode's last step had info[{key!r}]. {_known(self._last_info, key)}"
            warnings.warn(message, stacklevel=3)

    def no_such_success(self) -> ValueError:
        key = str(self._success)
        return ValueError(
            f"success={key!r}, but no episode had such info. {_known(self._last_info, key)} If its "
            "absence means failure, pass a function."
        )

    def _success_in(self, info: Info, key: str, rows: Ids, may_be_absent: bool) -> list[bool]:
        verdicts = []
        for value in self._read(info, key, rows):
            if value is not _ABSENT:
                self.was_success_seen = True
            elif not may_be_absent:
                raise ValueError(
                    f"success={key!r}, but an episode's last step has no such info. "
                    f"{_known(info, key)} If its absence means failure, pass a function."
                )
            if isinstance(value, np.bool_):  # The usual case, and many times quicker.
                verdicts.append(bool(value))
                continue
            verdict = plain(False if value is _ABSENT else value)
            if verdict not in (0, 1, [0], [1]):
                raise ValueError(
                    f"info[{key!r}] is {verdict!r}, not true or false. Pass a function, such as "
                    f"success=lambda end: end.info[{key!r}] > 0.5."
                )
            verdicts.append(verdict in (1, [1]))
        return verdicts

    def _verdicts(self, result: Any) -> Mask:
        verdicts, count = np.asarray(self._batch.to_host(result)), self._batch.num_envs
        if verdicts.dtype != bool or verdicts.shape not in ((count,), (count, 1)):
            raise ValueError(
                f"The success function returned dtype {verdicts.dtype} and shape {verdicts.shape}. "
                f"It gets the whole batch, so return {count} booleans."
            )
        return verdicts.reshape(count)

    def _read(self, info: Mapping[Any, Any], key: str, rows: Ids) -> list[Any]:
        """Each row's value. ``key`` may be a path into nested dicts, such as ``episode/r``."""
        head, _, rest = (key, "", "") if key in info else key.partition("/")
        if head not in info or (rest and not isinstance(info[head], Mapping)):
            return [_ABSENT] * len(rows)
        value, mask = info[head], info.get(f"_{head}")
        if rest:
            values = self._read(value, rest, rows)
        elif isinstance(value, Mapping):
            values = self._batch.row_infos(value, rows.tolist())
        elif is_per_row(value, self._batch.num_envs, or_list=True):
            on_host = self._batch.to_host(value)
            values = [on_host[row] for row in rows.tolist()]
        else:
            raise _not_per_row(key)
        present = np.ones(len(rows), bool) if mask is None else self._batch.to_host(mask)[rows]
        return [each if has else _ABSENT for each, has in zip(values, present, strict=True)]


def _known(info: Info | None, key: str) -> str:
    keys = [each for each in info or () if isinstance(each, str) and not each.startswith("_")]
    return f"Its keys are {keys}.{suggestion(key, keys)}"


def _not_per_row(key: str) -> ValueError:
    return ValueError(
        f"info[{key!r}] is about the whole batch, so it says nothing of one episode. Choose an "
        "entry with a value for each row."
    )
