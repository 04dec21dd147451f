"""Any Gymnasium ``VectorEnv``, in any autoreset mode."""

from typing import Any

import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from gymvec_compat.core import internals
from gymvec_compat.core.env import ConvertedEnv
from gymvec_compat.core.final_obs import from_object_array, is_object_array
from gymvec_compat.core.info import (
    FINAL_KEYS,
    Info,
    copy_info,
    episode_entries,
    merge_rows,
    select_rows,
)
from gymvec_compat.core.layers import MASK_BLIND_WRAPPERS, layers, refuse_stale_autoresets
from gymvec_compat.core.manual import ManualResetSimulator, Transition
from gymvec_compat.core.options import Options
from gymvec_compat.core.rows import Rows, copy_rows, put_rows, take_rows
from gymvec_compat.core.simulator import Seed
from gymvec_compat.core.transfer import CPU, from_numpy, resolve_device, to_numpy
from gymvec_compat.core.trees import Tree, copy_tree, tree_leaves, tree_map
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.mask_check import MaskCheck
from gymvec_compat.simulators.native_mode import native_mode


class VectorEnvSimulator(ManualResetSimulator):
    """Hides the source's own resets: a row that it has reset is *held* until its turn comes."""

    def __init__(self, env: VectorEnv[Any, Any, Any], options: Options) -> None:
        base = env.unwrapped
        self._env = env
        self._mode = native_mode(env, options)
        refuse_stale_autoresets(base)
        self._mask_obstacle = mask_obstacle(env, self._mode, options)
        self.steps_ended_rows = self._mode is not AutoresetMode.DISABLED
        self.native = base.native if isinstance(base, ConvertedEnv) else env
        self.num_envs = env.num_envs
        self.device = resolve_device(getattr(base, "output_device", getattr(base, "device", CPU)))
        self.single_observation_space = env.single_observation_space
        self.single_action_space = env.single_action_space
        self.seeds_each_row = isinstance(base, SyncVectorEnv | AsyncVectorEnv | ConvertedEnv)

        is_known = self.seeds_each_row or options.native_reset == "mask"
        self._mask_check = MaskCheck(base, self.num_envs, self.device, is_known)

        #: Where the source keeps its tensors; ``None`` if it speaks NumPy.
        self._source_device: torch.device | None = None
        self._no_rows = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        self._held = self._resets_next = self._no_rows
        self._held_obs: Tree = None
        self._shown: Tree = None
        self._held_info: Info = {}

    @property
    def task(self) -> Any:
        return self._env.unwrapped

    @property
    def _obstacle(self) -> str | None:
        """A conversion beneath this one would reset all its rows without our knowing."""
        if self._mask_obstacle is None and isinstance(self.task, ConvertedEnv):
            return internals.row_reset_obstacle(self.task)
        return self._mask_obstacle

    def check_reset(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
        if isinstance(self.task, ConvertedEnv):
            internals.check_reset(self.task, rows, seed, options)

    def row_reset_obstacle(self, rows: Rows | None = None) -> str | None:
        return None if rows is not None and self._held[rows.ids].all() else self._obstacle

    def needs_row_resets(self, mode: AutoresetMode, time_limit: bool) -> bool:
        is_held = (self._mode, mode) == (AutoresetMode.SAME_STEP, AutoresetMode.DISABLED)
        return time_limit or not (mode is self._mode or is_held)

    def reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        self._held = self._resets_next = self._no_rows
        return self._reset_source(seed, options)

    def reset_rows(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        # A seed or options must reach the source, so a held start will not do then.
        held = self._held & rows.mask if seed is None and not options else self._no_rows
        self._held = self._held & ~rows.mask
        self._resets_next = self._resets_next & ~rows.mask
        others = Rows.where(rows.mask & ~held)
        if others is None:
            return self._held_obs, select_rows(self._held_info, held)
        if self._obstacle is not None:
            return self.reset(seed, options)

        held_obs = copy_tree(self._held_obs) if self._held.any() or held.any() else None
        self._held_obs = held_obs
        verify = self._mask_check.before_reset(others, self._shown)
        obs, info = self._reset_source(seed, options | {"reset_mask": self._send(others.mask)})
        verify(obs)
        if held_obs is None:
            return obs, info
        info = merge_rows(select_rows(self._held_info, held), info, others.mask)
        return copy_rows(held_obs, others.ids, obs), info

    def advance(self, actions: Tree) -> Transition:
        *arrays, raw_info = self._env.step(self._send(actions))
        obs, reward, terminated, truncated = self._receive(tuple(arrays))
        info = self._read_info(raw_info)
        ended = (terminated.bool() | truncated.bool()).reshape(self.num_envs)
        self._shown, self._held_obs, self._held_info = obs, obs, info
        if self._mode is AutoresetMode.NEXT_STEP:
            self._held, self._resets_next = self._resets_next, ended
        elif self._mode is AutoresetMode.SAME_STEP:
            self._held = ended
            if rows := Rows.where(ended):
                obs = put_rows(copy_tree(obs), rows.ids, self._final_obs(raw_info, rows))
                final_info = copy_info(raw_info.get("final_info", {}), self.device)
                info = merge_rows(info, final_info, ended) | episode_entries(info)
        self._held_info = {
            key: value
            for key, value in self._held_info.items()
            if key not in ("episode", "_episode")
        }
        # The caller may change what it is given, and a held row's info is needed later.
        return obs, reward, terminated, truncated, copy_info(info, self.device)

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def _reset_source(self, seed: Any, options: dict[str, Any]) -> tuple[Tree, Info]:
        obs, info = self._env.reset(seed=seed, options=dict(options) or None)
        leaf = next(tree_leaves(obs))
        self._source_device = leaf.device if isinstance(leaf, torch.Tensor) else None
        self._shown = self._receive(obs)
        return self._shown, self._read_info(info)

    def _final_obs(self, info: Info, rows: Rows) -> Tree:
        if "final_obs" not in info:
            raise UnsupportedError(
                f"Rows {rows} of {self._env} ended, but its info has no 'final_obs', which a "
                "Same-Step env must give. If it resets on the next step or never, say so with "
                "native_mode='NextStep' or 'Disabled'."
            )
        final_obs = info["final_obs"]
        if is_object_array(final_obs):
            return from_object_array(final_obs, rows.ids, self._held_obs)
        return take_rows(self._receive(final_obs), rows.ids)

    def _read_info(self, info: Any) -> Info:
        if not isinstance(info, dict):
            raise UnsupportedError(
                f"{self._env} gives its info as a {type(info).__name__}, not a dict. Convert the "
                "env first, and pass DictInfoToList in wrappers=."
            )
        return copy_info({k: v for k, v in info.items() if k not in FINAL_KEYS}, self.device)

    def _tensor(self, leaf: Any) -> torch.Tensor:
        tensor = leaf if isinstance(leaf, torch.Tensor) else from_numpy(np.asarray(leaf))
        return tensor.to(self.device)

    def _receive(self, tree: Tree) -> Tree:
        return tree_map(self._tensor, tree)

    def _send(self, tree: Tree) -> Tree:
        if self._source_device is None:
            return tree_map(lambda leaf: to_numpy(leaf.cpu()), tree)
        return tree_map(lambda leaf: leaf.to(self._source_device), tree)


def mask_obstacle(
    env: VectorEnv[Any, Any, Any], mode: AutoresetMode, options: Options
) -> str | None:
    """Why ``env`` cannot be trusted with a ``reset_mask``, with the remedy; ``None`` if it can."""
    if options.native_reset == "mask":
        return None
    exact = f"autoreset_mode={mode.value!r} is exact without max_episode_steps or masked resets"
    for layer in layers(env):
        if isinstance(layer, MASK_BLIND_WRAPPERS):
            return (
                f"Gymnasium's {type(layer).__name__} does not keep the other rows' state when some "
                f"rows are reset. Convert the env beneath it, and pass it in wrappers=; {exact}."
            )
    if mode is AutoresetMode.DISABLED or isinstance(
        env.unwrapped, SyncVectorEnv | AsyncVectorEnv | ConvertedEnv
    ):
        return None
    return (
        f"{env.unwrapped} is not known to reset some rows alone. If it honours "
        f"options['reset_mask'], pass native_reset='mask'; {exact}."
    )
