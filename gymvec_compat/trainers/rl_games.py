"""rl_games."""

import numbers
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.spaces import Space
from gymvec_compat.arrays.trees import Tree, tree_map
from gymvec_compat.core.layers import whole_stack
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
    DivergenceGuard,
    bootstrap_values,
    last_step_entries,
    task_log,
)
from gymvec_compat.trainers.learner_hooks import SHOWN, check_unchanged, hook_method, no_final_obs

with needs_extra("rl-games"):
    from rl_games.algos_torch.sac_agent import SACAgent
    from rl_games.common import env_configurations, vecenv
    from rl_games.common.a2c_common import A2CBase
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
        self._guard = DivergenceGuard()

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
        self._guard.see(shown := self._observation(obs))
        return shown

    def step(self, actions: Any) -> tuple[dict[str, Tree], torch.Tensor, torch.Tensor, Info]:
        if self._may_get_nan:
            self._check_first_actions(actions)
        obs, reward, terminated, truncated, info = self._source.step(actions)
        dones = terminated | truncated
        log = task_log(info)
        self._guard.see(shown := self._observation(obs))
        if "final_obs" in info:
            final, ids = self._observation(info["final_obs"]), self._source.ended_ids(info)
            final, diverged = self._guard.replace(final, shown, ids)
            info |= last_step_entries(info, diverged)
            info["final_obs"] = info["final_observation"] = final
            terminated = terminated | diverged
        info[SHOWN] = dict(shown)
        info["time_outs"] = dones ^ terminated
        info.pop("episode", None)
        info.pop("_episode", None)
        if log:
            # Isaac Lab's observer reads this, and fails on a key that a later step lacks.
            self._log |= log
            info["episode"] = dict(self._log)
        return shown, reward.float(), dones, info

    def get_env_state(self) -> Any:
        """What the task or a wrapper wants kept in a checkpoint, such as a curriculum's level."""
        owner = self._owner_of("get_env_state")
        return None if owner is None else owner.get_env_state()

    def set_env_state(self, env_state: Any) -> None:
        if env_state is not None and (owner := self._owner_of("set_env_state")) is not None:
            owner.set_env_state(env_state)

    def render(self, mode: str | None = None) -> Any:
        return self._source.envs.render()

    def close(self) -> None:
        self._source.envs.close()

    def _owner_of(self, method: str) -> Any:
        layers = whole_stack(self._source.envs)
        return next((each for each in layers if hasattr(each, method)), None)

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
    """Make the agents of ``runner`` refuse an env that gives no final observations. Returns it.

    On :func:`~gymvec_compat.trainers.to_rl_games`, this changes nothing.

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
    create = runner.algo_factory.create

    def create_strict(*args: Any, **kwargs: Any) -> Any:
        agent = create(*args, **kwargs)
        agent.needs_final_obs = True
        return agent

    runner.algo_factory.create = create_strict
    return runner


def _final_obs(agent: Any, obs: Tree, info: Any) -> Tree:
    """The final observations of a step of ours. ``None`` if there are none to use."""
    if not isinstance(info, dict):
        return None
    if SHOWN not in info:
        is_strict = getattr(agent, "needs_final_obs", False) and agent.value_bootstrap
        if is_strict and "time_outs" in info and info["time_outs"].any():
            raise no_final_obs("to_rl_games")
        return None
    check_unchanged(obs, agent.obs_to_tensors(info[SHOWN]), "to_rl_games")
    return agent.obs_to_tensors(info["final_obs"]) if "final_obs" in info else None


def _ppo_action_values(method: Callable[..., Any], agent: Any, *args: Any, **kwargs: Any) -> Any:
    agent._policy_outputs = method(agent, *args, **kwargs)
    return agent._policy_outputs


def _ppo_env_step(method: Callable[..., Any], agent: Any, *args: Any, **kwargs: Any) -> Any:
    """At a time-out, PPO adds the ``values`` that came with the actions to the reward.

    It has stored them by the time it steps, so the step can put the final values in their place.
    """
    result = method(agent, *args, **kwargs)
    final = _final_obs(agent, result[0], result[-1])
    if final is not None and agent.value_bootstrap and "time_outs" in result[-1]:
        if (outputs := getattr(agent, "_policy_outputs", None)) is None:
            raise UnsupportedError(
                f"{type(agent).__name__} steps without get_action_values, so where it bootstraps "
                "is unknown. Set value_bootstrap: False, and add the value of "
                "infos['final_observation'] at infos['time_outs'] in its play_steps."
            )
        time_outs = result[-1]["time_outs"].to(agent.ppo_device).bool().unsqueeze(1)
        outputs["values"] = bootstrap_values(_value_of(agent, final), time_outs, outputs["values"])
    return result


def _value_of(agent: Any, obs: Any) -> Any:
    if not agent.has_central_value:
        # The action that comes with each value must not use up the run's random numbers.
        device = torch.device(agent.ppo_device)
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            return agent.get_values(obs)
    # A recurrent central critic would remember the observation.
    memory = agent.central_value_net.rnn_states
    values = agent.get_values(obs)
    agent.central_value_net.rnn_states = memory
    return values


def _sac_env_step(method: Callable[..., Any], agent: Any, *args: Any, **kwargs: Any) -> Any:
    """SAC would store the observation before a time-out, so amend its next ``add``."""
    result = method(agent, *args, **kwargs)
    if (final := _final_obs(agent, result[0], result[-1])) is not None:
        buffer = agent.replay_buffer

        def add_once(obs: Any, action: Any, reward: Any, next_obs: Any, done: Any) -> None:
            del buffer.add
            buffer.add(obs, action, reward, final["obs"], done)

        buffer.add = add_once
    return result


hook_method(A2CBase, "get_action_values", _ppo_action_values)
hook_method(A2CBase, "env_step", _ppo_env_step)
hook_method(SACAgent, "env_step", _sac_env_step)
