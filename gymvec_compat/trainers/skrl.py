"""skrl, with torch."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.spaces import Space
from gymvec_compat.arrays.trees import Tree, tree_leaves, tree_map
from gymvec_compat.core.describe import Envs
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.hooks import Hooks
from gymvec_compat.trainers.common import Groups, Source, as_floats, needs_extra
from gymvec_compat.trainers.endings import DivergenceGuard, bootstrap_values, last_step_entries
from gymvec_compat.trainers.learner_hooks import SHOWN, check_unchanged, hook_method, no_final_obs

with needs_extra("skrl"):
    from skrl import config, logger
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


class Shown(NamedTuple):
    """A step's ``info[SHOWN]``.

    A worker of ``ParallelTrainer`` imports this module to unpickle one, and so gets the hook too.
    """

    observations: Tree
    states: Tree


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
        self._guard = DivergenceGuard()
        #: With one row: what its autoreset gave, until the next call.
        self._restarted: tuple[torch.Tensor, Info] | None = None

    def __getattr__(self, name: str) -> Any:
        if name == "_source":
            raise AttributeError(name)
        return getattr(self._source.owner_of(name), name)

    @property
    def vector_env(self) -> Envs:
        """The Gymnasium env that the adapter steps, with its wrappers."""
        return self._source.envs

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
        observations, self._states = shown = self._flat_groups(obs)
        self._guard.see(shown)
        return observations, info

    def step(self, actions: torch.Tensor) -> tuple[Any, Any, Any, Any, Info]:
        if not self._has_flat_actions:
            actions = unflatten_tensorized_space(self._action_space, actions)
        obs, reward, terminated, truncated, info = self._source.step(actions)
        observations, self._states = shown = final = self._flat_groups(obs)
        self._guard.see(shown)
        self._restarted = None
        if "final_obs" in info:
            final, ids = self._flat_groups(info["final_obs"]), self._source.ended_ids(info)
            final, diverged = self._guard.replace(final, shown, ids)
            info |= last_step_entries(info, diverged)
            terminated = terminated | diverged
            truncated = info["_final_obs"] ^ terminated
            if self._source.num_envs == 1:
                self._restarted = observations.clone(), {}
        info[SHOWN], (info[NEXT_OBSERVATIONS], info[NEXT_STATES]) = Shown(*shown), final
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
    """Make ``agent`` refuse an env that gives no final observations. Returns it.

    On :func:`~gymvec_compat.trainers.to_skrl`, this changes nothing.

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
        >>> agent = PPO(models=models, **sizes)
        >>> use_final_obs(agent) is agent
        True
    """
    if not isinstance(agent, Agent | MultiAgent):
        raise TypeError(
            f"use_final_obs needs one of skrl's torch agents, not {type(agent).__name__}. "
            "With a Runner, pass runner.agent."
        )
    agent.needs_final_obs = True
    return agent


def _record_transition(method: Callable[..., Any], agent: Any, *args: Any, **step: Any) -> Any:
    """Give the agent the final observations and states as the next ones."""
    info = step.get("infos")
    if not (isinstance(info, dict) and agent.training):
        return method(agent, *args, **step)
    if (shown := info.get(SHOWN)) is None:
        is_strict = SHOWN not in info and getattr(agent, "needs_final_obs", False)
        if is_strict and any(flags.any() for flags in tree_leaves(step["truncated"])):
            raise no_final_obs("to_skrl")
        return method(agent, *args, **step)

    final = info[NEXT_OBSERVATIONS], info[NEXT_STATES]
    shown, final = _in_scope((shown, final), shown.observations, step["next_observations"])
    check_unchanged((step["next_observations"], step["next_states"]), shown, "to_skrl")
    step["next_observations"], step["next_states"] = final
    step["infos"] = info | {SHOWN: None}  # The methods of parent classes have nothing left to do.
    if hasattr(agent.cfg, "time_limit_bootstrap"):
        _turn_on_bootstrap(agent)
        if hasattr(agent, "_rnn_initial_states") and step["truncated"].any():
            return _record_recurrent(method, agent, step)
    return method(agent, *args, **step)


def _in_scope(inputs: Tree, whole: Tree, received: Tree) -> Tree:
    """With ``scopes``, an agent gets a slice of the rows. Its place in memory says which."""
    if not isinstance(received, torch.Tensor) or len(received) == len(whole):
        return inputs
    if received.untyped_storage().data_ptr() != whole.untyped_storage().data_ptr():
        raise UnsupportedError(
            f"This agent has a copy of {len(received)} of the env's {len(whole)} rows, so which "
            "is unknown. Pass it a slice, as skrl's trainers do, or give it an env of its own."
        )
    start = (received.storage_offset() - whole.storage_offset()) // whole.stride(0)
    rows = slice(start, start + len(received))
    return tree_map(lambda leaf: None if leaf is None else leaf[rows], inputs)


def _turn_on_bootstrap(agent: Any) -> None:
    """Without it, the next episode's rewards are credited to the one that timed out."""
    setting = agent.cfg.time_limit_bootstrap  # IPPO and MAPPO have one for each agent.
    if not all(tree_leaves(setting)):
        agent.cfg = copy.copy(agent.cfg)  # Other agents may share it.
        agent.cfg.time_limit_bootstrap = tree_map(lambda _: True, setting)
        logger.info(f"gymvec-compat: time_limit_bootstrap is turned on in {type(agent).__name__}")


def _record_recurrent(method: Callable[..., Any], agent: Any, step: dict[str, Any]) -> Any:
    """``PPO_RNN`` and its like use the value before a time-out, and end returns at terminations.

    So the bootstrap is added to the shaped reward here, and the step is stored as terminated.
    """

    def value_of(observations: Any, states: Any, memory: Any) -> tuple[Any, Any]:
        inputs = {
            "observations": agent._observation_preprocessor(observations),
            "states": agent._state_preprocessor(states),
        }
        inputs |= {"rnn": memory} if agent._rnn else {}
        inputs |= {"alpha": agent.cfg.alpha} if hasattr(agent.cfg, "alpha") else {}  # RPO's
        values, outputs = agent.value.act(inputs, role="value")
        return agent._value_preprocessor(values, inverse=True), outputs.get("rnn", [])

    with torch.no_grad():
        memory = agent._rnn_initial_states["value"]
        running, memory = value_of(step["observations"], step["states"], memory)
        if agent.policy is agent.value:
            memory = agent._rnn_final_states["policy"]
        values, _ = value_of(step["next_observations"], step["next_states"], memory)
    bonus = agent.cfg.discount_factor * bootstrap_values(values, step["truncated"], running)
    shaper = agent.cfg.rewards_shaper or (lambda rewards, *_: rewards)
    settings = {"time_limit_bootstrap": False, "rewards_shaper": lambda *a: shaper(*a) + bonus}
    with Hooks((agent.cfg, name, value) for name, value in settings.items()):
        return method(agent, **step | {"terminated": step["terminated"] | step["truncated"]})


hook_method(Agent, "record_transition", _record_transition)
hook_method(MultiAgent, "record_transition", _record_transition)
