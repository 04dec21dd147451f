"""ManiSkill's ``BaseEnv``, which never resets by itself."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import torch

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.spaces import fit_space
from gymvec_compat.arrays.transfer import resolve_device
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.autoreset import ResetPlan, Step
from gymvec_compat.core.describe import describe
from gymvec_compat.core.reset_arguments import Seed
from gymvec_compat.core.simulator import Simulator, Transition
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.layout import CountedTask, Layout
from gymvec_compat.state.hooks import Hook, Hooks

#: What a seeded reset replaces, for all rows.
_RANDOM_STATE = (
    *("_main_seed", "_main_rng", "_batched_main_rng"),
    *("_episode_seed", "_episode_rng", "_batched_episode_rng"),
)
_REQUIRED = (
    *("elapsed_steps", "reconfiguration_freq", "scene._reset_mask"),
    *("_init_raw_obs", "agent.controller", "single_action_space"),
)


class ManiSkillSimulator(Simulator):
    layout = Layout(
        name="ManiSkill",
        package="mani_skill",
        tested=("3.0.1",),
        base_class="BaseEnv",
        engine_modules=tuple(
            f"mani_skill.{name}"
            for name in ("agents", "envs.scene", "envs.utils", "render", "sensors", "utils")
        ),
        own_attributes=(*_RANDOM_STATE, "_init_raw_obs", "_init_raw_state", "_last_obs"),
        observing_attributes=("_episode_rng", "_batched_episode_rng"),
        takes_options=True,
    )
    seeds_each_row = steps_ended_rows = True

    def __init__(self, env: Any) -> None:
        self._limit: int | None = None
        self._ignores_terminations = False
        #: ManiSkill's flattening wrappers, innermost first.
        self._flatteners: list[Any] = []
        env = self._unwrap(env)
        self.layout.require(env, (*_RANDOM_STATE, *_REQUIRED))
        self.layout.require_own_step(env)
        super().__init__(env)
        self.num_envs, self.device = int(env.num_envs), resolve_device(env.device)
        self.row_isolation = self.layout.isolation(env, [(env, "get_info"), (env, "get_obs")])
        self.single_observation_space = fit_space(env.single_observation_space, env._init_raw_obs)
        acting = [each for each in (env, *self._flatteners) if "single_action_space" in vars(each)]
        self.single_action_space = acting[-1].single_action_space
        self._reward_dtype = torch.float32

    def find_task(self) -> Any:
        return CountedTask(self.native, self._limit, "control_timestep")

    def check_reset(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
        self.layout.check_reset(seed, options)
        if rows is not None and rows.is_partial and options.get("reconfigure"):
            raise ValueError(
                "'reconfigure' rebuilds the scene of every row, so it cannot go with a reset_mask "
                "that leaves some out. Pass it without a mask."
            )

    def why_no_masked_reset(self, rows: Rows | None = None) -> str | None:
        if not self.native.reconfiguration_freq:
            return super().why_no_masked_reset(rows)
        return (
            "With a reconfiguration_freq, ManiSkill rebuilds the scene of every row on a reset. "
            "reconfiguration_freq=0 is exact."
        )

    def step_and_reset(self, actions: Tree, plan: ResetPlan) -> Step:
        if plan.restart is not None and not plan.restart.is_partial:
            # No row would use this step. That is so after every episode of a lone env.
            obs, info = self.masked_reset(plan.restart, None, {})
            no_row = ~plan.restart.mask
            return Step(obs, no_row.to(self._reward_dtype), no_row, no_row.clone(), info, None)
        return super().step_and_reset(actions, plan)

    def step(self, actions: Tree) -> Transition:
        for layer in reversed(self._flatteners):
            actions = layer.action(actions) if isinstance(layer, gym.ActionWrapper) else actions
        obs, reward, terminated, truncated, info = self.native.step(actions)
        if self._limit is not None:
            # The counters are int32, to which torch would wrap a large limit round.
            truncated = truncated | (self.native.elapsed_steps.double() >= float(self._limit))
        if self._ignores_terminations:
            terminated = torch.zeros_like(terminated)
        self._reward_dtype = reward.dtype
        return self._flattened(obs), reward, terminated, truncated, info

    def reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        obs, info = self.native.reset(seed=seed, options=dict(options))
        return self._flattened(obs), info

    def reset_rows(
        self, ids: torch.Tensor, options: dict[str, Any], seed: Seed = None
    ) -> tuple[Tree, Info]:
        env, rows = self.native, Rows.of(ids, self.num_envs)
        hooks: list[Hook] = []
        if seed is not None:
            hooks += [(env, name, getattr(env, name)) for name in _RANDOM_STATE]
        if rows.is_partial:
            found = env.agent.controller
            hooks += [
                (each, "reset", functools.partial(self._reset_controller, each.reset, rows))
                for each in (found.values() if isinstance(found, dict) else [found])
            ]
        with Hooks(hooks):
            return self.reset(seed, options | {"env_idx": ids.clone()})

    def _reset_controller(self, reset: Callable[[], None], rows: Rows) -> None:
        """ManiSkill resets it with all rows selected, which drops the others' targets."""
        with Hooks([(self.native.scene, "_reset_mask", rows.mask.clone())]):
            reset()

    def _flattened(self, obs: Tree) -> Tree:
        for layer in self._flatteners:
            obs = layer.observation(obs) if isinstance(layer, gym.ObservationWrapper) else obs
        return obs

    def _unwrap(self, env: Any) -> Any:
        """The bare env. What ManiSkill's own wrappers around it do, the adapter takes over."""
        limits: list[int | None] = []
        if _is_from(env, "vector.wrappers.gymnasium"):
            self.layout.require(env, ("_env", "ignore_terminations", "record_metrics"))
            if env.record_metrics:
                raise UnsupportedError(
                    "ManiSkillVectorEnv's record_metrics would be bypassed. Leave it out: pass "
                    "wrappers=[RecordEpisodeStatistics], and read info['final_info']['success']."
                )
            self._ignores_terminations, env = env.ignore_terminations, env._env
        while _is_from(env, "utils.registration") or _is_from(env, "utils.wrappers.flatten"):
            if _is_from(env, "utils.registration"):
                self.layout.require(env, ["_max_episode_steps"])
                limits.append(env._max_episode_steps)
            else:
                self._flatteners.insert(0, env)
            env = env.env
        env, limit = describe(env).bare()
        self._limit = min(filter(None, [*limits, limit]), default=None)
        return env


def _is_from(env: Any, module: str) -> bool:
    return type(env).__module__ == f"mani_skill.{module}"
