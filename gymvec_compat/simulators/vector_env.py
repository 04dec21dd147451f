"""Any Gymnasium ``VectorEnv``, in any autoreset mode."""

from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.final_obs import from_object_array, is_object_array
from gymvec_compat.arrays.info import (
    Info,
    copy_info,
    episode_entries,
    merge_rows,
    select_rows,
    without_finals,
)
from gymvec_compat.arrays.rows import Rows, copy_rows, put_rows, take_rows
from gymvec_compat.arrays.spaces import widen_to_rows
from gymvec_compat.arrays.transfer import CPU, from_numpy, resolve_device, to_numpy
from gymvec_compat.arrays.trees import Tree, copy_tree, tree_leaves, tree_map
from gymvec_compat.core.autoreset import WaitingRows
from gymvec_compat.core.describe import Envs, describe
from gymvec_compat.core.layers import own_layers
from gymvec_compat.core.options import Approximations, Options
from gymvec_compat.core.reset_arguments import Seed
from gymvec_compat.core.simulator import Simulator, Transition
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.mask_check import MaskCheck


class VectorEnvSimulator(Simulator):
    """Hides the source's own resets: a row that it has reset is *held* until its turn comes."""

    device: torch.device

    def __init__(self, env: Envs, options: Options) -> None:
        self._use_source(env)
        base = self._source.base
        self._mode = self._source.native_mode(options.native_mode)
        self._refuse_hidden_endings(options)
        self._is_vouched_for = options.native_reset == "mask"
        self.steps_ended_rows = self._mode is not AutoresetMode.DISABLED
        super().__init__(base.native if self._source.converted else env)
        self.num_envs = env.num_envs
        self.device = _torch_device(base)
        self.single_observation_space = widen_to_rows(
            env.single_observation_space, getattr(env, "observation_space", None), self.num_envs
        )
        self.single_action_space = env.single_action_space
        self.seeds_each_row = self._source.knows_reset_mask

        is_known = self.seeds_each_row or self._is_vouched_for
        self._mask_check = MaskCheck(base, self.num_envs, self.device, is_known)

        #: Where the source keeps its tensors; ``None`` if it has other arrays.
        self._source_device: torch.device | None = None
        #: The library of those, such as ``jax.numpy``.
        self._namespace: Any = np
        self._held = WaitingRows()
        #: The rows that a Next-Step source will reset in its next step.
        self._resets_next = WaitingRows()
        self._held_obs: Tree = None
        self._shown: Tree = None
        self._held_info: Info = {}

    def find_task(self) -> Any:
        return self._source.base

    def attribute_owners(self) -> list[Any]:
        return [self._env]

    def prepare_mode(self, mode: AutoresetMode, approximations: Approximations) -> None:
        self._source.refuse_stale_autoresets()

    def check_reset(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
        if (inner := self._source.converted) is not None:
            inner._resets.check(rows, seed, options)

    def why_no_masked_reset(self, rows: Rows | None = None) -> str | None:
        if rows is not None and self._held_among(rows)[rows.ids].all():
            return None
        return self._source.why_no_masked_reset(self._mode, self._is_vouched_for)

    def needs_masked_resets(self, mode: AutoresetMode, has_time_limit: bool) -> bool:
        is_held = (self._mode, mode) == (AutoresetMode.SAME_STEP, AutoresetMode.DISABLED)
        return has_time_limit or not (mode is self._mode or is_held)

    def full_reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        self._held.remove(None)
        self._resets_next.remove(None)
        return self._reset_source(seed, options)

    def masked_reset(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        # A seed or options must reach the source, so a held start will not do then.
        is_plain = seed is None and not options
        held = self._held_among(rows) if is_plain else torch.zeros_like(rows.mask)
        self._held.remove(rows.mask)
        self._resets_next.remove(rows.mask)
        others = Rows.where(rows.mask & ~held)
        if others is None:
            return self._held_obs, select_rows(self._held_info, held)
        if self.why_no_masked_reset() is not None:
            return self.full_reset(seed, options)

        held_obs = copy_tree(self._held_obs) if self._held.rows or held.any() else None
        self._held_obs = held_obs
        verify = self._mask_check.before_reset(others, self._shown)
        obs, info = self._reset_source(seed, options | {"reset_mask": self._send(others.mask)})
        verify(obs)
        if held_obs is None:
            return obs, info
        info = merge_rows(select_rows(self._held_info, held), info, others.mask)
        return copy_rows(held_obs, others.ids, obs), info

    def step(self, actions: Tree) -> Transition:
        *arrays, raw_info = self._call_step(actions)
        obs, reward, terminated, truncated = self._receive(tuple(arrays))
        info = self._read_info(raw_info)
        ended = (terminated.bool() | truncated.bool()).reshape(self.num_envs, -1)[:, 0]
        self._shown, self._held_obs, self._held_info = obs, obs, info
        if self._mode is AutoresetMode.NEXT_STEP:
            self._held.set(self._resets_next.mask)
            self._resets_next.set(ended)
        elif self._mode is AutoresetMode.SAME_STEP:
            self._held.set(ended)
            if rows := self._held.rows:
                obs = put_rows(copy_tree(obs), rows.ids, self._final_obs(raw_info, rows))
                final_info = self._read_info(self._final_info(raw_info))
                info = merge_rows(info, final_info, ended) | episode_entries(info)
        self._held_info = {
            key: value
            for key, value in self._held_info.items()
            if key not in ("episode", "_episode")
        }
        return obs, reward, terminated, truncated, info

    def info_from_extras(self, extras: Info) -> Info:
        """All of it is new. The caller may change it, and a held row's info is needed later."""
        return copy_info(extras, self.device)

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def _refuse_hidden_endings(self, options: Options) -> None:
        """To the source's wrappers, our cuts and filler steps look like abandoned episodes."""
        adds_filler = options.autoreset_mode is AutoresetMode.NEXT_STEP is not self._mode
        for layer in own_layers(self._env):
            if layer.counts_episodes and options.max_episode_steps is not None:
                harm = "would not see the episodes that max_episode_steps ends"
            elif layer.stores_episodes and adds_filler:
                harm = "would store each filler step of autoreset_mode='NextStep' as an episode"
            else:
                continue
            raise UnsupportedError(
                f"{type(layer).__name__} inside this env {harm}. Convert the env beneath it, and "
                "pass it in wrappers=."
            )

    def _held_among(self, rows: Rows) -> torch.Tensor:
        held = self._held.mask
        return torch.zeros_like(rows.mask) if held is None else held & rows.mask

    def _use_source(self, env: Envs) -> None:
        self._env, self._source = env, describe(env)

    def _call_step(self, actions: Tree) -> tuple[Any, ...]:
        actions = self._send(actions)
        if self._namespace is not np:
            actions = tree_map(self._namespace.asarray, actions)
        return self._env.step(actions)

    def _call_reset(self, seed: Any, options: dict[str, Any]) -> tuple[Tree, Any]:
        return self._env.reset(seed=seed, options=dict(options) or None)

    def _final_info(self, info: Info) -> Any:
        return info.get("final_info", {})

    def _reset_source(self, seed: Any, options: dict[str, Any]) -> tuple[Tree, Info]:
        obs, info = self._call_reset(seed, options)
        leaf = next(tree_leaves(obs))
        if "reset_mask" in options and len(leaf) != self.num_envs:
            raise UnsupportedError(
                f"The masked reset of {self._env} returned {len(leaf)} rows, not all "
                f"{self.num_envs}. Have it return the whole batch. If it is an EnvPool inside "
                "wrappers, convert the pool itself, and pass those in wrappers=."
            )
        self._source_device = leaf.device if isinstance(leaf, torch.Tensor) else None
        self._namespace = leaf.__array_namespace__() if _is_foreign(leaf) else np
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
        info = tree_map(_foreign_to_numpy, without_finals(info))
        return copy_info(info, self.device)

    def _tensor(self, leaf: Any) -> torch.Tensor:
        tensor = leaf if isinstance(leaf, torch.Tensor) else from_numpy(np.asarray(leaf))
        return tensor.to(self.device)

    def _receive(self, tree: Tree) -> Tree:
        return tree_map(self._tensor, tree)

    def _send(self, tree: Tree) -> Tree:
        if self._source_device is None:
            return tree_map(lambda leaf: to_numpy(leaf.cpu()), tree)
        return tree_map(lambda leaf: leaf.to(self._source_device), tree)


def _torch_device(env: Any) -> torch.device:
    """The arrays of another library's device, such as JAX's, come through the host."""
    try:
        return resolve_device(getattr(env, "output_device", getattr(env, "device", CPU)))
    except ValueError:
        return CPU


def _is_foreign(leaf: Any) -> bool:
    """Whether it is an array of neither NumPy nor torch."""
    is_known = isinstance(leaf, np.ndarray | np.generic | torch.Tensor)
    return not is_known and hasattr(leaf, "__array_namespace__")


def _foreign_to_numpy(leaf: Any) -> Any:
    return np.asarray(leaf) if _is_foreign(leaf) else leaf
