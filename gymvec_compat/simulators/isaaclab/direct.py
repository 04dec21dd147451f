"""``DirectRLEnv``, and ``DirectMARLEnv`` as it is or after ``multi_agent_to_single_agent``."""

import functools
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from gymnasium import spaces

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.spaces import Space
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.autoreset import ResetPlan
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.isaaclab.workflow import Workflow, column_for_discrete, is_isaac_code
from gymvec_compat.state.hooks import Hook, Hooks
from gymvec_compat.state.observer import Observer


class DirectWorkflow(Workflow):
    def __init__(self, env: Any, outer: Any = None) -> None:
        super().__init__(env, outer)
        # Isaac Lab 2 has no such method: its ``step`` adds the noise inline.
        self._has_whole_pass = hasattr(env, "_compute_observations")
        self._pass_name = "_compute_observations" if self._has_whole_pass else "_get_observations"
        #: What the env last passed to that method.
        self._pass_arguments: tuple[tuple[Any, ...], dict[str, Any]] = ((), {})
        self._is_noisy = bool(env.cfg.observation_noise_model)

    def declared_spaces(self) -> tuple[Space | None, Space]:
        # Noise can carry an observation past its declared bounds.
        observations = None if self._is_noisy else self.outer.single_observation_space
        return observations, self.outer.single_action_space

    def reward_method(self) -> tuple[Any, str]:
        return self.env, "_get_rewards"

    def find_pass(self) -> None:
        self._pass_method = getattr(self.env, self._pass_name)

    def pass_hook(self, run_pass: Callable[[Callable[[], Tree]], Tree]) -> Hook:
        def observe(*args: Any, **kwargs: Any) -> Tree:
            self._pass_arguments = args, kwargs
            if self._has_whole_pass or not (self._is_noisy and self.has_reached_pass()):
                return run_pass(self._native_pass)
            # The noise has to be part of the pass, so the rest of this step must not add it again.
            obs = run_pass(self._whole_pass)
            Hooks([(self.env.cfg, "observation_noise_model", None)]).__enter__()
            return obs

        return self.env, self._pass_name, observe

    def observe(self) -> Tree:
        self.env.obs_buf = self._whole_pass()
        return self.env.obs_buf

    def _native_pass(self) -> Tree:
        args, kwargs = self._pass_arguments
        return self._pass_method(*args, **kwargs)

    def _whole_pass(self) -> Tree:
        obs = self._native_pass()
        if self._is_noisy and not self._has_whole_pass:
            self._add_noise(obs)
        return obs

    def _add_noise(self, obs: Tree) -> None:
        obs["policy"] = self.env._observation_noise_model(obs["policy"])

    def check_reset_route(self, observer: Observer) -> None:
        """Tries a task's own way to reset the rows of ``reset_buf``, on the env as it was built."""
        env, calls = self.env, list[Any]()
        route = getattr(env, "_reset_envs_from_buffer", None)
        if route is None or is_isaac_code(route):
            return

        def reset_all() -> None:
            for name in ("reset_buf", *self.flag_names):
                setattr(env, name, torch.ones(env.num_envs, dtype=torch.bool, device=env.device))
            with Hooks([(env, "_reset_idx", lambda *args, **kwargs: calls.append(args))]):
                env._reset_envs_from_buffer()

        has_run = False
        with suppress(Exception):  # then a row's first ending will tell
            observer.look(reset_all, observer.scope)
            has_run = True
        if has_run and not calls:
            raise UnsupportedError(
                f"{type(env).__name__}._reset_envs_from_buffer() resets rows by mask, without "
                "_reset_idx(), so no mode can reach their final observation. Have it call "
                "self._reset_idx(env_ids)."
            )


class MultiAgentWorkflow(DirectWorkflow):
    """Observations and actions are keyed by agent. A row ends when all its agents do."""

    outcome_names = ("reward_dict", "terminated_dict", "time_out_dict")
    flag_names = ()
    id_dtype = torch.int64

    def __init__(self, env: Any, outer: Any = None) -> None:
        super().__init__(env, outer)
        self._action_space = spaces.Dict(list(env.action_spaces.items()))

    def declared_spaces(self) -> tuple[Space | None, Space]:
        observations = spaces.Dict(list(self.env.observation_spaces.items()))
        return None if self._is_noisy else observations, self._action_space

    def observe(self) -> Tree:
        self.env.obs_dict = self._whole_pass()
        return self.env.obs_dict

    def _add_noise(self, obs: Tree) -> None:
        models = self.env._observation_noise_model
        obs.update({agent: models[agent](each) for agent, each in obs.items() if agent in models})

    def give_own_final_obs(self, obs: Tree) -> None:
        for agent, each in obs.items():
            self.env.extras.setdefault(agent, {})["final_obs"] = each

    def native_actions(self, actions: Tree) -> Tree:
        return column_for_discrete(self._action_space, actions)

    def flags(self) -> tuple[torch.Tensor, torch.Tensor]:
        return _for_all(self.env.terminated_dict), _for_all(self.env.time_out_dict)

    def raise_flags(self, terminated: torch.Tensor, truncated: torch.Tensor) -> None:
        env = self.env
        env.terminated_dict = {k: flag | terminated for k, flag in env.terminated_dict.items()}
        env.time_out_dict = {k: flag | truncated for k, flag in env.time_out_dict.items()}

    def outcome(
        self, reward: Any, terminated: Any, truncated: Any
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        total = functools.reduce(operator.add, reward.values())
        return total, _for_all(terminated), _for_all(truncated)

    def add_info(self, info: Info, plan: ResetPlan) -> None:
        env, filler = self.env, ResetPlan(restart=plan.restart)
        for agent, reward in env.reward_dict.items():
            flags = filler.flags(env.terminated_dict[agent], env.time_out_dict[agent])
            info.setdefault(agent, {}).update(
                reward=filler.reward(reward), terminated=flags[0], truncated=flags[1]
            )


class JoinedAgentsWorkflow(MultiAgentWorkflow):
    """The agents' observations are concatenated by an outer env; the inner one resets."""

    def __init__(self, outer: Any) -> None:
        super().__init__(outer.env, outer)
        self.returns_pass_output = False

    def declared_spaces(self) -> tuple[Space | None, Space]:
        return DirectWorkflow.declared_spaces(self)

    def observe(self) -> Tree:
        env, each = self.env, super().observe()
        if self.outer._state_as_observation:
            return {"policy": env.state()}
        flat = [each[agent].reshape(env.num_envs, -1) for agent in env.possible_agents]
        return {"policy": torch.cat(flat, dim=-1)}

    def native_actions(self, actions: Tree) -> Tree:
        return actions

    def outcome(
        self, reward: Any, terminated: Any, truncated: Any
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        return reward, terminated, truncated


def _for_all(flags: dict[str, torch.Tensor]) -> torch.Tensor:
    return functools.reduce(torch.logical_and, flags.values())
