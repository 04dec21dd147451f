"""``DirectRLEnv``, and ``DirectMARLEnv`` as it is or after ``multi_agent_to_single_agent``."""

import functools
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.spaces import Space
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.autoreset import ResetPlan
from gymvec_compat.core.profile import Profile, combined
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.isaaclab.stock_terms import is_env_method
from gymvec_compat.simulators.isaaclab.task import IsaacLabTask, column_for_discrete
from gymvec_compat.simulators.reset_point.calls import PassCall
from gymvec_compat.state.hooks import Hooks


class DirectTask(IsaacLabTask):
    rewards_path = (None, "_get_rewards")
    #: Where ``step`` keeps its observation.
    observation_name = "obs_buf"

    def __init__(self, env: Any, user_profile: Profile, outer: Any = None) -> None:
        has_whole_pass = hasattr(env, "_compute_observations")
        self.pass_path = "_compute_observations" if has_whole_pass else "_get_observations"
        self._is_noisy = bool(env.cfg.observation_noise_model)
        #: Isaac Lab 2's ``step`` adds the noise inline, and we make that part of the pass.
        self._adds_noise = self._is_noisy and not has_whole_pass and user_profile.observe is None
        super().__init__(env, user_profile, outer)
        with self.inference_context():
            self._check_reset_route()

    def declared_spaces(self) -> tuple[Space | None, Space]:
        # Noise can carry an observation past its declared bounds.
        observations = None if self._is_noisy else self.native.single_observation_space
        return observations, self.native.single_action_space

    def as_pass(self, *args: Any, **kwargs: Any) -> PassCall:
        is_noisy = self._adds_noise and self.flags is not None
        return PassCall(self._noisy_pass if is_noisy else self.run_pass, *args, **kwargs)

    def after_pass(self, obs: Tree) -> None:
        super().after_pass(obs)
        if self._adds_noise and self.flags is not None:  # It lasts until the step ends.
            Hooks([(self.env.cfg, "observation_noise_model", None)]).__enter__()

    def first_pass_calls(self, in_reset: PassCall | None) -> list[PassCall]:
        (call,) = super().first_pass_calls(in_reset)
        return [
            PassCall(self._noisy_pass, *call.args, **call.keywords) if self._adds_noise else call
        ]

    def observe(self, call: PassCall) -> Tree:
        setattr(self.env, self.observation_name, obs := call())
        return self.read_observation(obs)

    def _noisy_pass(self, *args: Any, **kwargs: Any) -> Tree:
        obs = self.run_pass(*args, **kwargs)
        self._add_noise(obs)
        return obs

    def _add_noise(self, obs: Tree) -> None:
        obs["policy"] = self.env._observation_noise_model(obs["policy"])

    def _check_reset_route(self) -> None:
        """Tries a task's own way to reset the rows of ``reset_buf``, on the env as it was built."""
        env, calls = self.env, list[Any]()
        route = getattr(env, "_reset_envs_from_buffer", None)
        if route is None or is_env_method(route) or self.profile.reset_rows != "_reset_idx":
            return

        def reset_all() -> None:
            for name in ("reset_buf", *self.flag_names):
                setattr(env, name, torch.ones(env.num_envs, dtype=torch.bool, device=env.device))
            noting = (env, "_reset_idx", lambda *args, **kwargs: calls.append(args))
            with Hooks([noting, (env.cfg, "autoreset_mode", AutoresetMode.SAME_STEP)]):
                env._reset_envs_from_buffer()

        has_run = False
        with suppress(Exception):  # then a row's first ending will tell
            self.observer.run_and_undo(reset_all)
            has_run = True
        if has_run and not calls:
            raise UnsupportedError(
                f"{type(env).__name__}._reset_envs_from_buffer() resets rows by mask, without "
                "_reset_idx(), so no mode can reach their final observation. Have it call "
                "self._reset_idx(env_ids), or name its own method for that with "
                "gymvec_compat.Profile(reset_rows='...')."
            )


class MultiAgentTask(DirectTask):
    """Observations and actions are keyed by agent. A row ends when all its agents do."""

    observation_name = "obs_dict"
    outcome_names = ("reward_dict", "terminated_dict", "time_out_dict")
    flag_names = ()
    id_dtype = torch.int64

    def __init__(self, env: Any, user_profile: Profile, outer: Any = None) -> None:
        self._action_space = spaces.Dict(list(env.action_spaces.items()))
        super().__init__(env, user_profile, outer)

    def declared_spaces(self) -> tuple[Space | None, Space]:
        observations = spaces.Dict(list(self.env.observation_spaces.items()))
        return None if self._is_noisy else observations, self._action_space

    def native_actions(self, actions: Tree) -> Tree:
        return column_for_discrete(self._action_space, actions)

    def native_step(self, actions: Tree) -> Any:
        obs, rewards, terminated, truncated, extras = self.native.step(actions)
        total = functools.reduce(operator.add, rewards.values())
        return obs, total, _for_all(terminated), _for_all(truncated), extras

    def native_flags(self) -> tuple[torch.Tensor, torch.Tensor]:
        return _for_all(self.env.terminated_dict), _for_all(self.env.time_out_dict)

    def raise_flags(self, terminated: torch.Tensor, truncated: torch.Tensor) -> None:
        env = self.env
        env.terminated_dict = {k: flag | terminated for k, flag in env.terminated_dict.items()}
        env.time_out_dict = {k: flag | truncated for k, flag in env.time_out_dict.items()}

    def give_native_final_obs(self, obs: Tree) -> None:
        for agent, each in obs.items():
            self.env.extras.setdefault(agent, {})["final_obs"] = each

    def end_step(
        self, plan: ResetPlan, observe: Callable[[], Tree], info: Info, final_info: Info | None
    ) -> None:
        env, filler = self.env, ResetPlan(restart=plan.restart)
        for each in [info] if final_info is None else [info, final_info]:
            for agent, reward in env.reward_dict.items():
                flags = filler.flags(env.terminated_dict[agent], env.time_out_dict[agent])
                each.setdefault(agent, {}).update(
                    reward=filler.reward(reward), terminated=flags[0], truncated=flags[1]
                )
        super().end_step(plan, observe, info, final_info)

    def _add_noise(self, obs: Tree) -> None:
        models = self.env._observation_noise_model
        obs.update({agent: models[agent](each) for agent, each in obs.items() if agent in models})


class JoinedAgentsTask(MultiAgentTask):
    """The agents' observations are concatenated by an outer env; the inner one resets."""

    def __init__(self, outer: Any, user_profile: Profile) -> None:
        # The outer env concatenates after the pass, so only values can verify the inner step.
        if not is_env_method(outer.env.step):
            user_profile = combined(Profile(postprocess=lambda obs: obs), user_profile)
        super().__init__(outer.env, user_profile, outer)

    def declared_spaces(self) -> tuple[Space | None, Space]:
        return DirectTask.declared_spaces(self)

    def native_actions(self, actions: Tree) -> Tree:
        return actions

    def native_step(self, actions: Tree) -> Any:
        return self.native.step(actions)

    def read_observation(self, result: Any) -> Tree:
        env = self.env
        if self.native._state_as_observation:
            return {"policy": env.state()}
        flat = [result[agent].reshape(env.num_envs, -1) for agent in env.possible_agents]
        return {"policy": torch.cat(flat, dim=-1)}


def _for_all(flags: dict[str, torch.Tensor]) -> torch.Tensor:
    return functools.reduce(torch.logical_and, flags.values())
