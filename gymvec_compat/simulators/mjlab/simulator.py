"""mjlab behind the simulator protocol."""

import functools
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info, select_rows
from gymvec_compat.arrays.rows import Rows, per_row, take_rows
from gymvec_compat.arrays.spaces import Space
from gymvec_compat.arrays.transfer import resolve_device
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.autoreset import ResetPlan, Step
from gymvec_compat.core.describe import describe
from gymvec_compat.core.reset_arguments import Seed, first_seed
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.layout import (
    CONFIG_LINKS,
    MANAGER_ATTRIBUTES,
    Layout,
    command_terms,
    instances,
    observation_terms,
)
from gymvec_compat.simulators.mjlab.physics import Physics
from gymvec_compat.simulators.mjlab.reset_point import ResetPoint
from gymvec_compat.simulators.mjlab.stock_terms import is_stock_pass
from gymvec_compat.state.discovery import Scope
from gymvec_compat.state.extras import LateEntries, without_logs
from gymvec_compat.state.hooks import Hook, Hooks
from gymvec_compat.state.isolation import RowIsolation, without_images
from gymvec_compat.state.observer import NEXT_STEP_OBSERVES_ONCE, PassOutput

_REQUIRED = (
    *("cfg.auto_reset", "metrics_manager.compute", "sim.data.struct", "sim.sense"),
    *("termination_manager._terminated_buf", "observation_manager._check_and_handle_nans"),
    "observation_manager._group_obs_term_cfgs",
)
#: What fronts MuJoCo's arrays or a window. Entities, actuators and sensors have state in torch too.
_SIMULATION_MODULES = ("mjlab.sim", "mjlab.terrains", "mjlab.viewer", "viser")
_NOT_OF_THE_TASK = ("recorder_manager", "manager_visualizers")
_NOT_OF_EPISODES = (
    *_NOT_OF_THE_TASK,
    *("observation_manager", "extras", "obs_buf", "curriculum_manager"),
)


