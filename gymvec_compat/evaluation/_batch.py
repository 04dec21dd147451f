"""The user's env as evaluation drives it: in its own mode and array type, wrappers and all."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.transfer import CPU, Transfer, as_array
from gymvec_compat.arrays.trees import Tree, tree_leaves, tree_map
from gymvec_compat.conversion import wrap
from gymvec_compat.core.describe import Envs, describe
from gymvec_compat.core.reset_arguments import parse_single_seed
from gymvec_compat.errors import UnsupportedError

Mask: TypeAlias = npt.NDArray[np.bool_]
Ids: TypeAlias = npt.NDArray[np.intp]


class ResetTooMuch(UnsupportedError):
    """Unlike other refusals, this one comes after the env has changed."""


class Batch:
    """Flags, rewards and masks are NumPy arrays here. Observations stay as the env gives them."""

    def __init__(self, given: Any) -> None:
        self.envs = envs = _as_vector_env(given)
        self.num_envs: int = envs.num_envs
        self.described = described = describe(envs)
        self.mode = _mode(envs)
        self.base = base = described.base
        self.converted, self.is_all_ours = described.converted, described.is_all_ours
        self.seeds_each_row = described.is_made_of_single_envs
        self.is_simulator = described.is_simulator
        described.refuse_stale_autoresets()

        self.obs: Tree = None
        #: The keys that a reset puts in info.
        self.reset_keys: set[Any] = set()
        #: Where the env keeps its tensors; ``None`` if it speaks NumPy.
        self.device: torch.device | None = None
        self._download = Transfer(CPU)
        self._is_warm = not (self.is_simulator and hasattr(base, "cfg"))

    def row_reset_obstacle(self) -> str | None:
        """Why some rows cannot be reset alone. A simulator may know only once it has been reset."""
        return self.described.why_no_masked_reset(self.mode)

    def check_reset(self, seed: int | None, options: Mapping[str, Any] | None) -> None:
        """Raise now for a masked reset that the simulator would reject later."""
        if self.is_all_ours and self.is_simulator and (simulator := self.described.simulator):
            rows = Rows.where(torch.arange(self.num_envs, device=simulator.device) == 0)
            simulator.check_reset(rows, parse_single_seed(seed), dict(options or {}))

    def reset_all(self, seed: Any = None, options: Mapping[str, Any] | None = None) -> Info:
        if not self._is_warm:
            # A simulator's very first reset can differ from all later ones, as Isaac Lab's does.
            self.envs.reset()
            self._is_warm = True
        info = self._reset(seed, dict(options or {}))
        self.unstagger()
        return info

    def reset_rows(
        self, mask: Mask, seed: Any = None, options: Mapping[str, Any] | None = None
    ) -> None:
        info = self._reset(seed, {**(options or {}), "reset_mask": self.to_env(mask.copy())})
        if "_final_obs" in info and (self.to_host(info["_final_obs"]) & ~mask).any():
            raise ResetTooMuch(
                f"{self.envs} reset every row when asked for some, which cuts running episodes "
                "short. Make it without approximate='full_reset', in the mode that is its own."
            )
        if mask.all():
            self.unstagger()

    def step(self, actions: Any) -> tuple[Any, Mask, Mask, Info]:
        self.obs, *outcome, info = self.envs.step(actions)
        if self.device != CPU:
            outcome = self._download(outcome)
        reward, terminated, truncated = [np.asarray(as_array(each)).ravel() for each in outcome]
        flags = terminated.astype(bool, copy=False), truncated.astype(bool, copy=False)
        return reward, *flags, _as_dict(info)

    def unstagger(self) -> None:
        """Some tasks randomise their clocks when all rows restart, which shortens episodes."""
        if self.converted is not None and hasattr(self.converted, "episode_length_buf"):
            self.converted.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long)

    def to_host(self, tree: Tree) -> Tree:
        """``tree`` with NumPy arrays for its tensors, which may share their memory."""
        return tree_map(as_array, self._download(tree))

    def to_env(self, array: npt.NDArray[Any]) -> Any:
        return array if self.device is None else torch.from_numpy(array).to(self.device)

    def _reset(self, seed: Any, options: dict[str, Any]) -> Info:
        self.obs, raw_info = self.envs.reset(seed=seed, options=options or None)
        leaf = next(tree_leaves(self.obs), None)
        self.device = leaf.device if isinstance(leaf, torch.Tensor) else None
        info = _as_dict(raw_info)
        self.reset_keys.update(info)
        return info


def _as_dict(info: Any) -> Info:
    return info if isinstance(info, dict) else {}


def _as_vector_env(given: Any) -> Envs:
    if (described := describe(given)).is_vector_env:
        envs: Envs = described.with_dict_info
        return envs
    try:
        return wrap(given)
    except UnsupportedError:
        # Next-Step asks the least of a task: it never observes twice.
        return wrap(given, autoreset_mode=AutoresetMode.NEXT_STEP)


def _mode(envs: Envs) -> AutoresetMode:
    try:
        return describe(envs).native_mode()
    except UnsupportedError as error:
        raise UnsupportedError(f"{error} That is an option of gymvec_compat.wrap().") from None
