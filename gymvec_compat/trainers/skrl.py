"""skrl, with torch."""

import warnings
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.spaces import Space
from gymvec_compat.arrays.trees import Tree, tree_leaves
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.trainers.common import Groups, Source, as_floats, needs_extra
from gymvec_compat.trainers.endings import last_step_entries, replace_diverged

with needs_extra("skrl"):
    from skrl import config
    from skrl.agents.torch import Agent
    from skrl.envs.wrappers.torch import Wrapper
    from skrl.multi_agents.torch import MultiAgent
    from skrl.utils.spaces.torch import (
        flatten_tensorized_space,
        tensorize_space,
        unflatten_tensorized_space,
    )

__all__ = ["SkrlEnv", "use_final_obs"]

A = TypeVar("A")

# Where a step's info holds the true next observations and states, flattened as skrl takes them.
NEXT_OBSERVATIONS, NEXT_STATES = "final_next_observations", "final_next_states"


class SkrlEnv(Wrapper):  # type: ignore[misc]
    """What :func:`~gymvec_compat.trainers.to_skrl` returns.

    The group ``policy`` gives the observations, and ``critic`` the states. ``truncated`` is false
    where ``terminated`` is true, because skrl bootstraps wherever it is set.
    """

    num_agents = 1

    def __init__(self, envs: Any, **options: Any) -> None:
        self._source = source = Source(envs, options)
        super().__init__(source.envs)
        self._device = source.device
        space = as_floats(source.envs.single_observation_space, lambda dtype: dtype != np.float32)
        self._groups = Groups(space)
        self._action_space = source.envs.single_action_space
        self._has_flat_actions = len(self._action_space.shape or ()) == 1
        self._states: torch.Tensor | None = None
        self._was_seeded = False
        #: With one row: what its autoreset gave, until the next call.
        self._restarted: tuple[torch.Tensor, Info] | None = None

    def __getattr__(self, name: str) -> Any:
        if name == "_source":
            raise AttributeError(name)
        return getattr(self._source.owner_of(name), name)

    @property
    def observation_space(self) -> Space:
        return self._groups.policy_space

    @property
    def state_space(self) -> Space | None:
        return self._groups.critic_space

    @property
    def action_space(self) -> Space:
        return self._action_space

    def reset(self) -> tuple[torch.Tensor, Info]:
        """The first reset takes skrl's seed, as its own wrappers' do."""
        restarted, self._restarted = self._restarted, None
        if restarted is not None:
            # skrl's trainers reset a lone row when it ends, which this one has done already.
            return restarted
        obs, info = self._source.envs.reset(seed=None if self._was_seeded else config.torch.key)
        self._was_seeded = True
        observations, self._states = self._flat_groups(obs)
        return observations, info

    def step(self, actions: torch.Tensor) -> tuple[Any, Any, Any, Any, Info]:
        if not self._has_flat_actions:
            actions = unflatten_tensorized_space(self._action_space, actions)
        obs, reward, terminated, truncated, info = self._source.step(actions)
        observations, self._states = self._flat_groups(obs)
        self._restarted = None
        if "final_obs" in info:
            info |= last_step_entries(info)
            last = self._flat_groups(info["final_obs"])
            final, diverged = replace_diverged(last, (observations, self._states))
            info[NEXT_OBSERVATIONS], info[NEXT_STATES] = final
            terminated = terminated | diverged
            truncated = info["_final_obs"] ^ terminated
            if self._source.num_envs == 1:
                self._restarted = observations.clone(), {}
        else:
            # Without these the agent's hook would look at the flags, and wait for a GPU.
            info[NEXT_OBSERVATIONS], info[NEXT_STATES] = observations, self._states
        columns = reward.float().unsqueeze(1), terminated.unsqueeze(1), truncated.unsqueeze(1)
        return observations, *columns, info

    def state(self) -> torch.Tensor | None:
        return self._states

    def render(self, *args: Any, **kwargs: Any) -> Any:
        """skrl's trainers call this on every step, unless they are headless."""
        return None if self._source.envs.render_mode is None else self._source.envs.render()

    def close(self) -> None:
        self._source.envs.close()

    def _flat_groups(self, obs: Tree) -> tuple[torch.Tensor, torch.Tensor | None]:
        groups = self._groups
        observations = _flatten(groups.policy_space, groups.policy(obs))
        if groups.critic_space is None:
            return observations, None
        return observations, _flatten(groups.critic_space, groups.critic(obs))


