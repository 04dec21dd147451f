"""EmbodiChain's ``BaseEnv``."""

import os
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import numpy as np
import torch

from gymvec_compat.arrays.info import Info, merge_rows, select_rows
from gymvec_compat.arrays.rows import Rows, take_rows
from gymvec_compat.arrays.spaces import fit_space
from gymvec_compat.arrays.transfer import resolve_device
from gymvec_compat.arrays.trees import Tree, copy_tree
from gymvec_compat.core.autoreset import ResetPlan, Step
from gymvec_compat.core.describe import describe
from gymvec_compat.core.reset_arguments import Seed, first_seed
from gymvec_compat.core.simulator import Transition
from gymvec_compat.simulators.layout import CountedTask, Layout
from gymvec_compat.simulators.observes_first import ObservesFirstSimulator
from gymvec_compat.state.extras import LateEntries
from gymvec_compat.state.hooks import Hook, Hooks

_REQUIRED = (
    *("elapsed_steps", "max_episode_steps", "_init_raw_obs", "single_action_space"),
    "_hook_after_sim_step",
)


class EmbodiChainSimulator(ObservesFirstSimulator):
    layout = Layout(
        name="EmbodiChain",
        package="embodichain",
        tested=("0.3.2",),
        base_class="BaseEnv",
        engine_modules=("dexsim", "embodichain.lab.sim", "embodichain.lab.visualization"),
        own_attributes=(
            *("_component_generators", "_init_raw_obs", "_profiler", "episode_context"),
            *("rollout_buffer", "_traj_buffer", "_raw_action_history"),
        ),
        episode_attributes=("reward_manager",),
        observing_attributes=("observation_manager", "_component_generators"),
        takes_options=True,
    )
    remedy = "Make it in get_obs()."

    def __init__(self, env: Any) -> None:
        # Its own limit wrapper repeats the limit that the env applies itself.
        while type(env).__module__ == "embodichain.lab.gym.utils.registration":
            env = env.env
        env, self.wrapper_time_limit = describe(env).bare()
        self.layout.require(env, _REQUIRED)
        if getattr(env, "event_manager", None) is not None:
            seeding = ("event_manager._seed", "event_manager._functor_invocation_counts")
            self.layout.require(env, seeding)
        if getattr(env, "observation_manager", None) is not None:
            self.layout.require(env, ["observation_manager._mode_functor_cfgs"])
        passes = [(env, "get_obs"), (env, "get_info")]
        super().__init__(env)
        self.num_envs, self.device = int(env.num_envs), resolve_device(env.device)
        self.row_isolation = self.layout.isolation(env, passes, _observation_functors(env))
        self.single_observation_space = fit_space(None, self._plain(env._init_raw_obs))
        self.single_action_space = env.single_action_space
        # An env that records saves an episode as it resets, and the filler step is no part of it.
        self.steps_ended_rows = not (
            getattr(env, "dataset_manager", None) or getattr(env.cfg, "record_trajectory", False)
        )
        self._is_filler_step = self._has_taken_filler_step = False
        #: The observation and info that the step under way has made, before any reset.
        self._made: dict[str, Any] = {}

    def find_task(self) -> Any:
        limit = self.native.max_episode_steps
        return CountedTask(self.native, limit if limit < 2**31 - 1 else None, "step_dt")

    def _hooks_for_moved_resets(self, plan: ResetPlan) -> list[Hook]:
        self._is_filler_step = plan.restart is not None and not self.steps_ended_rows
        # For this call only: ``step`` sets it, and the reset that follows reads it.
        return [(self, "_has_taken_filler_step", False)]

    def masked_reset(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        # Its own seeding would restart the event timers of every row, so it never sees this seed.
        hooks: list[Hook] = []
        events = getattr(self.native, "event_manager", None)
        if seed is not None and events is not None:
            hooks = [(events, "_seed", seed), (events, "_functor_invocation_counts", {})]
        if self._has_taken_filler_step:
            options = options | {"save_data": False}

        def reset() -> tuple[Tree, Info]:
            with Hooks(hooks):
                return self.reset(None, options | {"reset_ids": rows.ids.clone()})

        named = getattr(self.native, "_component_generators", {})
        obs, info = self.row_isolation.masked_reset(rows, first_seed(seed), reset, named.values)
        return self._postprocess(obs), self.info_from_extras(info)

    def render(self) -> Any:
        """EmbodiChain has no ``render``: its frames come from camera sensors."""

    def close(self) -> None:
        close_without_exit(self.native)

    def step(self, actions: Tree) -> Transition:
        env = self.native

        def refuse_reset(*args: Any, **kwargs: Any) -> None:
            raise self.layout.refusal(env, "has no step() that heeds _replay_no_auto_reset")

        hooks: list[Hook] = [(env, "_replay_no_auto_reset", True), (env, "reset", refuse_reset)]
        obs, reward, terminated, truncated, info = self._native_step(actions, hooks)
        self._has_taken_filler_step = self._is_filler_step
        return obs, reward, terminated, truncated, self._plain(info)

    def _native_step(self, actions: Tree, hooks: list[Hook]) -> Any:
        env, after_step = self.native, self.native._hook_after_sim_step

        def note_results(*args: Any, **results: Any) -> None:
            after_step(*args, **results)
            self._made = results
            self._follow(lambda: self._plain(results["obs"]))

        hooks = [*hooks, (env, "_hook_after_sim_step", note_results)]
        obs, *rest = self._call_step(actions, hooks, lambda result: self._plain(result[0]))
        return self._plain(obs), *rest

    def _step_with_own_autoreset(self, actions: Tree, plan: ResetPlan) -> Step:
        """EmbodiChain has made the final observation by the time that it resets, and drops it."""
        env, reset = self.native, self.native.reset
        ending: list[Any] = []
        late = LateEntries()

        def keep_and_reset(*args: Any, **kwargs: Any) -> Any:
            final_obs, info = (
                copy_tree(self._plain(self._made["obs"])),
                self._plain(self._made["info"]),
            )
            ending.extend((final_obs, self.info_from_extras(info)))
            self.row_isolation.observer.forget()
            result = reset(*args, **kwargs)
            ending.append(self.info_from_extras(self._plain(result[1])))
            late.watch(self._plain(self._made["info"]))
            self._follow(lambda: self._plain(result[0]))
            return result

        hooks: list[Hook] = [(env, "reset", keep_and_reset), (env, "_replay_no_auto_reset", False)]
        with self.row_isolation.step():
            obs, reward, terminated, truncated, info = self._native_step(actions, hooks)
        terminated, truncated = plan.flags(terminated, truncated)
        ended = Rows.where(terminated | truncated)
        step = Step(obs, plan.reward(reward), terminated, truncated, {}, ended)
        if ended is None:
            step.info = self.info_from_extras(self._plain(info))
            return step
        if not ending:
            raise self.layout.refusal(env, "has no step() that resets ended rows with reset()")
        final_obs, last_info, reset_info = ending
        live, returned = self._plain(self._made["info"]), self._plain(info)
        last_info = late.added_to(last_info, live, returned, self._resolved_device)
        step.final_obs = self._postprocess(take_rows(final_obs, ended.ids))
        step.final_info = select_rows(last_info, ended.mask)
        step.info = merge_rows(last_info, reset_info, ended.mask)
        return step

    def reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        obs, info = self.native.reset(seed=seed, options=dict(options))
        return self._plain(obs), self._plain(info)

    def _plain(self, value: Any) -> Any:
        """``TensorDict``s as dicts, and a list with one entry for each row as an array."""
        if isinstance(value, torch.Tensor):
            return value
        if type(value).__name__.startswith("NonTensor"):
            value = value.data if type(value).__name__ == "NonTensorData" else value.tolist()
        if isinstance(value, Mapping):
            return {key: self._plain(each) for key, each in value.items()}
        if isinstance(value, list) and len(value) == self.num_envs:
            return np.fromiter(value, dtype=object, count=self.num_envs)
        return value


def close_without_exit(env: Any) -> None:
    """Left to itself, EmbodiChain's ``close`` ends the process."""
    with mock.patch.dict(os.environ, EMBODICHAIN_SIM_EXIT_PROCESS="0"):
        env.close()


def _observation_functors(env: Any) -> Iterator[Any]:
    if (manager := getattr(env, "observation_manager", None)) is not None:
        yield from (cfg.func for cfgs in manager._mode_functor_cfgs.values() for cfg in cfgs)
