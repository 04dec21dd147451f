"""``DirectMARLEnv``, as it is and after ``multi_agent_to_single_agent``."""

import functools
import operator
from typing import Any

import torch
from gymnasium import spaces

from gymvec_compat.core.info import Info
from gymvec_compat.core.simulator import ResetPlan
from gymvec_compat.core.spaces import Space
from gymvec_compat.core.trees import Tree
from gymvec_compat.simulators.isaaclab.direct import DirectWorkflow
from gymvec_compat.simulators.isaaclab.workflow import column_for_discrete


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
