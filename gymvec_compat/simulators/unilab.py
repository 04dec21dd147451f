"""UniLab's ``TorchEnv``, manager-based or not."""

import functools
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.info import Info, select_rows
from gymvec_compat.arrays.rows import Rows, copy_rows, take_rows
from gymvec_compat.arrays.transfer import resolve_device, to_numpy
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.autoreset import ResetPlan, Step
from gymvec_compat.core.describe import describe
from gymvec_compat.core.reset_arguments import Seed, first_seed
from gymvec_compat.core.simulator import Transition
from gymvec_compat.simulators.layout import (
    EPISODE_ATTRIBUTES,
    MANAGER_ATTRIBUTES,
    Layout,
    end_episodes,
    observation_terms,
)
from gymvec_compat.simulators.observes_first import ObservesFirstSimulator
from gymvec_compat.state.extras import LateEntries, without_logs
from gymvec_compat.state.hooks import Hook, call_after
from gymvec_compat.state.rng import seed_own_generators

# A hundred wall-clock readings that differ on every run, and a handle on the backend's work.
_NOT_INFO = ("timing", "update_state_timing", "completion")
_REQUIRED = ("_autoreset", "_dtype", "_truncated_scratch", "state", "init_state", "obs_groups_spec")


class UniLabSimulator(ObservesFirstSimulator):
    layout = Layout(
        name="UniLab",
        package="unilab",
        tested=("1.5.2",),
        base_class="TorchEnv",
        engine_modules=("unisim", "unilab.base.entity", "unilab.base.reset_state"),
        own_attributes=(
            *("_state", "extras", "obs_buf", "rng", "_rng_owner", "_backend", "_nan_guard"),
            *("_final_observation_scratch", "_reset_mask_buffer", "_manual_reset_pending"),
            *("event_term_mask_buffer", "_reset_state", "scene"),
        ),
        episode_attributes=EPISODE_ATTRIBUTES,
        observing_attributes=("observation_manager", "rng", "_rng_owner"),
        seed_limit=2**63,
    )
    steps_ended_rows = True
    remedy = "Make it in an observation term, or in both update_state() and reset()."

    def __init__(self, env: Any) -> None:
        env, self.wrapper_time_limit = describe(env).bare()
        self.layout.require(env, (*_REQUIRED, "_reset_done_envs", "_compute_truncated"))
        self._has_managers = hasattr(env, "observation_manager")
        if self._has_managers:
            self.layout.require(
                env, (*MANAGER_ATTRIBUTES, "_manual_reset_pending", "rng.generator")
            )
            passes, terms = [(env.observation_manager, "compute")], observation_terms(env)
        else:
            self.layout.require(env, ["_scatter_reset_info_mask"])
            passes, terms = [], iter(())
        super().__init__(env)
        self.num_envs, self.device = int(env.num_envs), resolve_device(env.device)
        self.row_isolation = self.layout.isolation(env, passes, terms)

        dtype = to_numpy(torch.zeros(1, dtype=env._dtype)).dtype
        self.single_observation_space = spaces.Dict(
            [
                (name, spaces.Box(-np.inf, np.inf, (width,), dtype))
                for name, width in env.obs_groups_spec.items()
            ]
        )
        # Its step takes float32 only, whatever the task declares.
        limits = (env.action_space.low, env.action_space.high)
        low, high = (limit.astype(np.float32) for limit in limits)
        self.single_action_space = spaces.Box(low, high)

    def find_task(self) -> Any:
        return _Task(self.native)

    def _hooks_for_moved_resets(self, plan: ResetPlan) -> list[Hook]:
        if plan.restart is None or not self._has_managers:
            return []
        with self.row_isolation.inference_context():
            hooks = end_episodes(self.native, plan.restart.ids)
            self.native._manual_reset_pending.masked_fill_(plan.restart.mask, False)
        return hooks

    def step(self, actions: Tree) -> Transition:
        state = self._native_step(actions, [(self.native, "_autoreset", False)])
        if state.final_observation is not None:
            raise self.layout.refusal(self.native, "has no step() that heeds _autoreset")
        return state.obs, state.reward, state.terminated, state.truncated, self._info()

    def _native_step(self, actions: Tree, hooks: list[Hook]) -> Any:
        env = self.native
        follow = call_after(env, "_compute_truncated", lambda: self._follow(lambda: env.state.obs))
        return self._call_step(actions, [*hooks, follow], lambda state: state.obs)

    def _step_with_own_autoreset(self, actions: Tree, plan: ResetPlan) -> Step:
        """UniLab keeps the final observation itself, but not the info that goes with it."""
        env, reset_ended, last_info = self.native, self.native._reset_done_envs, dict[str, Any]()
        late = LateEntries()

        def keep_and_reset() -> None:
            last_info.update(self.info_from_extras(without_logs(self._info())))
            self.row_isolation.observer.forget()
            reset_ended()
            late.watch(self._info())
            self._follow(lambda: env.state.obs)

        hooks: list[Hook] = [(env, "_autoreset", True), (env, "_reset_done_envs", keep_and_reset)]
        with self.row_isolation.step():
            state = self._native_step(actions, hooks)
        terminated, truncated = plan.flags(state.terminated, state.truncated)
        ended, info = Rows.where(terminated | truncated), self.info_from_extras(self._info())
        step = Step(state.obs, plan.reward(state.reward), terminated, truncated, info, ended)
        if ended is not None:
            if state.final_observation is None:
                raise self.layout.refusal(env, "has no step() that keeps a final_observation")
            step.final_obs = self._postprocess(take_rows(state.final_observation, ended.ids))
            # The reward's components, for one, are published after the reset.
            last_info = late.added_to(last_info, self._info(), self._info(), self._resolved_device)
            step.final_info = select_rows(last_info, ended.mask)
        return step

    def reset(self, seed: int | None, options: dict[str, Any]) -> tuple[Tree, Info]:
        env = self.native
        # The first reset ignores a seed, so a seeded one has to be the second.
        if env.state is None:
            first = env.init_state()
            if seed is None:
                return first.obs, self._info()
        if seed is not None and hasattr(env, "seed"):
            env.seed(seed)
        elif seed is not None:
            seed_own_generators(seed, self.row_isolation.generators())
        return self.reset_rows(torch.arange(self.num_envs, device=self.device), options)

    def masked_reset(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        reset = functools.partial(self.reset_rows, rows.ids, options)
        obs, info = self.row_isolation.masked_reset(rows, first_seed(seed), reset, self._stream)
        return self._postprocess(obs), self.info_from_extras(info)

    def reset_rows(self, ids: torch.Tensor, options: dict[str, Any]) -> tuple[Tree, Info]:
        env, rows = self.native, Rows.of(ids, self.num_envs)
        obs, info = env.reset(ids.clone())
        if not self._has_managers:
            # What TorchEnv's own autoreset does around the task's reset.
            env.state.info["steps"].masked_fill_(rows.mask, 0)
            obs = copy_rows(env.state.obs, rows.ids, obs)
            env._scatter_reset_info_mask(info, rows.mask)
        return obs, {"steps": env.state.info["steps"], "log": info.get("log", {})}

    def _stream(self) -> list[Any]:
        """Not among :meth:`generators`, since a full reset leaves its seeding to UniLab."""
        return [self.native.rng.generator] if self._has_managers else []

    def _info(self) -> Info:
        return {key: each for key, each in self.native.state.info.items() if key not in _NOT_INFO}


class _Task:
    """The env, with the step counters that count. Its ``episode_length_buf`` is only a mirror."""

    def __init__(self, env: Any) -> None:
        self._env, self.cfg, self.step_dt = env, env.cfg, env.cfg.ctrl_dt
        if limit := getattr(env, "max_episode_length", env.cfg.max_episode_steps):
            self.max_episode_length = limit

    @property
    def episode_length_buf(self) -> torch.Tensor:
        state = self._env.state
        steps: torch.Tensor = self._env.episode_length_buf if state is None else state.info["steps"]
        return steps
