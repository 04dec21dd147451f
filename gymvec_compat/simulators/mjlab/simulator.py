"""mjlab behind the simulator protocol."""

import functools
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from gymvec_compat.core.info import Info, select_rows
from gymvec_compat.core.rows import Rows, take_rows
from gymvec_compat.core.simulator import ResetPlan, Seed, Step
from gymvec_compat.core.spaces import Space
from gymvec_compat.core.trees import Tree
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.gym_layers import strip_all_layers
from gymvec_compat.simulators.instrument.extras import without_logs
from gymvec_compat.simulators.instrument.hooks import Hook, Hooks
from gymvec_compat.simulators.instrument.observer import NEXT_STEP_OBSERVES_ONCE, PassOutput
from gymvec_compat.simulators.instrument.scope import Scope
from gymvec_compat.simulators.mjlab.physics import Physics
from gymvec_compat.simulators.mjlab.reset_point import ResetPoint
from gymvec_compat.simulators.selective import managers
from gymvec_compat.simulators.selective.base import SelectiveResetSimulator, without_images
from gymvec_compat.simulators.selective.layout import CONFIG_LINKS, Layout, instances

_REQUIRED = (
    *("cfg.auto_reset", "metrics_manager.compute", "sim.data.struct", "sim.sense"),
    *("termination_manager._terminated_buf", "observation_manager._check_and_handle_nans"),
)
#: What fronts MuJoCo's arrays or a window. Entities, actuators and sensors have state in torch too.
_SIMULATION_MODULES = ("mjlab.sim", "mjlab.terrains", "mjlab.viewer", "viser")


