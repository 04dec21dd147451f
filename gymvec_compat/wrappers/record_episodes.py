"""Whole episodes as a Minari dataset."""

import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.final_obs import read_final_obs
from gymvec_compat.arrays.info import last_step_info
from gymvec_compat.arrays.rows import take_rows
from gymvec_compat.arrays.spaces import check_array_space
from gymvec_compat.arrays.transfer import CPU, Transfer, as_array, as_tensors
from gymvec_compat.arrays.trees import Tree, copy_tree, tree_map
from gymvec_compat.core.describe import Envs
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.wrappers.base import StepResult, Wrapper
from gymvec_compat.wrappers.episode_buffer import Array, EpisodeBuffer
from gymvec_compat.wrappers.recorded_info import RecordedInfo


class RecordEpisodes(Wrapper):
    """Writes each episode to a new Minari dataset as it ends.

    An episode of T steps has T + 1 observations, the last of them the true final one. The dataset
    can be read at any time, also after this process is killed.

    Args:
        env: The vector env.
        dataset_id: A Minari id such as ``"cartpole/ppo-v0"``, stored under ``MINARI_DATASETS_PATH``
            (by default ``~/.minari/datasets``). Or a folder: a ``Path``, or text that starts with
            ``/``, ``.`` or ``~``.
        keep_unfinished: By default, an episode that a reset cuts short is written as truncated,
            and one still running at ``close`` is left out. ``True`` writes both, and
            ``False`` neither.
        metadata: More entries for the dataset's metadata, such as ``description``.
        info_keys: Entries of info to store beside each observation, as the episode's ``infos``.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> import tempfile
        >>> import minari
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     with wrappers.RecordEpisodes(wrap(testing.SameStepCounterEnv()), folder) as envs:
        ...         _ = envs.reset(), envs.step([0, 0, 0]), envs.step([0, 0, 0])
        ...     minari.MinariDataset(envs.path / "data")[0].observations.tolist()
        [[0.0], [1.0], [2.0]]
    """

    _counts_steps = counts_episodes = stores_episodes = True

    def __init__(
        self,
        env: Envs,
        dataset_id: str | os.PathLike[str],
        *,
        keep_unfinished: bool | None = None,
        metadata: Mapping[str, Any] | None = None,
        info_keys: Iterable[str] = (),
    ) -> None:
        from gymvec_compat.wrappers.minari_writer import DatasetWriter

        super().__init__(env)
        both = spaces.Tuple([self.single_observation_space, self.single_action_space])
        layouts = [(leaf.shape, leaf.dtype) for leaf in _leaves(check_array_space(both), both)]
        self._buffer = EpisodeBuffer(self.num_envs, [*layouts, ((), np.float64)])
        self._obs_columns = len(list(_leaves(both[0], both[0])))
        self._columns = len(self._buffer.columns)
        self._info, self._reset_keys = RecordedInfo(info_keys, self._buffer), set[Any]()
        self._writer = DatasetWriter(dataset_id, both[0], both[1], metadata)
        #: The dataset's folder. ``minari.MinariDataset(path / "data")`` opens it.
        self.path = self._writer.folder
        self._keep_unfinished = keep_unfinished
        self._download = Transfer(CPU)
        self._has_been_reset = False
        self._actions: Tree = None
        self._reset_seed: Any = None
        self._seeds: dict[int, int] = {}
        #: While ``evaluate`` runs, the rows whose episodes it counts. Others are not written.
        self._counted: Array | None = None
        #: Rows whose present episode is left over from ``evaluate``.
        self._left_over = np.zeros(self.num_envs, dtype=bool)

    @property
    def episode_count(self) -> int:
        """How many episodes have been written."""
        return self._writer.episodes

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._reset_seed = seed
        if self._needs_full_reset:  # A step that failed has left the episodes half updated.
            self._forget(np.arange(self.num_envs))
        return super().reset(seed=seed, options=options)

    def close(self, **kwargs: Any) -> None:
        try:
            if self._keep_unfinished and self._needs_full_reset is None:
                self._abandon(np.arange(self.num_envs))
        finally:
            super().close(**kwargs)

    def write_only(self, counted: Array) -> None:
        """For ``evaluate``: write only the rows of this mask, which it keeps up to date."""
        self._counted = counted

    def write_all(self) -> None:
        """For ``evaluate``: write every row again, from the next episodes to start."""
        self._counted = None
        self._left_over[:] = True

    def write_truncated(self, ids: Array) -> None:
        """For ``evaluate``: write the running episodes of the rows ``ids`` as they stand."""
        self._write(ids, np.zeros(self.num_envs, bool), np.ones(self.num_envs, bool))

    def _process_actions(self, actions: Any) -> Any:
        if not self._has_been_reset:
            return actions  # The env raises.
        # The env gets the very values that are recorded, so that a replay is exact.
        self._actions = self._action_reader(self)(actions, self._waiting.rows)
        return self._for_env(copy_tree(self._actions))

    def _process_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        self._has_been_reset = True
        ids = np.arange(self.num_envs) if rows is None else np.flatnonzero(rows.cpu().numpy())
        self._abandon(ids)
        first = self._on_host(take_rows(as_tensors(obs), self._to_device(ids)))
        self._check_dtypes(first)
        self._put_obs(ids, first)
        self._reset_keys.update(info)
        self._info.put(ids, info)
        self._note_seeds(ids)
        return obs, info

    def after_step(self, step: StepResult) -> None:
        if not self._has_been_reset:
            raise UnsupportedError("RecordEpisodes missed the first reset. Call reset() on it.")
        buffer = self._buffer
        outcome = step.obs, self._actions, step.reward, step.terminated, step.truncated, step.filler
        obs, actions, reward, terminated, truncated, filler = self._on_host(outcome)
        restarted = np.flatnonzero(() if filler is None else filler)
        self._forget(restarted)
        values = (*_leaves(self.single_action_space, actions), reward.reshape(self.num_envs))
        for column, value in zip(
            buffer.columns[self._obs_columns : self._columns], values, strict=True
        ):
            column[buffer.cursors] = value
        buffer.advance()
        self._put_obs(slice(None), obs)
        self._info.put(np.arange(self.num_envs), step.info)

        ended = np.flatnonzero(terminated | truncated)
        if len(ended):
            if self.autoreset_mode is AutoresetMode.SAME_STEP:
                self._put_obs(ended, self._final_obs(step, ended))
                self._info.put(ended, last_step_info(step.info, self._reset_keys))
                restarted = ended
            self._write(ended, terminated.reshape(-1), truncated.reshape(-1))
        if len(restarted):
            buffer.clear(restarted)
            self._put_obs(restarted, tree_map(lambda leaf: leaf[restarted], obs))
            # What else the step's info has is not about the new episodes.
            own = {key: step.info[key] for key in step.info if self._is_of_resets(key)}
            self._info.put(restarted, own)

    def _is_of_resets(self, key: Any) -> bool:
        return key in self._reset_keys or str(key).removeprefix("_") in self._reset_keys

    def _abandon(self, ids: Array) -> None:
        if self._keep_unfinished or self._keep_unfinished is None:
            self.write_truncated(ids)
        else:
            self._forget(ids)

    def _write(self, ids: Array, terminated: Array, truncated: Array) -> None:
        if wanted := self._wanted(ids).tolist():
            with self._writer.writing():
                self._add(wanted, terminated, truncated)
        self._forget(ids)

    def _add(self, rows: list[int], terminated: Array, truncated: Array) -> None:
        for row in rows:
            columns = self._buffer.read(row)
            infos, columns = self._info.nest(columns), columns[: self._columns]
            for column in columns[self._obs_columns :]:
                column[-1] = 0
            about = {"row": row} | ({"seed": self._seeds[row]} if row in self._seeds else {})
            self._writer.add(columns, bool(terminated[row]), bool(truncated[row]), about, infos)

    def _wanted(self, ids: Array) -> Array:
        counted = ids if self._counted is None else ids[self._counted[ids]]
        wanted: Array = counted[(self._buffer.lengths[counted] > 0) & ~self._left_over[counted]]
        return wanted

    def _forget(self, ids: Array) -> None:
        if len(ids):
            self._buffer.clear(ids)
            self._left_over[ids] = False
            for row in ids.tolist() if self._seeds else ():
                self._seeds.pop(row, None)

    def _note_seeds(self, ids: Array) -> None:
        """Keep a seed only where it alone decides how the row's episode starts."""
        seed = self._reset_seed
        if isinstance(seed, numbers.Integral):
            if self._beneath.is_made_of_single_envs:
                seed = range(int(seed), int(seed) + self.num_envs)
            else:
                seed = {int(ids[0]): seed} if len(ids) == 1 else None
        if seed is not None:
            self._seeds |= {row: int(seed[row]) for row in ids.tolist() if seed[row] is not None}

    def _final_obs(self, step: StepResult, ids: Array) -> Tree:
        final = read_final_obs(step.info, as_tensors(step.obs))
        if final is None:
            raise UnsupportedError(
                f"A row of {self.env} ended, but its info has no 'final_obs', which a Same-Step "
                "env must give. Convert the simulator with gymvec_compat.wrap()."
            )
        return self._on_host(take_rows(final.batch, self._to_device(ids)))

    def _check_dtypes(self, obs: Tree) -> None:
        space = self.single_observation_space
        for part, leaf in zip(_leaves(space, space), _leaves(space, obs), strict=True):
            if leaf.dtype.kind == "f" != part.dtype.kind:
                raise ValueError(
                    f"The observation holds floats, which its space {part} would round in the "
                    "dataset. Correct the space, as with TransformObservation's "
                    "single_observation_space=."
                )

    def _put_obs(self, rows: Array | slice, obs: Tree) -> None:
        leaves = _leaves(self.single_observation_space, obs)
        for column, leaf in zip(self._buffer.columns, leaves, strict=False):
            column[self._buffer.cursors[rows]] = leaf

    def _to_device(self, ids: Array) -> torch.Tensor:
        return torch.from_numpy(ids).to(self._device)

    def _on_host(self, tree: Tree) -> Tree:
        return tree_map(as_array, self._download(tree))


def _leaves(space: Any, tree: Any) -> Iterator[Any]:
    """The arrays of ``tree`` in the order of ``space``, which a dict's own may not be."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, tree[key])
    else:
        yield tree
