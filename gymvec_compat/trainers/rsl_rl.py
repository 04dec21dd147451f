"""RSL-RL."""

import math
from typing import Any, TypeVar

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.trainers.common import (
    Source,
    TaskAccess,
    check_actions,
    for_networks,
    needs_extra,
)
from gymvec_compat.trainers.endings import bootstrap_values, last_step_entries, task_log

with needs_extra("rsl-rl"):
    from rsl_rl.algorithms import PPO
    from rsl_rl.env import VecEnv
    from tensordict import TensorDict

__all__ = ["FinalObsPPO", "RslRlEnv", "use_final_obs"]

R = TypeVar("R")

#: Tells FinalObsPPO why ``final_obs`` is missing. To look at the flags would wait for a GPU.
NO_ROW_ENDED = "no_row_ended"


class RslRlEnv(TaskAccess, VecEnv):  # type: ignore[misc]
    """What :func:`~gymvec_compat.trainers.to_rsl_rl` returns.

    The groups of a Dict observation keep their names. Any other is the group ``policy``.
    """

    def __init__(self, envs: Any, **options: Any) -> None:
        self._source = source = Source(envs, options)
        self.action_space = source.envs.action_space
        check_actions(source.envs.single_action_space, "RSL-RL", spaces.Box)
        self._action_shape = self.action_space.shape or ()
        space = source.envs.single_observation_space
        self._has_groups = isinstance(space, spaces.Dict)
        self._fits_as_it_is = isinstance(space, spaces.Dict) and all(
            group.dtype == np.float32 for group in space.values()
        )
        self.num_envs, self.device = source.num_envs, source.device
        self._batch_size = torch.Size([self.num_envs])
        self.num_actions = math.prod(self._action_shape[1:])
        self.cfg = getattr(source.envs, "cfg", {})
        #: The simulator's own env, where RND and symmetry functions expect it.
        self.unwrapped = source.native
        self.reset()  # The runners never do.

    @property
    def max_episode_length(self) -> int:
        return int(self._of_task("max_episode_length"))

    @property
    def episode_length_buf(self) -> Any:
        return self._of_task("episode_length_buf")

    @episode_length_buf.setter
    def episode_length_buf(self, value: Any) -> None:
        self._of_task("episode_length_buf")
        self._source.envs.episode_length_buf = value  # type: ignore[attr-defined]

    def get_observations(self) -> Any:
        return self._obs

    def reset(self, seed: int | None = None) -> tuple[Any, Info]:
        obs, info = self._source.envs.reset(seed=seed)
        self._obs = TensorDict(self._groups(obs), self._batch_size)
        return self._obs, info

    def step(self, actions: torch.Tensor) -> tuple[Any, torch.Tensor, torch.Tensor, Info]:
        if len(self._action_shape) != 2 and actions.shape == (self.num_envs, self.num_actions):
            actions = actions.reshape(self._action_shape)
        obs, reward, terminated, truncated, info = self._source.step(actions)
        # The shapes are the space's, and checking them again would cost more than all else here.
        self._obs = TensorDict._new_unsafe(self._groups(obs), self._batch_size)
        if "final_obs" in info:
            info |= last_step_entries(info)
            dones = info["_final_obs"]
            info["time_outs"] = dones ^ terminated
            info["final_obs"] = self._groups(info["final_obs"])
        else:
            dones, info["time_outs"] = terminated, truncated
            info[NO_ROW_ENDED] = True
        if "_episode" in info:
            # RSL-RL would average these over all rows.
            del info["episode"], info["_episode"]
        elif "episode" in info:
            info["episode"] = task_log(info)  # It reads "log" only where this is missing.
        return self._obs, reward.float(), dones.long(), info

    def close(self) -> None:
        self._source.envs.close()

    def _groups(self, obs: Tree) -> Tree:
        if self._fits_as_it_is:
            return obs
        return for_networks(obs if self._has_groups else {"policy": obs})

    def _of_task(self, name: str) -> Any:
        if not hasattr(self._source.envs, name):
            raise AttributeError(
                f"This task has no {name}, so RSL-RL cannot stagger its episodes. Pass "
                "init_at_random_ep_len=False to learn(), or give the task that attribute."
            )
        return getattr(self._source.envs, name)


