"""mjlab's ``ManagerBasedRlEnv``."""

import functools
from contextlib import ExitStack
from typing import Any

import numpy as np
from gymnasium import spaces

from gymvec_compat.core.info import Info
from gymvec_compat.core.manual import Transition
from gymvec_compat.core.rows import Rows
from gymvec_compat.core.simulator import ResetPlan, Seed, Step
from gymvec_compat.core.spaces import Space
from gymvec_compat.core.trees import Tree
from gymvec_compat.simulators.gym_layers import strip_all_layers
from gymvec_compat.simulators.instrument.hooks import Hook, Hooks
from gymvec_compat.simulators.selective import managers
from gymvec_compat.simulators.selective.base import SelectiveResetSimulator
from gymvec_compat.simulators.selective.layout import Layout


class MjlabSimulator(SelectiveResetSimulator):
    layout = Layout(
        name="mjlab",
        package="mjlab",
        tested=("1.6.1",),
        base_class="ManagerBasedRlEnv",
        base_modules=("mjlab.envs",),
        engine_modules=tuple(
            f"mjlab.{name}"
            for name in ("actuator", "entity", "scene", "sensor", "sim", "terrains", "viewer")
        ),
    )
    # It hands its seed to Warp as a signed 32-bit integer.
    seed_limit = 2**31
    episode_attributes = managers.EPISODE_ATTRIBUTES

    def __init__(self, env: Any) -> None:
        env, self.max_episode_steps = strip_all_layers(env)
        self.layout.require(
            env,
            (*managers.REQUIRED_ATTRIBUTES, "cfg.auto_reset", "metrics_manager.compute"),
            {
                "step": ("auto_reset", "reset_buf", "metrics_manager", "record_pre_reset"),
                "reset": ("env_ids",),
            },
        )
        super().__init__(
            env,
            env.episode_length_buf,
            [(env.observation_manager, "compute")],
            managers.observation_terms(env),
            managers.command_terms(env),
        )
        self.single_observation_space = _gym_space(env.single_observation_space)
        self.single_action_space = _gym_space(env.single_action_space)
        self._resets_in_step = False
        self._actuator_delays = self._find_actuator_delays()

    def step(self, actions: Tree, plan: ResetPlan) -> Step:
        if plan.restart is None:
            return super().step(actions, plan)
        obs, reward, terminated, truncated, info = self._step_and_restart(actions, plan.restart)
        terminated, truncated = plan.flags(terminated, truncated)
        ended = Rows.where(terminated | truncated)
        return Step(obs, plan.reward(reward), terminated, truncated, info, ended)

    def _step_and_restart(self, actions: Tree, rows: Rows) -> Transition:
        """Have mjlab's autoreset take ``rows``, since ``reset`` would cost another forward pass."""
        env = self.native
        with self._native_mode():
            ended_already = managers.end_episodes(env, rows)
        before_filler = self._save_episodes(rows)
        compute_metrics = env.metrics_manager.compute
        flagged: list[Any] = []

        def choose_rows() -> None:
            compute_metrics()
            flagged.append(env.reset_buf)
            env.reset_buf = rows.mask.clone()

        def before_reset(env_ids: Any) -> None:
            env.reset_buf = flagged.pop() | rows.mask
            before_filler.put_back()
            from_reset_on.enter_context(self._delays_held(rows))

        hooks: list[Hook] = [
            (env.metrics_manager, "compute", choose_rows),
            (env.recorder_manager, "record_pre_reset", before_reset),
            (self, "_resets_in_step", True),
        ]
        with Hooks(ended_already), Hooks(hooks), ExitStack() as from_reset_on:
            transition = self.advance(actions)
        if flagged:
            raise self.layout.refusal(env, "did not reset the rows of its reset_buf")
        return transition

    def _step(self, actions: Tree) -> Transition:
        with Hooks([(self.native.cfg, "auto_reset", self._resets_in_step)]):
            transition: Transition = self.native.step(actions)
        return transition

    def _reset_all(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        obs, extras = self.native.reset(seed=seed)
        return obs, extras

    def _reset_some(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        # mjlab tells its recorder of an episode's end only when it resets by itself.
        self.native.recorder_manager.record_pre_reset(rows.ids.clone())
        with self._delays_held(rows):
            obs, extras = self.native.reset(env_ids=rows.ids.clone())
        return obs, extras

    def _delays_held(self, rows: Rows) -> Hooks:
        """A reset writes all rows' controls again, which must not advance the others' delays."""
        hooks: list[Hook] = []
        for delay in self._actuator_delays if rows.is_partial else ():
            start_rows = functools.partial(delay.backfill, batch_ids=rows.ids)
            hooks += [(delay, "append", start_rows), (delay, "compute", delay.peek)]
        return Hooks(hooks)

    def _find_actuator_delays(self) -> list[Any]:
        """Each once, though actuators with the same lags share one."""
        entities = self.native.scene.entities.values()
        delayed = [each for entity in entities for each in entity.actuators if each.has_delay]
        for actuator in delayed:
            self.layout.require(actuator, ("_delay_buffer.backfill", "_delay_buffer.peek"))
        return list({id(each._delay_buffer): each._delay_buffer for each in delayed}.values())


def _gym_space(space: Any) -> Space:
    if hasattr(space, "spaces"):
        return spaces.Dict([(key, _gym_space(part)) for key, part in space.spaces.items()])
    low, high = (np.full(space.shape, limit, space.dtype) for limit in (space.low, space.high))
    return spaces.Box(low, high, dtype=low.dtype.type)
