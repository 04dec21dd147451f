"""Playing a policy's episodes, from the first reset to the last ending."""

import warnings
from collections.abc import Callable, Mapping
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

    def __init__(self, batch: Batch, workload: Workload, read_endings: "EndingReader") -> None:
        self._batch, self._workload, self._read_endings = batch, workload, read_endings
        self._recorders = [r for r in batch.described.layers if isinstance(r, RecordEpisodes)]
        self._steps = 0
        self._returns = np.zeros(batch.num_envs)
        self._first_steps = np.zeros(batch.num_envs, dtype=np.int64)
        #: The rows whose episodes have had a success before their last step, where that counts.
        self._succeeded = np.zeros(batch.num_envs, dtype=bool)
        #: Those of every policy so far.
        self.episodes: list[Episode] = []

    def play(
        self, actor: Actor, jobs: Ids, seed: int | None, advance: Callable[[int], None]
    ) -> None:
        scheduler = Scheduler(self._batch, self._workload, jobs, seed)
        try:
            for recorder in self._recorders:
                recorder.write_only(scheduler.running)
            while not scheduler.is_done:
                self._start(scheduler, actor)
                outcome = self._step_until_change(scheduler.running, actor)
                if count := self._finish(scheduler, actor.name, *outcome):
                    advance(count)
        finally:
            for recorder in self._recorders:
                recorder.write_all()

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
                step = batch.obs, without_finals(info), columns
                self._succeeded[ids] = self._read_endings.successes(ids, *step)
            if self._steps == last_step or ended.any():
                return terminated, truncated, info

    def _finish(
        self, scheduler: Scheduler, policy: str, terminated: Mask, truncated: Mask, info: Info
    ) -> int:
        """Keep the episodes that the latest step has ended, and say how many they are."""
        workload, ended = self._workload, terminated | truncated
        lengths = self._steps - self._first_steps
        cut = scheduler.running & ~ended & (lengths >= (workload.max_steps or np.inf))
        ids = np.flatnonzero(scheduler.running & (ended | cut))
        columns = self._returns, lengths, terminated, truncated | cut
        endings = self._read_endings(ids[~cut[ids]], False, info, columns)
        endings |= self._read_endings(ids[cut[ids]], True, info, columns)
        # One extension adds them all, so Ctrl-C leaves no step half kept.
        self.episodes += [
            Episode(
                policy=policy,
                scenario=workload.scenarios[job // workload.replicas].name,
                replica=job % workload.replicas,
                seed=workload.seed_of(job),
                total_reward=float(self._returns[row]),
                length=int(lengths[row]),
                terminated=bool(terminated[row]),
                truncated=bool(truncated[row] or cut[row]),
                success=bool(self._succeeded[row]) or endings[row][0],
                info=endings[row][1],
            )
            for row, job in zip(ids.tolist(), scheduler.jobs_of(ids).tolist(), strict=True)
        ]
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
        self, rows: Ids, are_cut: bool, info: Info, columns: tuple[Any, ...]
    ) -> dict[int, tuple[bool | None, dict[str, Any]]]:
        """For each of ``rows``, its success and the values of the chosen keys."""
        if not len(rows) or (self._success is None and not self._keys):
            return {row: (None, {}) for row in rows.tolist()}
        batch = self._batch
        was_reset = batch.mode is AutoresetMode.SAME_STEP and not are_cut
        self._last_info = last = batch.before_autoreset(info) if was_reset else without_finals(info)
        obs = batch.final_obs(info) if was_reset and callable(self._success) else batch.obs
        # Many envs give a verdict only as an episode ends, which one that is cut has not.
        successes = self.successes(rows, obs, last, columns, are_cut or self.reads_every_step)
        values = {key: self._read(last, key, rows) for key in self._keys}
        self._unseen -= {key for key in values if any(v is not _ABSENT for v in values[key])}
        return {
            row: (success, {key: _or_none(column[index]) for key, column in values.items()})
            for index, (row, success) in enumerate(zip(rows.tolist(), successes, strict=True))
        }

    def successes(
        self, rows: Ids, obs: Any, info: Info, columns: tuple[Any, ...], may_be_absent: bool = True
    ) -> list[Any]:
        if self._success is None:
            return [None] * len(rows)
        if isinstance(self._success, str):
            return self._success_in(info, self._success, rows, may_be_absent)
        result = self._success(EpisodeEnd(obs, info, *map(self._batch.to_env, columns)))
        verdicts, count = np.asarray(self._batch.to_host(result)), self._batch.num_envs
        if verdicts.dtype != bool or verdicts.shape not in ((count,), (count, 1)):
            raise ValueError(
                f"The success function returned dtype {verdicts.dtype} and shape {verdicts.shape}. "
                f"It gets the whole batch, so return {count} booleans."
            )
        return list(verdicts.reshape(count)[rows].tolist())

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


def _or_none(value: Any) -> Any:
    return None if value is _ABSENT else plain(value)


def _known(info: Info | None, key: str) -> str:
    keys = [each for each in info or () if isinstance(each, str) and not each.startswith("_")]
    return f"Its keys are {keys}.{suggestion(key, keys)}"


def _not_per_row(key: str) -> ValueError:
    return ValueError(
        f"info[{key!r}] is about the whole batch, so it says nothing of one episode. Choose an "
        "entry with a value for each row."
    )