class FinalObsPPO(PPO):  # type: ignore[misc]
    """RSL-RL's PPO, but a time-out bootstraps from the final observation, not the one before.

    Choose it with ``algorithm.class_name = "gymvec_compat.trainers.rsl_rl:FinalObsPPO"``, or with
    :func:`use_final_obs`. Its settings and checkpoints are those of ``PPO``.

    Example:
        >>> import gymnasium as gym, gymvec_compat.auto
        >>> from rsl_rl.runners import OnPolicyRunner
        >>> env = gymvec_compat.trainers.to_rsl_rl(gym.make_vec("GymvecCompat/Cartpole-v0", 4))
        >>> model, gaussian = {"class_name": "MLPModel"}, {"class_name": "GaussianDistribution"}
        >>> cfg = {
        ...     "algorithm": {"class_name": "gymvec_compat.trainers.rsl_rl:FinalObsPPO"},
        ...     "actor": model | {"distribution_cfg": gaussian},
        ...     "critic": model,
        ...     "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        ...     "num_steps_per_env": 8,
        ... }
        >>> runner = OnPolicyRunner(env, cfg)  # doctest: +ELLIPSIS
        -...
        >>> isinstance(runner.alg, FinalObsPPO)
        True
    """

    def process_env_step(
        self, obs: Any, rewards: torch.Tensor, dones: torch.Tensor, extras: Info
    ) -> Any:
        extras = dict(extras)
        time_outs, bonus = extras.pop("time_outs", None), None
        if time_outs is not None and "final_obs" in extras:
            values = self._value_of(TensorDict(extras["final_obs"], obs.batch_size))
            bonus = self.gamma * bootstrap_values(values, time_outs.to(self.device).bool())
        elif time_outs is not None and NO_ROW_ENDED not in extras and time_outs.any():
            raise UnsupportedError(
                "Rows timed out, but the env gave no extras['final_obs']. Wrap it with "
                "gymvec_compat.trainers.to_rsl_rl instead of its simulator's wrapper."
            )
        # RSL-RL 6 returns the rewards for its log, so the bonus goes to the stored ones alone.
        logged = super().process_env_step(obs, rewards, dones, extras)
        if bonus is not None:
            self.storage.rewards[self.storage.step - 1, :, 0] += bonus
        return logged

    @torch.no_grad()
    def _value_of(self, obs: Any) -> Any:
        """A recurrent critic sees ``obs`` after the episode's history, and then forgets it."""
        obs = obs.to(self.device)
        if hasattr(self, "critic"):
            hidden_state = self.critic.get_hidden_state()
            values = self.critic(obs)
            self.critic.reset(hidden_state=hidden_state)
        elif self.policy.is_recurrent:  # Before RSL-RL 4, one module holds actor and critic.
            _, hidden_state = self.policy.get_hidden_states()
            values = self.policy.evaluate(obs)
            self.policy.memory_c.reset(None, hidden_state)
        else:
            values = self.policy.evaluate(obs)
        return values.squeeze(1)


def use_final_obs(runner: R) -> R:
    """Make the PPO of ``runner`` a :class:`FinalObsPPO`, whatever its subclass. Returns ``runner``.

    Example:
        >>> import gymnasium as gym, gymvec_compat.auto
        >>> from rsl_rl.runners import OnPolicyRunner
        >>> env = gymvec_compat.trainers.to_rsl_rl(gym.make_vec("GymvecCompat/Cartpole-v0", 4))
        >>> model, gaussian = {"class_name": "MLPModel"}, {"class_name": "GaussianDistribution"}
        >>> cfg = {"algorithm": {"class_name": "PPO"}, "obs_groups": {}, "num_steps_per_env": 8}
        >>> cfg |= {"actor": model | {"distribution_cfg": gaussian}, "critic": model}
        >>> runner = use_final_obs(OnPolicyRunner(env, cfg))  # doctest: +ELLIPSIS
        -...
        >>> isinstance(runner.alg, FinalObsPPO)
        True
    """
    algorithm = getattr(runner, "alg", None)
    if not isinstance(algorithm, PPO):
        raise TypeError(
            f"use_final_obs needs a runner whose alg is RSL-RL's PPO, not "
            f"{type(algorithm or runner).__name__}. Pass an OnPolicyRunner."
        )
    if not isinstance(algorithm, FinalObsPPO):
        own = type(algorithm)
        algorithm.__class__ = type(own.__name__, (FinalObsPPO, own), {})
    return runner
