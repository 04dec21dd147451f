"""rl_games."""

import numbers
from typing import Any, TypeVar

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.spaces import Space
from gymvec_compat.arrays.trees import Tree, tree_map
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.trainers.common import (
    BOUND_ACTIONS,
    Groups,
    Source,
    TaskAccess,
    as_floats,
    check_actions,
    for_networks,
    named,
    needs_extra,
)
from gymvec_compat.trainers.endings import (
    bootstrap_values,
    last_step_entries,
    replace_diverged,
    task_log,
)

with needs_extra("rl-games"):
    from rl_games.algos_torch.a2c_continuous import A2CAgent
    from rl_games.algos_torch.a2c_discrete import DiscreteA2CAgent
    from rl_games.common import env_configurations, vecenv
    from rl_games.common.ivecenv import IVecEnv
    from rl_games.torch_runner import Runner

__all__ = ["RlGamesEnv", "use_final_obs"]

R = TypeVar("R")


class RlGamesEnv(TaskAccess, IVecEnv):  # type: ignore[misc]
    """What :func:`~gymvec_compat.trainers.to_rl_games` returns.

    The group ``policy`` is rl_games' ``obs``, and ``critic`` its ``states``.
    """

    def __init__(
        self, envs: Any, *, clip_observations: float | None = None, **options: Any
    ) -> None:
        limit = clip_observations
        if limit is not None and not (isinstance(limit, numbers.Real) and limit > 0):
            raise ValueError(
                f"clip_observations={limit!r} is not a limit. Pass a number above 0, such as 5.0."
            )
        self._limit = limit
        self._source = source = Source(envs, options)
        self._groups = groups = Groups(source.envs.single_observation_space)
        actions: Any = source.envs.single_action_space
        check_actions(actions, "rl_games", spaces.Box, spaces.Discrete, spaces.MultiDiscrete)
        self._may_get_nan = isinstance(actions, spaces.Box) and not actions.is_bounded()
        if isinstance(actions, spaces.MultiDiscrete):
            actions = spaces.Tuple([spaces.Discrete(count) for count in actions.nvec])
        self.action_space = actions
        self.observation_space = _network_space(groups.policy_space)
        critic = groups.critic_space
        self.state_space = None if critic is None else _network_space(critic)
        self.num_envs, self.device = source.num_envs, source.device
        #: The simulator's own env.
        self.unwrapped = source.native
        self._next_seed: int | None = None
        self._log: Info = {}

    def register(self, name: str = "rlgpu") -> None:
        """Make this the env of every rl_games config whose ``env_name`` is ``name``."""
        kind = f"gymvec_compat/{name}"
        vecenv.register(
            kind,
            lambda config_name, num_actors, **config: self._serve(num_actors, config.get("seed")),
        )
        env_configurations.register(name, {"vecenv_type": kind, "env_creator": lambda **_: self})

    def get_env_info(self) -> dict[str, Any]:
        return {
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "state_space": self.state_space,
        }

    def seed(self, seed: int | None) -> None:
        """Takes effect in the next reset."""
        self._next_seed = seed

    def reset(self) -> dict[str, Tree]:
        obs, _ = self._source.envs.reset(seed=self._next_seed)
        self._next_seed = None
        return self._observation(obs)

    def step(self, actions: Any) -> tuple[dict[str, Tree], torch.Tensor, torch.Tensor, Info]:
        if self._may_get_nan:
            self._check_first_actions(actions)
        obs, reward, terminated, truncated, info = self._source.step(actions)
        dones = terminated | truncated
        log = task_log(info)
        if "final_obs" in info:
            info |= last_step_entries(info)
            # Its model draws an action with each value, and fails on NaN.
            final_obs, diverged = replace_diverged(info["final_obs"], obs)
            info["final_obs"], terminated = self._observation(final_obs), terminated | diverged
        info["time_outs"] = dones ^ terminated
        info.pop("episode", None)
        info.pop("_episode", None)
        if log:
            # Isaac Lab's observer reads this, and fails on a key that a later step lacks.
            self._log |= log
            info["episode"] = dict(self._log)
        return self._observation(obs), reward.float(), dones, info

    def render(self, mode: str | None = None) -> Any:
        return self._source.envs.render()

    def close(self) -> None:
        self._source.envs.close()

    def _serve(self, num_actors: int, seed: int | None) -> "RlGamesEnv":
        if num_actors != self.num_envs:
            raise ValueError(
                f"The config has num_actors={num_actors}, but the env has {self.num_envs} rows. "
                "Set params.config.num_actors to env.num_envs."
            )
        if seed is not None:
            self.seed(seed)
        return self

    def _observation(self, obs: Tree) -> dict[str, Tree]:
        parts = {"obs": self._groups.policy(obs)}
        if self.state_space is not None:
            parts["states"] = self._groups.critic(obs)
        result: dict[str, Tree] = tree_map(self._clip, for_networks(parts))
        return result

    def _clip(self, leaf: torch.Tensor) -> torch.Tensor:
        if self._limit is None or not leaf.is_floating_point():
            return leaf
        return leaf.clamp(-self._limit, self._limit)

    def _check_first_actions(self, actions: Any) -> None:
        """Unless ``clip_actions`` is off, rl_games scales actions to their bounds."""
        if not torch.as_tensor(actions).isfinite().all():
            raise UnsupportedError(
                f"rl_games scaled its actions to {self.action_space}, which left no finite "
                f"numbers. {BOUND_ACTIONS}"
            )
        self._may_get_nan = False


