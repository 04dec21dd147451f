"""What is particular to mjlab's ``ManagerBasedRlEnv``."""

import functools
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.compare import agree
from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows, per_row
from gymvec_compat.arrays.spaces import Space, fit_space
from gymvec_compat.arrays.trees import Tree, copy_tree
from gymvec_compat.core.autoreset import ResetPlan
from gymvec_compat.core.profile import Profile
from gymvec_compat.simulators.layout import (
    CONFIG_LINKS,
    MANAGER_ATTRIBUTES,
    Layout,
    command_terms,
    instances,
    observation_terms,
)
from gymvec_compat.simulators.mjlab.physics import Physics
from gymvec_compat.simulators.mjlab.stock_terms import MjlabTerms
from gymvec_compat.simulators.reset_point.calls import PassCall
from gymvec_compat.simulators.reset_point.reset_buf import ResetBufTask
from gymvec_compat.simulators.stock_code import is_function_of, unrepeatable_commands
from gymvec_compat.state.discovery import Scope
from gymvec_compat.state.hooks import Hook, Hooks, call_after
from gymvec_compat.state.isolation import without_images
from gymvec_compat.state.journal import DeclaredJournal, WatchingJournal
from gymvec_compat.state.observer import NEXT_STEP_OBSERVES_ONCE, Observer

LAYOUT = Layout(
    name="mjlab",
    package="mjlab",
    tested=("1.6.1",),
    base_class="ManagerBasedRlEnv",
    engine_modules=tuple(
        f"mjlab.{name}"
        for name in ("actuator", "entity", "scene", "sensor", "sim", "terrains", "viewer")
    ),
    own_attributes=("_command_dt",),
    seed_limit=2**31,  # Warp takes it as a signed 32-bit integer
)
_REQUIRED = (
    *("cfg.auto_reset", "metrics_manager.compute", "sim.data.struct", "sim.sense"),
    *("termination_manager._terminated_buf", "observation_manager._check_and_handle_nans"),
    *("observation_manager._group_obs_term_cfgs", "sim._sensor_context"),
)
_PASS = "observation_manager.compute"
_ENV_MODULES = ("mjlab.envs.",)
#: What fronts MuJoCo's arrays or a window. Entities, actuators and sensors have state in torch too.
_SIMULATION_MODULES = ("mjlab.sim", "mjlab.terrains", "mjlab.viewer", "viser")
_NOT_OF_THE_TASK = ("recorder_manager", "manager_visualizers")
_NOT_OF_EPISODES = (
    *_NOT_OF_THE_TASK,
    *("observation_manager", "extras", "obs_buf", "curriculum_manager"),
)


