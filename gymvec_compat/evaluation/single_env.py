"""One row of a batch as an ordinary env."""

import copy
import numbers
import warnings
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.spaces import check_array_space
from gymvec_compat.arrays.transfer import CPU
from gymvec_compat.arrays.trees import Tree, row_of, tree_map
from gymvec_compat.core.actions import ActionReader
from gymvec_compat.core.describe import Envs
from gymvec_compat.core.reset_arguments import parse_single_seed
from gymvec_compat.evaluation.batch import Batch


class SingleEnv(gym.Env[Any, Any]):
    """Row ``index`` of ``envs`` as a ``gymnasium.Env``, with NumPy observations.

    It shows the true final observation in every mode. The other rows repeat its actions, unless
    ``step`` gets one for each row, and a reset may restart them all. Closing this closes ``envs``.

    Args:
        envs: A ``VectorEnv`` in any mode, or an env that ``wrap`` accepts.
        index: The row to show.

    Example:
        >>> import gymnasium as gym, gymvec_compat.auto
        >>> env = SingleEnv(gym.make_vec("GymvecCompat/Cartpole-v0", obs_group="policy"))
        >>> obs, info = env.reset(seed=0)
        >>> obs, reward, terminated, truncated, info = env.step(0.5)
        >>> obs in env.observation_space, terminated
        (True, False)
    """

    def __init__(self, envs: Any, index: int = 0) -> None:
        self._batch = batch = Batch(envs)
        count = batch.num_envs
        if isinstance(index, bool) or not isinstance(index, numbers.Integral):
            raise TypeError(f"index={index!r} is not an integer. Pass a row, 0 to {count - 1}.")
        if not 0 <= int(index) < count:
            raise ValueError(f"index={index} is not a row of this env. Pass 0 to {count - 1}.")
        self.envs: Envs = batch.envs
        self.index: int = int(index)
        self.observation_space = copy.deepcopy(
            check_array_space(self.envs.single_observation_space)
        )
        self.action_space = copy.deepcopy(check_array_space(self.envs.single_action_space))
        self.metadata = {"render_modes": [], **self.envs.metadata}
        self.metadata.pop("autoreset_mode", None)
        self.render_mode = self.envs.render_mode

        self._read_one: ActionReader = ActionReader(self.action_space, 1, CPU, None)
        self._read_all: ActionReader = ActionReader(self.action_space, count, CPU, None)
        self._is_running: bool = False
        #: In Same-Step, the info of the episode that the env has started by itself.
        self._started: Info | None = None
        if count > 1:
            warnings.warn(
                f"SingleEnv shows 1 of {count} rows, and the work of the others is wasted. Make "
                "the env with num_envs=1, or use the whole batch with gymvec_compat.evaluate().",
                stacklevel=2,
            )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        batch, seed = self._batch, parse_single_seed(seed)
        info = self._started
        if info is None or seed is not None or options:
            seeds: Any = seed
            if seed is not None and batch.described.is_made_of_single_envs:
                seeds = [seed] * batch.num_envs
            # Not a masked reset: the seed of that would not govern the episodes that follow.
            info = batch.reset_all(seeds, options)
        super().reset(seed=seed)
        self._is_running, self._started = True, None
        return self._observation(batch.obs), self._info(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch, row = self._batch, self.index
        if not self._is_running:
            raise ResetNeeded("No episode is running. Call reset() before step().")
        actions = self._actions(action)
        if batch.mode is AutoresetMode.DISABLED and batch.waiting.any():
            batch.reset_rows(batch.waiting)
        reward, terminated, truncated, info = batch.step(actions)
        obs, self._is_running = batch.obs, not (terminated[row] or truncated[row])
        if batch.mode is AutoresetMode.SAME_STEP and not self._is_running:
            self._started = {key: info[key] for key in info if key in batch.reset_keys}
            obs, info = batch.final_obs(info), batch.before_autoreset(info)
        outcome = float(reward[row]), bool(terminated[row]), bool(truncated[row])
        return self._observation(obs), *outcome, self._info(info)

    def render(self) -> Any:
        frames: Any = self.envs.render()
        is_one_each = isinstance(frames, tuple | list) or getattr(frames, "ndim", 0) == 4
        if frames is not None and is_one_each and len(frames) == self._batch.num_envs:
            frames = frames[self.index]
        return self._batch.to_host(frames)

    def close(self) -> None:
        self.envs.close()

    def _actions(self, action: Any) -> Tree:
        count, device = self._batch.num_envs, self._batch.device
        try:
            one = self._read_one(action, None)
            actions = tree_map(lambda leaf: torch.cat([leaf] * count), one)
        except ValueError as error:
            try:
                actions = self._read_all(action, None)
            except ValueError:
                raise error from None
        if device is None:
            return self._batch.to_host(actions)
        return tree_map(lambda leaf: leaf.to(device), actions)

    def _observation(self, obs: Tree) -> Tree:
        return _fitted(self.observation_space, self._batch.to_host(row_of(obs, self.index)))

    def _info(self, info: Info) -> Info:
        (entries,) = self._batch.row_infos(info, [self.index])
        copied: Info = tree_map(lambda v: v.copy() if isinstance(v, np.ndarray) else v, entries)
        return copied


def _fitted(space: Any, value: Tree) -> Tree:
    """A copy of ``value`` in the types that Gymnasium's checker asks of ``space``."""
    if isinstance(space, gym.spaces.Dict):
        return {key: _fitted(part, value[key]) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(map(_fitted, space, value))
    array = np.array(value, dtype=space.dtype)
    return array[()] if isinstance(space, gym.spaces.Discrete) else array
