"""TorchRL."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import per_row
from gymvec_compat.arrays.transfer import from_numpy
from gymvec_compat.arrays.trees import Tree, tree_map
from gymvec_compat.core.autoreset import WaitingRows
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.trainers.common import Source, TaskAccess, named, needs_extra
from gymvec_compat.trainers.endings import DivergenceGuard
from gymvec_compat.trainers.info_columns import InfoColumns

with needs_extra("torchrl"):
    from tensordict import NonTensorData, NonTensorStack, TensorDict
    from torchrl.data import (
        Binary,
        Bounded,
        Categorical,
        Composite,
        MultiCategorical,
        NonTensor,
        Unbounded,
    )
    from torchrl.envs import EnvBase

__all__ = ["TorchRlEnv"]

_FLAGS = ("done", "terminated", "truncated")


class TorchRlEnv(TaskAccess, EnvBase):  # type: ignore[misc]
    """What :func:`~gymvec_compat.trainers.to_torchrl` returns.

    The groups of a Dict observation keep their names. Any other is under ``"observation"``.

    The env beneath resets a row in the step that ends it. That step shows the final observation
    here, and the first one is held until TorchRL asks for the row's reset.
    """

    def __init__(self, envs: Any, *, info_keys: Iterable[str] = (), **options: Any) -> None:
        source = Source(envs, options, masked_resets=True)
        super().__init__(device=source.device, batch_size=torch.Size([source.num_envs]))
        self._source = source
        space = source.envs.single_observation_space
        self._has_groups = isinstance(space, spaces.Dict)
        space = space if self._has_groups else spaces.Dict(observation=space)
        self._dtypes = _dtypes(space)
        self._guard = DivergenceGuard()
        self._columns = InfoColumns(source, info_keys)
        self.observation_spec = self._with_info_specs(self._spec(space))
        self.full_action_spec = self._spec(spaces.Dict(action=source.envs.single_action_space))
        column = (source.num_envs, 1)
        self.reward_spec = Unbounded(column, device=self.device, dtype=torch.float32)
        flag = Categorical(2, column, device=self.device, dtype=torch.bool)
        flags = {key: flag.clone() for key in _FLAGS}
        self.full_done_spec = Composite(flags, shape=self.batch_size, device=self.device)
        self.is_closed = False

        #: The latest info, which has the task's ``log``.
        self.last_info: Info = {}
        self._next_seed: int | None = None
        #: The rows that have ended and not been asked for yet, and a batch with their first obs.
        self._waiting = WaitingRows()
        self._held_obs: dict[str, Tree] = {}

    @property
    def unwrapped(self) -> Any:
        """The simulator's own env."""
        return self._source.native

    def maybe_reset(self, tensordict: Any) -> Any:
        """As TorchRL's, but without merging entries row by row, which takes most of its time.

        The held batch has the running rows' observations as well as the ended rows' first ones.
        """
        done, waiting = tensordict.get("done", None), self._waiting.mask
        if waiting is None or done is None or not done.squeeze(-1).to(waiting).equal(waiting):
            return super().maybe_reset(tensordict)
        entries = self._held_obs | self._cleared_flags()
        others = {key: value for key, value in tensordict.items() if key not in entries}
        if not all(type(value) is torch.Tensor for value in others.values()):
            obs, self._held_obs = self._tensordict(self._held_obs), {}
            return super().maybe_reset(tensordict.exclude(*obs.keys(), inplace=True)).update(obs)
        # TorchRL gives the reset rows zeros for whatever a reset does not return.
        for key, value in others.items():
            entries[key] = value.masked_fill(per_row(waiting.to(value.device), value), 0)
        self._waiting.remove(None)
        return tensordict.update(self._tensordict(entries))

    def close(self, *, raise_if_closed: bool = True) -> None:
        self._source.envs.close()
        self.is_closed = True

    def __del__(self) -> None:
        """Leave the env open, as it may be the user's. TorchRL closes here."""

    def _step(self, tensordict: Any) -> Any:
        if "_step" in tensordict and not tensordict.get("_step").all():
            raise UnsupportedError(
                "A '_step' mask was given, but a batched simulator steps all rows together. Use "
                "rollout(..., break_when_any_done=False), not break_when_all_done."
            )
        if self._waiting.rows is not None:
            raise ResetNeeded(
                f"Rows {self._waiting.rows} have ended. Use step_and_maybe_reset, or call "
                "reset with them in '_reset' before the next step."
            )
        actions = _actions(self._source.envs.single_action_space, tensordict.get("action"))
        obs, reward, terminated, truncated, self.last_info = self._source.step(actions)
        done, info = terminated | truncated, self.last_info
        entries, extras = self._entries(obs), self._columns(info)
        self._guard.see(entries)
        if "final_obs" in info:
            self._waiting.set(done.clone())
            self._held_obs = entries | extras
            final, ids = self._entries(info["final_obs"]), self._source.ended_ids(info)
            entries, diverged = self._guard.replace(final, entries, ids)
            terminated = terminated | diverged
            extras = self._columns.before_reset(info, extras)
        values = zip(
            ("reward", *_FLAGS), (reward.float(), done, terminated, truncated), strict=True
        )
        columns = {key: value.unsqueeze(1) for key, value in values}
        return self._tensordict(entries | extras | columns)

    def _reset(
        self, tensordict: Any = None, seed: int | None = None, options: Any = None, **ignored: Any
    ) -> Any:
        mask = None if tensordict is None else tensordict.get("_reset", None)
        if mask is not None:
            mask = mask.to(self._source.device).reshape(self.batch_size)
        # A waiting row has been reset already, which will do unless a seed or options are given.
        waiting = self._waiting.mask if seed is None and not options else None
        due = mask if mask is None or waiting is None else mask & ~waiting
        if due is not None and waiting is not None and not due.any():
            obs = self._held_obs
        elif mask is None or mask.all():
            obs = self._reset_source(self._next_seed if seed is None else seed, options)
            self._next_seed = None
        else:
            obs = self._reset_source(seed, {**(options or {}), "reset_mask": due})
        self._waiting.remove(mask)
        self._held_obs = {} if self._waiting.rows is None else tree_map(_copy, obs)
        return self._tensordict(obs | self._cleared_flags())

    def _set_seed(self, seed: int | None) -> None:
        """Takes effect in the next reset of all rows."""
        self._next_seed = seed

    def _reset_source(self, seed: int | None, options: Any) -> Tree:
        obs, self.last_info = self._source.envs.reset(seed=seed, options=options)
        self._guard.see(entries := self._entries(obs))
        return entries | self._columns(self.last_info)

    def _cleared_flags(self) -> dict[str, torch.Tensor]:
        flags = torch.zeros(3, *self.batch_size, 1, dtype=torch.bool, device=self.device)
        return dict(zip(_FLAGS, flags.unbind(), strict=True))

    def _tensordict(self, entries: dict[str, Tree]) -> Any:
        objects = {
            key: NonTensorStack(*(NonTensorData(each, device=self.device) for each in entries[key]))
            for key in self._columns.blanks
            if isinstance(entries.get(key), list)
        }
        if objects or self.device != self._source.device:  # They differ after ``to``.
            return TensorDict(entries | objects, self.batch_size, self.device)
        # Without checks, since shapes and device are the specs' already.
        return TensorDict._new_unsafe(entries, self.batch_size, self.device)

    def _entries(self, obs: Tree) -> Tree:
        return _conform(self._dtypes, obs if self._has_groups else {"observation": obs})

    def _with_info_specs(self, specs: Any) -> Any:
        self._columns.look_at_source()
        for key, blank in self._columns.blanks.items():
            if key in (*specs.keys(), *_FLAGS, "reward", "action", "next"):
                raise ValueError(
                    f"info_keys has {key!r}, which is a key of the rollout already. Leave it out, "
                    "and read it from env.last_info."
                )
            if isinstance(blank, list):
                specs[key] = NonTensor(self.batch_size, self.device)
            elif blank.dtype is torch.bool:
                specs[key] = Categorical(2, blank.shape, self.device, torch.bool)
            else:
                specs[key] = Unbounded(blank.shape, self.device, blank.dtype)
        return specs

    def _spec(self, space: Any) -> Any:
        if (parts := named(space)) is not None:
            specs = {key: self._spec(part) for key, part in parts.items()}
            return Composite(specs, shape=self.batch_size, device=self.device)
        shape = (*self.batch_size, *space.shape)
        layout = {"shape": shape, "device": self.device, "dtype": _dtypes(space)}
        if isinstance(space, spaces.MultiBinary):
            return Binary(**layout)
        if isinstance(space, spaces.Box):
            if not space.is_bounded():
                return Unbounded(**layout)
            low, high = space.low, space.high
        elif space.start.any():
            count = space.n if isinstance(space, spaces.Discrete) else space.nvec
            low, high = space.start, space.start + count - 1
        elif isinstance(space, spaces.Discrete):
            return Categorical(int(space.n), **layout)
        else:
            return MultiCategorical(from_numpy(space.nvec), **layout)
        limits = (from_numpy(np.broadcast_to(limit, shape)) for limit in (low, high))
        return Bounded(*limits, **layout)


def _copy(leaf: Any) -> Any:
    return leaf.clone() if isinstance(leaf, torch.Tensor) else leaf


def _dtypes(space: Any) -> Tree:
    if (parts := named(space)) is not None:
        return {key: _dtypes(part) for key, part in parts.items()}
    return from_numpy(np.zeros((), space.dtype)).dtype


def _conform(dtypes: Tree, obs: Tree) -> Tree:
    """A simulator may use narrower integers than its space, which TorchRL's specs reject."""
    if (parts := named(obs)) is not None:
        return {key: _conform(dtypes[key], part) for key, part in parts.items()}
    return obs if obs.dtype is dtypes else obs.to(dtypes)


def _actions(space: Any, actions: Any) -> Tree:
    if isinstance(space, spaces.Tuple):
        return tuple(_actions(part, actions[str(index)]) for index, part in enumerate(space))
    if isinstance(space, spaces.Dict):
        return {key: _actions(part, actions[key]) for key, part in space.items()}
    return actions