class MjlabSimulator(Simulator):
    layout = Layout(
        name="mjlab",
        package="mjlab",
        tested=("1.6.1",),
        base_class="ManagerBasedRlEnv",
        engine_modules=tuple(
            f"mjlab.{name}"
            for name in ("actuator", "entity", "scene", "sensor", "sim", "terrains", "viewer")
        ),
        seed_limit=2**31,  # Warp takes it as a signed 32-bit integer
    )
    row_isolation: RowIsolation

    def __init__(self, env: Any) -> None:
        env, self.wrapper_time_limit = describe(env).bare()
        self.layout.require(env, (*MANAGER_ATTRIBUTES, *_REQUIRED))
        self.layout.require_own_step(env)
        super().__init__(env)
        self.num_envs, self.device = int(env.num_envs), resolve_device(env.device)
        self._physics = Physics(env)
        terms = list(observation_terms(env))
        self.row_isolation = isolation = self.layout.isolation(
            env,
            [(env.observation_manager, "compute")],
            terms,
            command_terms(env),
            episodes=self._scope(_NOT_OF_EPISODES, terms),
        )
        self._observer, self._deferred = isolation.observer, isolation.deferred
        self.single_observation_space = _gym_space(env.single_observation_space)
        self.single_action_space = _gym_space(env.single_action_space)
        self._actuator_delays = self._find_actuator_delays()
        self._everything = self._scope(_NOT_OF_THE_TASK)
        #: The rows whose observation mjlab's own autoreset would never have made.
        self._past_their_end: torch.Tensor | None = None
        self._final: tuple[Tree, Info] = (None, {})
        isolation.is_read_only = functools.partial(is_stock_pass, env)
        isolation.intercept(env.observation_manager, "_check_and_handle_nans", self._handle_nans)

    def expect_no_masked_resets(self) -> None:
        self._observer.keeps_passes = False

    def check_reset(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
        reads_options = not getattr(self.native.reset, "__module__", "").startswith("mjlab.")
        self.layout.check_reset(seed, {} if reads_options else options)

    def reset(self, seed: int | None, options: dict[str, Any]) -> tuple[Tree, Info]:
        self._physics.forget_ended()
        self._past_their_end = None
        obs, extras = self.native.reset(seed=seed, **_as_keyword(options))
        return obs, extras

    def masked_reset(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        def reset() -> Any:
            self._physics.show_ended(rows)
            if self._past_their_end is not None:
                self._past_their_end = self._past_their_end & ~rows.mask
            # mjlab tells its recorder of an episode's end only when it resets by itself.
            self.native.recorder_manager.record_pre_reset(rows.ids.clone())
            with self._delays_held(rows):
                return self.native.reset(env_ids=rows.ids.clone(), **_as_keyword(options))

        obs, extras = self.row_isolation.masked_reset(rows, first_seed(seed), reset)
        return obs, self.info_from_extras(extras)

    def needs_masked_resets(self, mode: AutoresetMode, has_time_limit: bool) -> bool:
        return mode is AutoresetMode.DISABLED

    def step_and_reset(self, actions: Tree, plan: ResetPlan) -> Step:
        env, from_reset_on = self.native, ExitStack()
        reset_idx, outputs, late = env._reset_idx, list[PassOutput](), LateEntries()
        self._compute_observations = env.observation_manager.compute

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
            late.watch(env.extras)

        point = ResetPoint(env, plan, self._capture, self._defer, restart)
        has_custom_step = not getattr(env.step, "__module__", "").startswith("mjlab.")
        watch = [(env.recorder_manager, "record_post_step", note_output)] * has_custom_step
        self._past_their_end, self._final = None, (None, {})
        with self.row_isolation.step(point.hooks + watch), from_reset_on:
            obs, reward, *flags, extras = env.step(actions)
        if has_custom_step or point.flagged is None:
            self._check_custom_step(point, plan, flags, outputs, obs)
        info, outcome = self.info_from_extras(extras), (point.terminated, point.truncated)
        step = Step(obs, plan.reward(reward), *outcome, info, point.ended, *self._final)
        if plan.reset_ended and point.ended:
            last_info = step.final_info
            if has_custom_step:
                last_info = late.added_to(last_info, env.extras, extras, self._resolved_device)
            step.final_info = select_rows(last_info, point.ended.mask)
        return step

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
            return obs, self.info_from_extras(without_logs(env.extras))

        # The real pass will see to the rows that go on.
        with Hooks([(self, "_past_their_end", torch.ones_like(ended.mask))]):
            observer.check(lambda: without_images(finish_step()), self._everything)
            self._final = observer.look(look, self._everything)
        observer.require_repeatable(NEXT_STEP_OBSERVES_ONCE)

    def _handle_nans(
        self, check: Callable[..., torch.Tensor], tensor: torch.Tensor, context: str, policy: str
    ) -> torch.Tensor:
        """A row that has diverged and ended is no error, since mjlab resets it unobserved."""
        exempt = self._past_their_end
        if exempt is None or policy not in ("error", "warn"):
            return check(tensor, context, policy)
        check(tensor.masked_fill(per_row(exempt, tensor), 0), context, policy)
        return tensor if policy == "error" else check(tensor, context, "sanitize")

    def _scope(self, hidden: tuple[str, ...], terms: Iterable[Any] = ()) -> Scope:
        roots = [self.native, *instances(terms)]
        memory = self._physics.memory
        return Scope(roots, (), _SIMULATION_MODULES, CONFIG_LINKS, hidden, lambda: memory)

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


def _as_keyword(options: dict[str, Any]) -> dict[str, Any]:
    return {"options": options} if options else {}


def _gym_space(space: Any) -> Space:
    if hasattr(space, "spaces"):
        return spaces.Dict([(key, _gym_space(part)) for key, part in space.spaces.items()])
    low, high = (np.full(space.shape, limit, space.dtype) for limit in (space.low, space.high))
    return spaces.Box(low, high, dtype=low.dtype.type)