def _flatten(space: Any, obs: Tree) -> torch.Tensor:
    """skrl's layout: one row of numbers for each env, with a dict's parts in sorted order."""
    if isinstance(obs, torch.Tensor):
        flat = obs if obs.ndim == 2 else obs.reshape(len(obs), -1)
        return flat.float() if type(space) is spaces.Box else flat
    keys = sorted(obs) if isinstance(obs, Mapping) else range(len(obs))
    return torch.cat([_flatten(space[key], obs[key]) for key in keys], dim=1)


def flat_inputs(env: Any, obs: Tree, state: Tree) -> tuple[Any, Any]:
    """Observations and states as skrl's own wrapper ``env`` gives those of Isaac Lab.

    Only a multi-agent task has a ``state`` apart from its observations.
    """

    def flat(space: Any, batch: Tree) -> Any:
        return None if batch is None else flatten_tensorized_space(tensorize_space(space, batch))

    if not hasattr(env, "possible_agents"):
        return flat(env.observation_space, obs["policy"]), flat(env.state_space, obs.get("critic"))
    return (
        {agent: flat(env.observation_spaces[agent], each) for agent, each in obs.items()},
        {agent: flat(env.state_spaces[agent], state) for agent in obs},
    )


def use_final_obs(agent: A) -> A:
    """Make ``agent`` store, and bootstrap from, final observations and states. Returns it.

    Its env must come from :func:`~gymvec_compat.trainers.to_skrl`. Only this instance changes, and
    none of its settings: an on-policy agent needs ``time_limit_bootstrap=True``, and gets one
    warning without it.

    Example:
        >>> import gymnasium as gym, gymvec_compat.auto
        >>> from skrl.agents.torch.ppo import PPO
        >>> from skrl.utils.model_instantiators.torch import deterministic_model, gaussian_model
        >>> env = gymvec_compat.trainers.to_skrl(gym.make_vec("GymvecCompat/Cartpole-v0", 4))
        >>> sizes = {"observation_space": env.observation_space, "action_space": env.action_space}
        >>> net = [{"name": "net", "input": "OBSERVATIONS", "layers": [8], "activations": "elu"}]
        >>> models = {
        ...     "policy": gaussian_model(network=net, output="ACTIONS", **sizes),
        ...     "value": deterministic_model(network=net, output="ONE", **sizes),
        ... }
        >>> agent = PPO(models=models, cfg={"time_limit_bootstrap": True}, **sizes)
        >>> use_final_obs(agent) is agent
        True
    """
    if not isinstance(agent, Agent | MultiAgent):
        raise TypeError(
            f"use_final_obs needs one of skrl's torch agents, not {type(agent).__name__}. "
            "With a Runner, pass runner.agent."
        )
    _hook(agent)
    return agent


def _hook(agent: Any) -> None:
    if isinstance(agent.record_transition, _RecordFinalObs):
        return
    name, bootstraps = type(agent).__name__, getattr(agent.cfg, "time_limit_bootstrap", None)
    if isinstance(bootstraps, Mapping):  # one for each agent
        bootstraps = all(bootstraps.values())
    is_recurrent = any(cls.__name__.endswith("_RNN") for cls in type(agent).__mro__)
    if bootstraps is not None and is_recurrent:
        raise UnsupportedError(
            f"skrl's {name} bootstraps from the observation before a time-out, and never reads "
            "the next one. Train it without use_final_obs, or use an agent that is not recurrent."
        )
    if bootstraps is not None and not bootstraps:
        warnings.warn(
            f"This {name} has time_limit_bootstrap=False, so its returns leak across a truncation: "
            "the next episode's rewards are credited to the one that timed out. Set "
            "time_limit_bootstrap=True in the agent's config.",
            stacklevel=3,
        )
    agent.record_transition = _RecordFinalObs(agent.record_transition)


class _RecordFinalObs:
    """Stands in for one agent's ``record_transition``."""

    def __init__(self, record: Any) -> None:
        self._record = record

    def __call__(self, **transition: Any) -> None:
        info = transition["infos"]
        if NEXT_OBSERVATIONS in info:
            rows, all_rows = len(transition["next_observations"]), len(info[NEXT_OBSERVATIONS])
            if rows != all_rows:
                raise UnsupportedError(
                    f"This agent has {rows} of the env's {all_rows} rows, and skrl does not say "
                    "which. Give each agent an env of its own instead of a scope."
                )
            transition["next_observations"] = info[NEXT_OBSERVATIONS]
            transition["next_states"] = info[NEXT_STATES]
        elif any(flags.any() for flags in tree_leaves(transition["truncated"])):
            raise UnsupportedError(
                "Rows timed out, but the env gave no final observations. Wrap it with "
                "gymvec_compat.trainers.to_skrl instead of wrap_env or its simulator's wrapper."
            )
        self._record(**transition)
