"""EmbodiChain's ``BaseEnv``."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.core.info import Info, merge_rows, select_rows
from gymvec_compat.core.manual import Transition
from gymvec_compat.core.rows import Rows, take_rows
from gymvec_compat.core.simulator import ResetPlan, Seed, Step
from gymvec_compat.core.spaces import fit_space
from gymvec_compat.core.trees import Tree, copy_tree
from gymvec_compat.simulators.gym_layers import strip_all_layers
from gymvec_compat.simulators.instrument.hooks import Hook, Hooks
from gymvec_compat.simulators.selective.counted import CountedTask
from gymvec_compat.simulators.selective.held import HeldResetSimulator
from gymvec_compat.simulators.selective.layout import Layout

_EXITS_ON_CLOSE = "EMBODICHAIN_SIM_EXIT_PROCESS"


class EmbodiChainSimulator(HeldResetSimulator):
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
    )
    takes_options = True
    episode_attributes = ("reward_manager",)
    observing_attributes = ("observation_manager", "_component_generators")

    def __init__(self, env: Any) -> None:
        # Its own limit wrapper repeats the limit that the env applies itself.
        while type(env).__module__ == "embodichain.lab.gym.utils.registration":
            env = env.env
        env, self.max_episode_steps = strip_all_layers(env)
        self.layout.require(
            env,
            ("elapsed_steps", "max_episode_steps", "_init_raw_obs", "single_action_space"),
        )
        self.layout.require(env, ["_hook_after_sim_step"])
        if getattr(env, "event_manager", None) is not None:
            seeding = ("event_manager._seed", "event_manager._functor_invocation_counts")
            self.layout.require(env, seeding)
        if getattr(env, "observation_manager", None) is not None:
            self.layout.require(env, ["observation_manager._mode_functor_cfgs"])
        passes = [(env, "get_obs"), (env, "get_info")]
        super().__init__(env, env.elapsed_steps, passes, _observation_functors(env))
        self.single_observation_space = fit_space(None, self._plain(env._init_raw_obs))
        self.single_action_space = env.single_action_space
        # An env that records saves an episode as it resets, and the filler step is no part of it.
        self.steps_ended_rows = not (
            getattr(env, "dataset_manager", None) or getattr(env.cfg, "record_trajectory", False)
        )
        self._resets_twice = self._discards_episode = False

    @property
    def task(self) -> Any:
        limit = self.native.max_episode_steps
        return CountedTask(self.native, limit if limit < 2**31 - 1 else None)

    def needs_row_resets(self, mode: AutoresetMode, time_limit: bool) -> bool:
        return time_limit or mode is not AutoresetMode.SAME_STEP

    def step(self, actions: Tree, plan: ResetPlan) -> Step:
        self._resets_twice = plan.restart is not None and not self.steps_ended_rows
        return super().step(actions, plan)

    def reset_within_step(self, rows: Rows, obs: Tree) -> tuple[Tree, Info]:
        with Hooks([(self, "_discards_episode", self._resets_twice)]):
            return super().reset_within_step(rows, obs)

    def render(self) -> Any:
        """EmbodiChain has no ``render``: its frames come from camera sensors."""

    def close(self) -> None:
        close_without_exit(self.native)

    def _step(self, actions: Tree) -> Transition:
        env = self.native

        def refuse_reset(*args: Any, **kwargs: Any) -> None:
            raise self.layout.refusal(env, "has no step() that heeds _replay_no_auto_reset")

        hooks: list[Hook] = [(env, "_replay_no_auto_reset", True), (env, "reset", refuse_reset)]
        with Hooks(hooks):
            obs, reward, terminated, truncated, info = env.step(actions)
        return self._plain(obs), reward, terminated, truncated, self._plain(info)

    def _step_with_own_autoreset(self, actions: Tree, plan: ResetPlan) -> Step:
        """EmbodiChain has made the final observation by the time that it resets, and drops it."""
        env, after_step, reset = self.native, self.native._hook_after_sim_step, self.native.reset
        shown: dict[str, Any] = {}
        ending: list[Any] = []

        def note_results(*args: Any, **results: Any) -> None:
            after_step(*args, **results)
            shown.update(results)

        def keep_and_reset(*args: Any, **kwargs: Any) -> Any:
            final_obs, info = copy_tree(self._plain(shown["obs"])), self._plain(shown["info"])
            ending.extend((final_obs, self._read_extras(info)))
            self._observer.forget()
            result = reset(*args, **kwargs)
            ending.append(self._read_extras(self._plain(result[1])))
            return result

        hooks: list[Hook] = [
            (env, "_hook_after_sim_step", note_results),
            (env, "reset", keep_and_reset),
            (env, "_replay_no_auto_reset", False),
        ]
        self._observer.forget()
        with self._native_mode(), Hooks(self._hooks + hooks):
            obs, reward, terminated, truncated, info = env.step(actions)
        terminated, truncated = plan.flags(terminated, truncated)
        ended = Rows.where(terminated | truncated)
        step = Step(self._plain(obs), plan.reward(reward), terminated, truncated, {}, ended)
        if ended is None:
            step.info = self._read_extras(self._plain(info))
            return step
        if not ending:
            raise self.layout.refusal(env, "has no step() that resets ended rows with reset()")
        final_obs, last_info, reset_info = ending
        step.final_obs = take_rows(final_obs, ended.ids)
        step.final_info = select_rows(last_info, ended.mask)
        step.info = merge_rows(last_info, reset_info, ended.mask)
        return step

    def _reset_all(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        obs, info = self.native.reset(seed=seed, options=dict(options))
        return self._plain(obs), self._plain(info)

    def _reset_some(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        # Its own seeding would restart the event timers of every row, so it never sees this seed.
        hooks: list[Hook] = []
        events = getattr(self.native, "event_manager", None)
        if seed is not None and events is not None:
            hooks = [(events, "_seed", seed), (events, "_functor_invocation_counts", {})]
        if self._discards_episode:
            options = options | {"save_data": False}
        with Hooks(hooks):
            return self._reset_all(None, options | {"reset_ids": rows.ids.clone()})

    def _own_generators(self) -> list[Any]:
        named = getattr(self.native, "_component_generators", {})
        return [*named.values(), *super()._own_generators()]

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
    before = os.environ.get(_EXITS_ON_CLOSE)
    os.environ[_EXITS_ON_CLOSE] = "0"
    try:
        env.close()
    finally:
        if before is None:
            del os.environ[_EXITS_ON_CLOSE]
        else:
            os.environ[_EXITS_ON_CLOSE] = before


def _observation_functors(env: Any) -> Iterator[Any]:
    if (manager := getattr(env, "observation_manager", None)) is not None:
        yield from (cfg.func for cfgs in manager._mode_functor_cfgs.values() for cfg in cfgs)