def _network_space(space: Any) -> Space:
    """The space of what ``for_networks`` gives. rl_games sizes its buffers by it."""
    if (parts := named(space)) is not None:
        return spaces.Dict([(key, _network_space(part)) for key, part in parts.items()])
    return as_floats(space, lambda dtype: dtype == np.float64)


def use_final_obs(runner: R) -> R:
    """Make the PPO that ``runner`` trains bootstrap from final observations. Returns it.

    This registers subclasses of rl_games' two PPO agents, under their names and with this runner
    only. Their settings and checkpoints are unchanged, so ``value_bootstrap: False`` still turns
    the bootstrap off. Its SAC is refused when it is built.

    Example:
        >>> from rl_games.torch_runner import Runner
        >>> runner = Runner()
        >>> use_final_obs(runner) is runner  # then runner.load(cfg) and runner.run(...), as usual
        True
    """
    if not isinstance(runner, Runner):
        raise TypeError(
            f"use_final_obs needs an rl_games.torch_runner.Runner, not {type(runner).__name__}."
        )
    runner.algo_factory.register_builder("a2c_continuous", _ContinuousPPO)
    runner.algo_factory.register_builder("a2c_discrete", _DiscretePPO)
    runner.algo_factory.register_builder("sac", _refuse_sac)
    return runner


def _refuse_sac(**arguments: Any) -> None:
    raise UnsupportedError(
        "rl_games' SAC stores the observation before a time-out as the next one, and has no way "
        "to change that. Train it without use_final_obs, or use the SAC of SB3 or skrl."
    )


class _FinalObsBootstrap:
    """At a time-out, rl_games adds the ``values`` that came with the actions to the reward.

    It has stored them by the time it steps, so the step can put the final values in their place.
    """

    def get_action_values(self: Any, obs: Any) -> Any:
        self._policy_outputs = super().get_action_values(obs)  # type: ignore[misc]
        return self._policy_outputs

    def env_step(self: Any, actions: Any) -> Any:
        obs, rewards, dones, info = super().env_step(actions)  # type: ignore[misc]
        if self.value_bootstrap and "time_outs" in info:
            time_outs = self.cast_obs(info["time_outs"]).bool().unsqueeze(1)
            if "final_obs" in info:
                values = self._value_of(info["final_obs"])
                self._policy_outputs["values"] = bootstrap_values(values, time_outs)
            elif time_outs.any():
                raise UnsupportedError(
                    "Rows timed out, but the env gave no final observations. Wrap it with "
                    "gymvec_compat.trainers.to_rl_games instead of its simulator's wrapper."
                )
        return obs, rewards, dones, info

    def _value_of(self: Any, obs: Any) -> Any:
        if not self.has_central_value:
            # The action that comes with each value must not use up the run's random numbers.
            device = torch.device(self.ppo_device)
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                return self.get_values(obs)
        # A recurrent central critic would remember the observation.
        memory = self.central_value_net.rnn_states
        values = self.get_values(obs)
        self.central_value_net.rnn_states = memory
        return values


class _ContinuousPPO(_FinalObsBootstrap, A2CAgent):  # type: ignore[misc]
    pass


class _DiscretePPO(_FinalObsBootstrap, DiscreteA2CAgent):  # type: ignore[misc]
    pass
