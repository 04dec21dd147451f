"""The user's env as evaluation drives it: in its own mode and array type, wrappers and all."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
import numpy.typing as npt
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector

from gymvec_compat.arrays.final_obs import read_final_obs
from gymvec_compat.arrays.info import Info, last_step_info, split_rows, without_finals
from gymvec_compat.arrays.rows import per_row
from gymvec_compat.arrays.transfer import CPU, Transfer, as_array, as_tensors, like
from gymvec_compat.arrays.trees import Tree, tree_leaves, tree_map
from gymvec_compat.conversion import wrap
from gymvec_compat.core.autoreset import WaitingRows
from gymvec_compat.core.describe import Envs, describe
from gymvec_compat.core.layers import layers_of, whole_stack
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.hooks import Hook, Hooks, do_nothing
from gymvec_compat.state.rng import GeneratorStates, process_generators
from gymvec_compat.wrappers import NormalizeReward, frozen

Mask: TypeAlias = npt.NDArray[np.bool_]
Ids: TypeAlias = npt.NDArray[np.intp]


class ResetTooMuch(UnsupportedError):
    """Unlike other refusals, this one comes after the env has changed."""


class Batch:
    """Flags, rewards and masks are NumPy arrays here. Observations stay as the env gives them."""

    def __init__(self, given: Any) -> None:
        self.envs = _as_vector_env(given)
        self.num_envs: int = self.envs.num_envs
        self.described = described = describe(self.envs)
        try:
            self.mode = described.native_mode()
        except UnsupportedError as error:
            raise UnsupportedError(f"{error} That is an option of gymvec_compat.wrap().") from None
        described.refuse_stale_autoresets()

        self.obs: Tree = None
        #: The rows whose ``obs`` is the first of an episode.
        self.fresh: Mask = np.zeros(self.num_envs, dtype=bool)
        #: The keys that a reset puts in info.
        self.reset_keys: set[Any] = set()
        #: Where the env keeps its tensors; ``None`` if it speaks NumPy.
        self.device: torch.device | None = None
        self._waiting = WaitingRows()
        self._download = Transfer(CPU)
        self._is_warm = not (described.is_simulator and hasattr(described.base, "cfg"))
        #: This step's rewards from beneath normalisers: of single rows, or of all under ``None``.
        self._raw_rewards: dict[int | None, Any] = {}

    @contextmanager
    def borrowed(self, is_seeded: bool) -> Iterator[None]:
        """Within this, use the env. A run that this interrupts can go on after one reset."""
        evaluating = self.described.evaluating()
        with evaluating as interrupts, frozen(self.envs), Hooks(self._reward_taps()):
            # Or training would draw the same numbers after every evaluation.
            device = self.described.base.device if interrupts and is_seeded else None
            draws = GeneratorStates(() if device is None else process_generators(device))
            try:
                yield
            finally:
                draws.restore()

    @property
    def waiting(self) -> Mask:
        """The rows that have ended and have not been reset yet."""
        mask = self._waiting.mask
        return np.zeros(self.num_envs, dtype=bool) if mask is None else mask.numpy()

    def reset_all(self, seed: Any = None, options: Mapping[str, Any] | None = None) -> Info:
        if not self._is_warm:
            # A simulator's very first reset can differ from all later ones, as Isaac Lab's does.
            self.envs.reset()
            self._is_warm = True
        info = self._reset(seed, dict(options or {}))
        self._waiting.remove(None)
        self.fresh = np.ones(self.num_envs, dtype=bool)
        self._unstagger()
        return info

    def reset_rows(
        self, mask: Mask, seed: Any = None, options: Mapping[str, Any] | None = None
    ) -> None:
        info = self._reset(seed, {**(options or {}), "reset_mask": self.to_env(mask)})
        if "_final_obs" in info and (self.to_host(info["_final_obs"]) & ~mask).any():
            raise ResetTooMuch(
                f"{self.envs} reset every row when asked for some, which cuts running episodes "
                "short. Make it without approximate='full_reset', in the mode that is its own."
            )
        self._waiting.remove(torch.from_numpy(mask))
        self.fresh = self.fresh | mask
        if mask.all():
            self._unstagger()

    def step(self, actions: Any) -> tuple[Any, Mask, Mask, Info]:
        self._raw_rewards.clear()
        self.obs, reward, *flags, info = self.envs.step(actions)
        outcome = self._download([self._raw_rewards.pop(None, reward), *flags])
        reward, *flags = [np.asarray(as_array(each)).ravel() for each in outcome]
        if self._raw_rewards:
            reward = np.array([self._raw_rewards.get(row, each) for row, each in enumerate(reward)])
        terminated, truncated = [flag.astype(bool, copy=False) for flag in flags]
        if self.mode is AutoresetMode.SAME_STEP:
            self.fresh = terminated | truncated
        else:
            self.fresh = self.waiting
            self._waiting.set(torch.from_numpy(terminated | truncated))
        if self.fresh[0] and self.fresh.all():
            self._unstagger()
        return reward, terminated, truncated, _as_dict(info)

    def before_autoreset(self, info: Info) -> Info:
        """A Same-Step env's info as it speaks of the rows that the step has reset."""
        return last_step_info(info, self.reset_keys)

    def hide_diverged(self) -> None:
        """A policy may reject a NaN, even in a row whose action will be ignored."""
        if (waiting := self._waiting.mask) is None or not waiting.any():
            return

        def finite(leaf: torch.Tensor) -> torch.Tensor:
            return leaf.masked_fill(per_row(waiting, leaf) & ~(leaf.abs() < 1e18), 0)

        def convert(leaf: Any) -> Any:
            is_float = isinstance(leaf, torch.Tensor) and leaf.is_floating_point()
            is_float = is_float or (isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f")
            return like(finite(as_tensors(leaf)), leaf) if is_float else leaf

        self.obs = tree_map(convert, self.obs)

    def final_obs(self, info: Info) -> Tree:
        """The batch of observations from before a Same-Step env's resets."""
        final = read_final_obs(info, as_tensors(self.obs)) if "_final_obs" in info else None
        if final is None:
            raise UnsupportedError(
                f"A row of {self.envs} ended, but its info lacks 'final_obs' or '_final_obs', "
                "which a Same-Step env must give. If it is in another mode, correct its metadata."
            )
        return like(final.batch, self.obs)

    def row_infos(self, info: Mapping[Any, Any], rows: list[int]) -> list[Info]:
        """The entries of each of ``rows``, on the host. Those about the whole batch are kept."""
        parts = split_rows(without_finals(info), self.num_envs, rows, split_lists=True)
        return list(self.to_host(parts))

    def to_host(self, tree: Tree) -> Tree:
        """``tree`` with NumPy arrays for its tensors, which may share their memory."""
        return tree_map(as_array, self._download(tree))

    def to_env(self, array: npt.NDArray[Any]) -> Any:
        """A copy in the env's array type."""
        copied = array.copy()
        return copied if self.device is None else torch.from_numpy(copied).to(self.device)

    def _reward_taps(self) -> list[Hook]:
        """Returns are sums of the rewards that enter the first reward normaliser, if any."""
        stack = whole_stack(self.envs)
        base, kinds = stack[-1], (NormalizeReward, vector.NormalizeReward)
        if isinstance(base, AsyncVectorEnv) and any(base.call("has_wrapper_attr", "return_rms")):
            raise UnsupportedError(
                "These envs normalise their rewards in other processes, so the true returns are "
                "out of reach. Use a SyncVectorEnv, or put NormalizeReward around the vector env."
            )
        taps = [self._tap(each.env, None) for each in stack if isinstance(each, kinds)][-1:]
        for row, env in enumerate(base.envs if isinstance(base, SyncVectorEnv) else ()):
            if found := [e for e in layers_of(env) if isinstance(e, gym.wrappers.NormalizeReward)]:
                taps += [(each, "_update_running_mean", False) for each in found]
                taps.append(self._tap(found[-1].env, row))
        return taps

    def _tap(self, env: Any, row: int | None) -> Hook:
        def step_and_note(actions: Any, step: Any = env.step) -> Any:
            result = step(actions)
            self._raw_rewards[row] = result[1]
            return result

        return env, "step", step_and_note

    def _reset(self, seed: Any, options: dict[str, Any]) -> Info:
        self.obs, raw_info = self.envs.reset(seed=seed, options=options or None)
        leaf = next(tree_leaves(self.obs), None)
        self.device = leaf.device if isinstance(leaf, torch.Tensor) else None
        info = _as_dict(raw_info)
        self.reset_keys.update(info)
        return info

    def _unstagger(self) -> None:
        """Some tasks randomise their clocks when all rows restart, which shortens episodes."""
        converted = self.described.converted
        if converted is not None and hasattr(converted, "episode_length_buf"):
            converted.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long)


def held_curriculum(envs: Envs) -> Hooks:
    """Reset once. Within this, the curriculum of Isaac Lab or mjlab stays as that has left it.

    Otherwise one policy's episodes would change the terrain or the rewards for the next.
    """
    manager = getattr(describe(envs).source, "curriculum_manager", None)
    if not getattr(manager, "active_terms", None):
        return Hooks([])
    envs.reset()
    return Hooks([(manager, "compute", do_nothing)])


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