class MjlabSimulator(SelectiveResetSimulator):
    layout = Layout(
        name="mjlab",
        package="mjlab",
        tested=("1.6.1",),
        base_class="ManagerBasedRlEnv",
        engine_modules=tuple(
            f"mjlab.{name}"
            for name in ("actuator", "entity", "scene", "sensor", "sim", "terrains", "viewer")
        ),
    )
    # It hands its seed to Warp as a signed 32-bit integer.
    seed_limit = 2**31

    def __init__(self, env: Any) -> None:
        env, self.max_episode_steps = strip_all_layers(env)
        self.layout.require(env, (*managers.REQUIRED_ATTRIBUTES, *_REQUIRED))
        self._physics = Physics(env)
        super().__init__(
            env,
            env.episode_length_buf,
            [(env.observation_manager, "compute")],
            managers.observation_terms(env),
            managers.command_terms(env),
        )
        self.single_observation_space = _gym_space(env.single_observation_space)
        self.single_action_space = _gym_space(env.single_action_space)
        self._actuator_delays = self._find_actuator_delays()
        self._everything = self._scope(hidden=("recorder_manager", "manager_visualizers"))
        self._compute_observations = env.observation_manager.compute
        self._check_nans = env.observation_manager._check_and_handle_nans
        #: The rows whose observation mjlab's own autoreset would never have made.
        self._past_their_end: torch.Tensor | None = None
        self._final: tuple[Tree, Info] = (None, {})
        self._hooks.append((env.observation_manager, "_check_and_handle_nans", self._handle_nans))

    def reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        self._physics.forget_ended()
        self._past_their_end = None
        return super().reset(seed, options)

    def needs_row_resets(self, mode: AutoresetMode, time_limit: bool) -> bool:
        return mode is AutoresetMode.DISABLED

    def step(self, actions: Tree, plan: ResetPlan) -> Step:
        env, from_reset_on = self.native, ExitStack()
        reset_idx, outputs = env._reset_idx, list[PassOutput]()

        def restart(rows: Rows) -> None:
            self._physics.show_ended(rows)
            self._deferred.put_back(rows)

            def reset(env_ids: torch.Tensor) -> None:
                self._deferred.reset(lambda: reset_idx(env_ids), rows, [env_ids])

            from_reset_on.enter_context(Hooks([(env, "_reset_idx", reset)]))
            from_reset_on.enter_context(self._delays_held(rows))

        def note_output(record: Any = env.recorder_manager.record_post_step) -> None:
            record()
            outputs.append(PassOutput(env.obs_buf))

        point = ResetPoint(env, plan, self._capture, self._defer, restart)
        has_custom_step = not getattr(env.step, "__module__", "").startswith("mjlab.")
        watch = [(env.recorder_manager, "record_post_step", note_output)] * has_custom_step
        self._observer.forget()
        self._past_their_end, self._final = None, (None, {})
        with self._native_mode(), Hooks(self._hooks + point.hooks + watch), from_reset_on:
            obs, reward, *flags, extras = env.step(actions)
        if has_custom_step or point.flagged is None:
            self._check_custom_step(point, plan, flags, outputs, obs)
        info, outcome = self._read_extras(extras), (point.terminated, point.truncated)
        return Step(obs, plan.reward(reward), *outcome, info, point.ended, *self._final)

    def _check_custom_step(
        self, point: ResetPoint, plan: ResetPlan, flags: Any, outputs: list[PassOutput], obs: Tree
    ) -> None:
        env = self.native
        if point.flagged is None or (point.ended is None and point.flagged.any()):
            raise self.layout.refusal(env, "has no step() that resets the rows of its reset_buf")
        if not all(map(torch.equal, plan.flags(*flags), (point.terminated, point.truncated))):
            raise UnsupportedError(
                f"{type(env).__name__}.step() changes its flags after the rows were reset. Let "
                "episodes end through termination terms."
            )
        if plan.reset_ended and not (outputs and outputs[-1].is_returned_in(obs)):
            raise UnsupportedError(
                f"{type(env).__name__}.step() changes the observation after its terms have made "
                f"it. Move the change into a term. {NEXT_STEP_OBSERVES_ONCE}"
            )

    def _defer(self, ended: Rows) -> None:
        self._past_their_end = ended.mask
        self._physics.keep_ended(ended)
        self._deferred.add(ended)

    def _capture(self, ended: Rows) -> None:
        env, observer = self.native, self._observer

        def finish_step() -> Tree:
            """The rest of the step, as it goes where no row is reset."""
            physics = self._physics.save()
            try:
                env.sim.forward()
                env.command_manager.compute(dt=env.step_dt)
                env.sim.sense()
                return take_rows(self._compute_observations(update_history=True), ended.ids)
            finally:
                self._physics.restore(physics)

        def look() -> tuple[Tree, Info]:
            obs = finish_step()
            return obs, select_rows(self._read_extras(without_logs(env.extras)), ended.mask)

        # The real pass will see to the rows that go on.
        with Hooks([(self, "_past_their_end", torch.ones_like(ended.mask))]):
            observer.check(lambda: without_images(finish_step()), self._everything)
            self._final = observer.look(look, self._everything)
        if flaw := observer.flaw:
            raise UnsupportedError(f"Observing this task {flaw}. {NEXT_STEP_OBSERVES_ONCE}")

    def _handle_nans(self, tensor: torch.Tensor, context: str, policy: str) -> torch.Tensor:
        """A row that has diverged and ended is no error, since mjlab resets it unobserved."""
        exempt = self._past_their_end
        if exempt is None or policy not in ("error", "warn"):
            return self._check_nans(tensor, context, policy)  # type: ignore[no-any-return]
        running = tensor.masked_fill(exempt.view(-1, *[1] * (tensor.ndim - 1)), 0)
        self._check_nans(running, context, policy)
        return tensor if policy == "error" else self._check_nans(tensor, context, "sanitize")

    def _scope_of_episodes(self, terms: list[Any]) -> Scope:
        hidden = ("recorder_manager", "manager_visualizers", "observation_manager", "extras")
        return self._scope((*hidden, "obs_buf", "curriculum_manager"), terms)

    def _scope(self, hidden: tuple[str, ...], terms: Iterable[Any] = ()) -> Scope:
        roots = [self.native, *instances(terms)]
        memory = self._physics.memory
        return Scope(roots, (), _SIMULATION_MODULES, CONFIG_LINKS, hidden, lambda: memory)

    def _reset_all(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        obs, extras = self.native.reset(seed=seed)
        return obs, extras

    def _reset_some(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        self._physics.show_ended(rows)
        if self._past_their_end is not None:
            self._past_their_end = self._past_their_end & ~rows.mask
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