class MjlabTask(ResetBufTask):
    """Its masked reset is its own ``reset(env_ids=...)``, with the other rows kept as they are."""

    look_scope: Scope

    def __init__(self, env: Any, user_profile: Profile) -> None:
        LAYOUT.require(env, (*MANAGER_ATTRIBUTES, *_REQUIRED))
        LAYOUT.require_own_step(env)
        self.env, self._physics, terms = env, Physics(env), list(observation_terms(env))
        episodes, self.look_scope = (
            self._scope(_NOT_OF_EPISODES, terms),
            self._scope(_NOT_OF_THE_TASK),
        )
        self._isolation = isolation = LAYOUT.isolation(
            env, [(env.observation_manager, "compute")], terms, command_terms(env), episodes
        )
        super().__init__(env, _PASS, user_profile, isolation.observer.scope, episodes)
        isolation.deferred = self.deferred
        self._terms = MjlabTerms(env)
        isolation.is_read_only = self.is_read_only_pass
        isolation.intercept(env.observation_manager, "_check_and_handle_nans", self._handle_nans)
        self._actuator_delays = self._find_actuator_delays()
        #: The rows whose observation mjlab's own autoreset would never have made.
        self._past_their_end: torch.Tensor | None = None
        self._all_rows = ~self.no_rows
        self._has_tried_commands = False
        self.find_methods()

    def make_observer(self, scope: Scope) -> Observer:
        return self._isolation.observer

    def find_methods(self) -> None:
        super().find_methods()
        self._terms.inspect_managers()
        self.is_stock = not self.has_own_profile and is_function_of(self.env.step, _ENV_MODULES)

    def spaces(self, observe: Callable[[], Tree]) -> tuple[Space, Space]:
        observations = _gym_space(self.env.single_observation_space)
        if self.has_own_profile:
            observations = fit_space(None, self.observer.probe(observe, self.look_scope))
        return observations, self.profile.action_space or _gym_space(self.env.single_action_space)

    def check_reset(self, rows: Rows | None, seed: Any, options: dict[str, Any]) -> None:
        LAYOUT.check_reset(seed, options if is_function_of(self.env.reset, _ENV_MODULES) else {})

    def forget_episodes(self) -> None:
        super().forget_episodes()
        self._physics.forget_ended()
        self._past_their_end = None

    def step_hooks(self, plan: ResetPlan, reach_reset_point: Callable[[], None]) -> list[Hook]:
        env, manager = self.env, self.env.observation_manager
        self.flags = self._past_their_end = None

        def choose_rows() -> None:
            flags = self.record_flags(plan, env.reset_terminated, env.reset_time_outs)
            if plan.moves_resets:
                self.rewrite_reset_buf()
            if plan.cut is not None or plan.end_together:
                env.reset_time_outs |= flags[1]

        def after_events(method: Callable[..., Any], *args: Any) -> None:
            if self.flags is not None:
                reach_reset_point()
            method(*args)

        handle_nans = functools.partial(self._handle_nans, manager._check_and_handle_nans)
        hooks: list[Hook] = [
            (env.cfg, "auto_reset", True),
            call_after(env.metrics_manager, "compute", choose_rows),
            (manager, "_check_and_handle_nans", handle_nans),
        ]
        if plan.reset_ended:
            return hooks
        # Events come between the flags and the reset. One of these two calls follows them.
        for owner, name in ((env.recorder_manager, "record_pre_reset"), (env.sim, "forward")):
            hooks.append((owner, name, functools.partial(after_events, getattr(owner, name))))
        return [*hooks, *self.updates_after_reset()]

    def look(self, ended: Rows | None, observe: Callable[[], Tree]) -> tuple[Tree, Info]:
        env, observer = self.env, self.observer

        def finish_step() -> None:
            """The rest of the step before its pass, as it goes where no row is reset."""
            env.sim.forward()
            env.command_manager.compute(dt=env.step_dt)
            env.sim.sense()

        def check() -> None:
            """On a GPU, two forward passes differ. So only the Python pass is repeated."""
            if observer.is_check_due:
                journal = self._watching_look(sees_operators=True)
                with (
                    self._physics.put_back_afterwards(),
                    observer.run_and_undo_on_exit(journal, finish_step),
                ):
                    observer.check(lambda: without_images(observe()), self.look_scope)

        def look() -> tuple[Tree, Info]:
            finish_step()
            return self.copy_obs_and_info(observe(), ended)

        written = self._terms.written_by_look() if self.is_stock else None
        hooks = [] if written is None else self._terms.sparing_metrics()
        # The real pass sees to the NaNs of running rows.
        with Hooks([*hooks, (self, "_past_their_end", self._all_rows)]):
            check()
            journal = DeclaredJournal(written) if written else self._watching_look()
            with self._physics.put_back_afterwards():
                final = observer.run_and_undo(look, journal)
            check()
        observer.require_repeatable(NEXT_STEP_OBSERVES_ONCE)
        return final

    def _watching_look(self, sees_operators: bool = False) -> WatchingJournal:
        """A task's own command may write to MuJoCo's model, which lies outside the scope."""
        sees_operators |= self.observer.needs_operators
        saves_all = not self._terms.has_only_mjlabs_commands()
        return WatchingJournal(self.look_scope, sees_operators, saves_all=saves_all)

    def end_step(
        self, plan: ResetPlan, observe: Callable[[], Tree], info: Info, final_info: Info | None
    ) -> None:
        if plan.reset_ended and not self._has_tried_commands:
            if not self._terms.has_only_mjlabs_commands():
                self._require_repeatable_commands()
            self._has_tried_commands = True

    def _require_repeatable_commands(self) -> None:
        """A look updates the commands and takes that back. Try it now, with every timer due."""
        manager = self.env.command_manager

        def update() -> None:
            for term in self._terms.command_terms():
                term.time_left.zero_()
            manager.compute(dt=self.env.step_dt)

        def trial() -> Tree:
            journal = self._watching_look(sees_operators=True)
            undone = self.observer.run_and_undo_on_exit(journal, update)
            with self._physics.put_back_afterwards(), undone:
                return copy_tree({name: manager.get_command(name) for name in manager.active_terms})

        repeats = True
        with suppress(Exception):  # A term need not work out of turn. Its real call will tell.
            repeats = agree(trial(), trial())
        if not repeats:
            raise unrepeatable_commands(manager)

    def hold_resets(self, restart: Rows | None, ended: Rows | None) -> None:
        if restart is not None:
            self._physics.show_ended(restart)
            self._delays_held(restart).__enter__()  # It lasts until the step ends.
        self.env.reset_buf = self.env.reset_buf | self.ended_mask
        if ended is not None:
            self._past_their_end = ended.mask
            self._physics.keep_ended(ended)
        super().hold_resets(restart, ended)

    def updates_after_reset(self) -> Iterable[Hook]:
        commands, terminations = self.env.command_manager, self.env.termination_manager
        compute = commands.compute

        def update_commands(*args: Any, **kwargs: Any) -> None:
            """Hide ended rows' falls from motion tracking, whose late reset will count them."""
            ended = None if self.observer.is_observing else self._past_their_end
            shown = None if ended is None else terminations.terminated & ~ended
            with Hooks([] if shown is None else [(terminations, "_terminated_buf", shown)]):
                compute(*args, **kwargs)

        return [(commands, "compute", update_commands)]

    def as_pass(self, *args: Any, **kwargs: Any) -> PassCall | None:
        """Without ``update_history``, the manager only returns what it has cached."""
        is_pass = self.profile.observe != _PASS or kwargs.get("update_history", args[:1] == (True,))
        return super().as_pass(*args, **kwargs) if is_pass else None

    def first_pass_calls(self, in_reset: PassCall | None) -> list[PassCall]:
        if self.profile.observe != _PASS:
            return super().first_pass_calls(in_reset)
        return [PassCall(self.run_pass, update_history=True)]

    def is_read_only_pass(self) -> bool:
        """A stock one writes only to history and delay buffers, which mjlab's reset looks after."""
        return self.profile.observe == _PASS and self._terms.is_stock_pass()

    def reset_and_observe(
        self,
        rows: Rows,
        seed: int | None,
        options: dict[str, Any],
        call: PassCall,
        after_reset: Callable[[], None],
    ) -> Tree:
        env = self.env
        if self.profile.observe != _PASS:
            raise self.refusal(
                f"observes through {self.profile.observe}(), which mjlab's masked reset skips",
                "Make that code an observation term, or declare it as Profile(postprocess=...).",
            )
        # A task with a step of its own may postprocess in its reset too, as we do after this.
        stock = next(base for base in type(env).__mro__ if base.__name__ == LAYOUT.base_class)
        own_reset = env.reset if self.is_stock or options else functools.partial(stock.reset, env)  # type: ignore[attr-defined]

        def reset() -> tuple[Tree, Info]:
            self._physics.show_ended(rows)
            if self._past_their_end is not None:
                self._past_their_end = self._past_their_end & ~rows.mask
            # mjlab tells its recorder of an episode's end only when it resets by itself.
            env.recorder_manager.record_pre_reset(rows.ids.clone())
            keywords = {"options": options} if options else {}
            with self._delays_held(rows), Hooks([call_after(env, "_reset_idx", after_reset)]):
                result: tuple[Tree, Info] = own_reset(env_ids=rows.ids.clone(), **keywords)
            return result

        return self._isolation.masked_reset(rows, seed, reset)[0]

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
        roots = [self.env, *instances(terms)]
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
        entities = self.env.scene.entities.values()
        delayed = [each for entity in entities for each in entity.actuators if each.has_delay]
        for actuator in delayed:
            LAYOUT.require(actuator, ("_delay_buffer.backfill", "_delay_buffer.peek"))
        return list({id(each._delay_buffer): each._delay_buffer for each in delayed}.values())


def _gym_space(space: Any) -> Space:
    if hasattr(space, "spaces"):
        return spaces.Dict([(key, _gym_space(part)) for key, part in space.spaces.items()])
    low, high = (np.full(space.shape, limit, space.dtype) for limit in (space.low, space.high))
    return spaces.Box(low, high, dtype=low.dtype.type)
