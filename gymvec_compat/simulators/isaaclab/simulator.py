"""Isaac Lab behind the simulator protocol."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info, select_rows
from gymvec_compat.arrays.rows import Rows, take_rows
from gymvec_compat.arrays.spaces import fit_space
from gymvec_compat.arrays.transfer import resolve_device
from gymvec_compat.arrays.trees import Tree, copy_tree
from gymvec_compat.core.autoreset import ResetPlan, Step
from gymvec_compat.core.options import Approximations
from gymvec_compat.core.reset_arguments import Seed, check_seed_limit, refuse_options
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.isaaclab.after_reset import advance_interval_events, interval_events
from gymvec_compat.simulators.isaaclab.look_ahead import LookAhead
from gymvec_compat.simulators.isaaclab.reset_point import ResetPoint, ResetPointCalls
from gymvec_compat.simulators.isaaclab.scene import only_these_rows_sensed, task_scope
from gymvec_compat.simulators.isaaclab.workflow import Workflow, is_isaac_code
from gymvec_compat.state.extras import LateEntries, without_logs
from gymvec_compat.state.hooks import Hook, Hooks
from gymvec_compat.state.journal import Gap
from gymvec_compat.state.observer import NEXT_STEP_OBSERVES_ONCE, Observer, PassOutput
from gymvec_compat.state.saved_rows import DeferredResets, RowSaver

T = TypeVar("T")

_EPISODE_MANAGERS = ("action", "command", "event", "reward", "termination")


class IsaacLabSimulator(Simulator):
    """Calls the task's own ``step``, which calls back through hooks, in this order:

    1. Its rewards: :class:`ResetPoint` chooses the rows to reset.
    2. Its ``_reset_idx``: ``_capture`` takes the look in Same-Step, or ``_defer`` keeps the state
       of rows that are reset later. Then ``_reset_in_step`` runs the task's reset.
    3. Its observation pass: ``_run_pass``.

    The :class:`Workflow` knows what these methods are called in each kind of env.
    """

    device: torch.device
    #: In Same-Step.
    _look_ahead: LookAhead

    def __init__(self, workflow: Workflow) -> None:
        env = self._env = workflow.env
        self._workflow = workflow
        workflow.find_pass()
        super().__init__(workflow.outer)
        self.num_envs = env.num_envs
        self.device = resolve_device(env.device)
        observing = task_scope(env, ["observation_manager"])
        # An env that was built in inference mode can only run in it.
        is_inference = any(map(torch.is_inference, observing.find().tensors))
        self._inference_context: Any = torch.inference_mode if is_inference else nullcontext
        self._observer = Observer(
            observing, self.num_envs, self.device, NEXT_STEP_OBSERVES_ONCE, workflow.declare_pass
        )
        episodes = task_scope(env, [f"{name}_manager" for name in _EPISODE_MANAGERS])
        self._deferred = DeferredResets(RowSaver(episodes, self.num_envs, self.device))
        self._reset_point = ResetPoint(
            workflow, ResetPointCalls(self._defer, self._capture, self._reset_in_step)
        )
        # The plan says which rows its step resets, whatever its config asks for.
        autoreset: list[Hook] = []
        if hasattr(env.cfg, "autoreset_mode"):
            autoreset.append((env.cfg, "autoreset_mode", AutoresetMode.SAME_STEP))
        self._hooks = [workflow.pass_hook(self._run_pass), *autoreset]

        self._plan = ResetPlan()
        #: Each watches a stretch of a task's own ``step``, between its reset and its pass.
        self._gaps: list[Gap] = []
        self._late_entries: LateEntries | None = None
        #: Whether the task's own ``extras["final_obs"]`` is ours to fill, as its reset is put off.
        self._owes_final_obs = False
        self._final: tuple[Tree, Info] = (None, {})
        self._has_observed = False
        #: Kept only where a task's own ``step`` or ``reset`` could change it.
        self._pass_output: PassOutput | None = None
        self._checks_output = False
        self._reset_steps_physics = False

        observations, self.single_action_space = workflow.declared_spaces()
        with self._inference_context(), Hooks(autoreset):
            workflow.check_reset_route(self._observer)
            self.single_observation_space = fit_space(observations, self._sample_observation())

    def find_task(self) -> Any:
        return self._env

    def prepare_mode(self, mode: AutoresetMode, approximations: Approximations) -> None:
        if mode is not AutoresetMode.NEXT_STEP:
            self._observer.require_repeatable()
        if mode is AutoresetMode.SAME_STEP:
            commands = self._workflow.commands
            self._look_ahead = LookAhead(self._env, commands, self._observer, approximations)

    def expect_no_masked_resets(self) -> None:
        self._observer.keeps_passes = False

    def check_reset(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
        if rows is not None or all(map(is_isaac_code, (self.native.reset, self._env.reset))):
            refuse_options("Isaac Lab", options)
        check_seed_limit("Isaac Lab", seed, 2**32)
        if rows is not None and rows.is_partial:
            self._observer.require_repeatable()

    def why_no_masked_reset(self, rows: Rows | None = None) -> str | None:
        if not self._reset_steps_physics:
            return None
        return (
            f"{type(self._env).__name__}._reset_idx() steps the physics, for all rows. Every mode "
            "is exact as long as all rows end, and are reset, together."
        )

    def needs_masked_resets(self, mode: AutoresetMode, has_time_limit: bool) -> bool:
        return has_time_limit or mode is not AutoresetMode.SAME_STEP

    def full_reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        self._workflow.find_pass()
        self._observer.forget()
        self._deferred.clear()
        self._reset_point.start(ResetPlan())
        self._owes_final_obs, native_reset = False, self._env._reset_idx

        def reset_idx(*args: Any, **kwargs: Any) -> Any:
            return self._reset_noting_physics(lambda: native_reset(*args, **kwargs))

        noting: Hook = (self._env, "_reset_idx", reset_idx)
        obs, extras = self._call([noting], self.native.reset, seed=seed, options=options or None)
        return obs, self.info_from_extras(extras)

    def masked_reset(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        assert not isinstance(seed, list)
        workflow, observer = self._workflow, self._observer
        workflow.find_pass()
        self._owes_final_obs = False

        def reset_and_observe() -> Tree:
            if rows.is_partial:
                observer.check(workflow.observe)
                observer.require_repeatable()
            late = self._deferred.put_back(rows)
            ids = rows.ids.to(workflow.id_dtype, copy=True)
            reset = functools.partial(workflow.reset_between_steps, ids)
            self._reset_noting_physics(lambda: self._deferred.reset(reset, rows, [ids]))
            if rows.is_partial and (reason := self.why_no_masked_reset()):
                raise UnsupportedError(reason)
            if late is not None:
                workflow.catch_up(late)
                advance_interval_events(self._env, late)
            return observer.observe(workflow.observe)

        with self._inference_context():
            obs = observer.redo(rows, seed, reset_and_observe, workflow.has_custom_step())
        return obs, self.info_from_extras(self._env.extras)

    def step_and_reset(self, actions: Tree, plan: ResetPlan) -> Step:
        workflow, point = self._workflow, self._reset_point
        workflow.find_pass()
        self._observer.forget()
        self._plan, self._final = plan, (None, {})
        point.start(plan)
        hooks = point.hooks + self._update_hooks() if point.has_custom_step else point.hooks
        if plan.reset_ended:
            self._look_ahead.already_run.clear()
        has_flag = getattr(self._env.cfg, "compute_final_obs", False)
        self._owes_final_obs = has_flag and not plan.reset_ended
        if self._owes_final_obs:
            hooks = [*hooks, (self._env.cfg, "compute_final_obs", False)]
        if plan.restart is not None:
            with self._inference_context():
                hooks = hooks + self._before_filler(plan.restart)
        obs, *outcome, extras = self._call(
            hooks, self.native.step, workflow.native_actions(actions)
        )
        reward, terminated, truncated = workflow.outcome(*outcome)
        point.finish(terminated, truncated)
        if plan.reset_ended and point.ended:
            self._observer.require_repeatable()

        info = self.info_from_extras(extras)
        workflow.add_info(info, plan)
        final_obs, final_info = self._final
        if plan.reset_ended and point.ended:
            if late := self._late_entries:
                final_info = late.added_to(final_info, self._env.extras, extras, self.device)
            workflow.add_info(final_info, plan)
            final_info = select_rows(final_info, point.ended.mask)
        if plan.reset_ended:
            with self._inference_context():
                self._look_ahead.rehearse(workflow.observe)
        flags = (point.terminated, point.truncated)
        return Step(obs, plan.reward(reward), *flags, info, point.ended, final_obs, final_info)

    def _call(
        self, hooks: list[Hook], method: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        """Call ``step`` or ``reset``, noting how things stand before its observation pass."""
        self._has_observed, self._pass_output = False, None
        self._gaps, self._late_entries = [], None
        self._checks_output = self._workflow.returns_pass_output and not is_isaac_code(method)
        with self._inference_context(), Hooks(self._hooks + hooks):
            result = method(*args, **kwargs)
        output = self._pass_output
        if not self._has_observed or (output is not None and not output.is_returned_in(result[0])):
            self._observer.rule_out(
                "is not all done by its observation terms or _get_observations()"
            )
        return result

    def _run_pass(self, observe: Callable[[], Tree]) -> Tree:
        observer, point = self._observer, self._reset_point
        if point.is_resetting or observer.is_observing:
            return observe()
        if torch.is_inference_mode_enabled():
            self._inference_context = torch.inference_mode
        gaps, self._gaps = [gap for gap in self._gaps if gap.close()], []
        if late := self._late_entries:
            late.pause(self._env.extras)
        observer.forget()
        obs = observer.observe(observe, notes_reads=bool(gaps))
        if any(gap.feeds(observer.passes[-1].journal) for gap in gaps):
            observer.rule_out(
                "relies on code that step() runs between its reset and its observation (moving "
                "that into the observation would do)"
            )
        if self._owes_final_obs and (point.ended or self._plan.restart):
            self._workflow.give_own_final_obs(copy_tree(obs))
        if late:
            late.watch(self._env.extras)
        self._has_observed = True
        self._pass_output = PassOutput(obs) if self._checks_output else None
        return obs

    def _capture(self, ended: Rows) -> None:
        def look() -> tuple[Tree, Info]:
            obs = take_rows(self._workflow.observe(), ended.ids)
            return obs, self.info_from_extras(without_logs(self._env.extras))

        def observe_without_sensing() -> Tree:
            """A sensor refreshes once in a step, and has to see that step's events first."""
            with only_these_rows_sensed(self._env, torch.zeros_like(ended.mask)):
                return self._workflow.observe()

        self._observer.check(observe_without_sensing)
        self._observer.require_repeatable()
        with only_these_rows_sensed(self._env, ended.mask):
            self._final = self._look_ahead.look(ended, look)
        self._workflow.outdate_images()

    def _defer(self, ended: Rows | None) -> None:
        if self._plan.restart is not None:
            self._deferred.put_back(self._plan.restart)
        if ended is not None:
            self._deferred.add(ended)

    def _before_filler(self, rows: Rows) -> list[Hook]:
        hooks: list[Hook] = []
        if self._workflow.watches_episode_end():
            self._deferred.put_back(rows)
            hooks = self._workflow.end_episodes(rows.ids.to(self._workflow.id_dtype))
            self._deferred.add(rows)
        # Or the filler step would time out, and some tasks log or act on a time-out as it comes.
        self._env.episode_length_buf.masked_fill_(rows.mask, 0)
        return hooks

    def _reset_in_step(self, reset: Callable[[], T], env_ids: Any) -> T:
        restart = self._plan.restart
        result = self._reset_noting_physics(
            lambda: self._deferred.reset(reset, restart, [env_ids]) if restart else reset()
        )
        if self._reset_point.has_custom_step:  # What the stock step runs next is known.
            if self._plan.reset_ended:
                self._late_entries = LateEntries()
                self._late_entries.watch(self._env.extras)
            self._gaps = [Gap(self._observer.scope)]
        return result

    def _update_hooks(self) -> list[Hook]:
        """Tell where a task's own ``step`` updates its commands and applies its interval events."""

        def hook(name: str, manager: Any, method: str) -> Hook:
            update = getattr(manager, method)

            def call(*args: Any, **kwargs: Any) -> Any:
                is_update = name == "commands" or kwargs.get("mode", *args[:1]) == "interval"
                if not is_update or self._observer.is_observing or self._reset_point.is_resetting:
                    return update(*args, **kwargs)
                if self._plan.reset_ended:
                    self._look_ahead.already_run.add(name)
                if self._gaps:  # A look and a masked reset run this update too, so it is no gap.
                    self._gaps[-1].close()
                result = update(*args, **kwargs)
                if self._gaps:
                    self._gaps.append(Gap(self._observer.scope))
                return result

            return manager, method, call

        env, hooks = self._env, []
        if self._workflow.commands is not None:
            hooks.append(hook("commands", env.command_manager, "compute"))
        if interval_events(env):
            hooks.append(hook("interval_events", env.event_manager, "apply"))
        return hooks

    def _reset_noting_physics(self, reset: Callable[[], T]) -> T:
        before = self._physics_clock()
        result = reset()
        self._reset_steps_physics |= self._physics_clock() != before
        return result

    def _physics_clock(self) -> int:
        sim = self._env.sim
        if hasattr(sim, "get_physics_step_count"):
            return int(sim.get_physics_step_count())
        return int(sim.current_time_step_index)

    def _sample_observation(self) -> Tree:
        """An observation to fit the space to. A reset here would change the user's first one."""

        def sample(warm_up: Callable[[], Any]) -> Tree:
            warm_up()
            return self._observer.verify(self._workflow.observe)

        managers = [f"{name}_manager" for name in (*_EPISODE_MANAGERS, "observation")]
        whole_task, failure = task_scope(self._env, managers), None
        for warm_up in self._workflow.warm_ups():
            try:
                return self._observer.look(functools.partial(sample, warm_up), whole_task)
            except Exception as error:
                failure = error
        raise UnsupportedError(
            f"{type(self._env).__name__} cannot observe before its first reset ({failure!r}), so "
            "its true observation space is unknown. Make it with gym.make(), call reset() once, "
            "and pass it to gymvec_compat.wrap()."
        ) from failure
