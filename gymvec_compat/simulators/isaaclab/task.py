"""What is particular to Isaac Lab's envs of every kind."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.spaces import Space, fit_space
from gymvec_compat.arrays.trees import Tree, copy_tree
from gymvec_compat.core.autoreset import ResetPlan
from gymvec_compat.core.options import Approximations
from gymvec_compat.core.profile import Profile
from gymvec_compat.core.reset_arguments import check_seed_limit, refuse_options
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.isaaclab.after_reset import (
    Commands,
    advance_interval_events,
    interval_events,
)
from gymvec_compat.simulators.isaaclab.caches import Caches, Unread, mark_unread
from gymvec_compat.simulators.isaaclab.cleared import ClearedBuffers
from gymvec_compat.simulators.isaaclab.look_ahead import LookAhead
from gymvec_compat.simulators.isaaclab.scene import task_scope
from gymvec_compat.simulators.isaaclab.stock_terms import is_env_method
from gymvec_compat.simulators.reset_point.calls import ResetCall
from gymvec_compat.simulators.reset_point.reset_buf import ResetBufTask
from gymvec_compat.state.hooks import Hook, call_after, do_nothing
from gymvec_compat.state.saved_rows import RowSaver
from gymvec_compat.state.tensors import may_have_changed, version_of

TESTED_VERSIONS = "2.3.2 and 3.0.0"
EPISODE_MANAGERS = tuple(
    f"{name}_manager" for name in ("action", "command", "event", "reward", "termination")
)


class IsaacLabTask(ResetBufTask):
    """``outer`` is the env that the user gave, if that is not the one that resets and observes."""

    #: The method that observes, such as ``observation_manager.compute``.
    pass_path: str
    #: The last method that ``step`` calls before its reset, such as ``reward_manager.compute``.
    rewards_path: tuple[str | None, str]
    #: The attributes that ``step`` returns and a reset may clear, beside the flags; and the flags.
    outcome_names: tuple[str, ...] = ("reward_buf",)
    flag_names: tuple[str, ...] = ("reset_terminated", "reset_time_outs")
    #: The dtype of the ids with which the env calls its own ``_reset_idx``.
    id_dtype = torch.int32
    commands: Commands | None = None
    _approximations: Approximations

    def __init__(self, env: Any, user_profile: Profile, outer: Any = None) -> None:
        needed = ("_reset_idx", "episode_length_buf", "extras", "scene", "sim")
        if missing := [name for name in needed if not hasattr(env, name)]:
            raise UnsupportedError(
                f"This Isaac Lab env lacks {', '.join(missing)}. Use a version that gymvec-compat "
                f"is tested with: {TESTED_VERSIONS}."
            )
        if not hasattr(env.sim, "consume_reset_request"):
            self.id_dtype = torch.int64  # Isaac Lab 2
        observing, episodes = (
            task_scope(env, m) for m in (["observation_manager"], EPISODE_MANAGERS)
        )
        super().__init__(env, self.pass_path, user_profile, observing, episodes, outer)
        self._caches, self._cleared = Caches(env), ClearedBuffers(env)
        #: The caches as they were before the last pass, which a masked reset takes back.
        self._unread: Unread = []
        #: The updates that a task's own ``step`` has run before its reset, in this step.
        self._already_run: set[str] = set()
        #: Whether ``cfg.compute_final_obs`` is ours to serve in this step, as the reset is held.
        self._serves_final_obs = self._owes_final_obs = False
        #: The step counters of the rows whose reset is held, to see that nothing else resets them.
        self._held_lengths: tuple[Rows, torch.Tensor] | None = None
        self.find_methods()

    def find_methods(self) -> None:
        super().find_methods()
        route = getattr(self.env, "_reset_envs_from_buffer", None)
        is_stock_step = is_env_method(self.env.step) and (route is None or is_env_method(route))
        self.is_stock = is_stock_step and not self.has_own_profile

    def declared_spaces(self) -> tuple[Space | None, Space]:
        """The observation and action spaces of one row, as far as they can be trusted."""
        return None, self.native.single_action_space

    def spaces(self, observe: Callable[[], Tree]) -> tuple[Space, Space]:
        """A reset here would change the user's first one, so all is tried out and taken back."""
        env, (observations, actions) = self.env, self.declared_spaces()
        ids = torch.arange(self.num_envs, dtype=self.id_dtype, device=self.device)
        whole_task, failure = task_scope(env, [*EPISODE_MANAGERS, "observation_manager"]), None

        def sample(warm_up: Callable[[], Any]) -> Tree:
            warm_up()
            return self.observer.verify(observe)

        for warm_up in (lambda: None, lambda: env._get_dones(), lambda: env._reset_idx(ids)):
            unread, journal = self._caches.unread(), self.observer.watching(whole_task)
            try:
                obs = self.observer.run_and_undo(functools.partial(sample, warm_up), journal)
            except Exception as error:
                failure = error
            else:
                return fit_space(observations, obs), self.profile.action_space or actions
            finally:
                mark_unread(unread)
        raise UnsupportedError(
            f"{type(env).__name__} cannot observe before its first reset ({failure!r}), so "
            "its true observation space is unknown. Make it with gym.make(), call reset() once, "
            "and pass it to gymvec_compat.wrap()."
        ) from failure

    def prepare_mode(self, mode: AutoresetMode, approximations: Approximations) -> None:
        self._approximations = approximations
        if mode is AutoresetMode.SAME_STEP or (
            mode is AutoresetMode.DISABLED and not self.is_stock
        ):
            _ = self._look_ahead  # It refuses the events that it cannot try out.

    @functools.cached_property
    def _look_ahead(self) -> LookAhead:
        return LookAhead(self.env, self.commands, self._caches, self.observer, self._approximations)

    def check_reset(self, rows: Rows | None, seed: Any, options: dict[str, Any]) -> None:
        if rows is not None or all(map(is_env_method, (self.native.reset, self.env.reset))):
            refuse_options("Isaac Lab", options)
        check_seed_limit("Isaac Lab", seed, 2**32)

    def forget_episodes(self) -> None:
        super().forget_episodes()
        self._leave_step()  # An exception may have cut it short.

    # The step, in the order in which things happen.

    def step_hooks(self, plan: ResetPlan, reach_reset_point: Callable[[], None]) -> list[Hook]:
        """Isaac Lab's step runs: physics, flags, rewards, reset, commands, events, observation.

        The main hook follows the rewards. In plain Same-Step it only keeps copies of the flags:
        ``reset_buf`` stays as it is, and the look waits for the step's call of ``_reset_idx``.
        """
        env, (manager, name) = self.env, self.rewards_path
        owner = env if manager is None else getattr(env, manager)
        compute_rewards = getattr(owner, name)
        is_button_pressed = getattr(env.sim, "consume_reset_request", do_nothing)
        computes_final_obs = getattr(env.cfg, "compute_final_obs", False)
        is_point_early = self._is_reset_point_early(plan, computes_final_obs)
        recorder = self.recorder() if is_point_early and plan.reset_ended else None

        def rewards(*args: Any, **kwargs: Any) -> Any:
            if self.is_resetting or self.flags is not None:  # inside a reset, or a second call
                return compute_rewards(*args, **kwargs)
            asked, version = env.reset_buf, version_of(env.reset_buf)
            reward = compute_rewards(*args, **kwargs)
            if env.reset_buf is not asked or may_have_changed(asked, version):
                self._check_reset_buf()
            terminated, truncated = self.native_flags()
            # A visualiser's reset button ends every running episode, as it does in the bare env.
            if is_pressed := bool(is_button_pressed()):
                terminated = terminated | ~truncated
            flags = self.record_flags(plan, terminated, truncated)  # Copies, kept in self.flags.
            # The rest is for other modes, time limits, compute_final_obs and that button.
            if is_pressed or plan.moves_resets:
                self.rewrite_reset_buf(includes_held_rows=not (plan.reset_ended or is_point_early))
            if is_pressed or plan.cut is not None or plan.end_together:
                self.raise_flags(*flags)
            if is_point_early and recorder is None:
                reach_reset_point()
            return reward

        self.flags, self._held_lengths = None, None
        self._already_run.clear()
        hooks: list[Hook] = [(owner, name, rewards), (env.sim, "consume_reset_request", do_nothing)]
        if recorder is not None:
            hooks.append(call_after(recorder, "record_post_step", reach_reset_point))
        if hasattr(env.cfg, "autoreset_mode"):  # The plan says which rows are reset.
            hooks.append((env.cfg, "autoreset_mode", AutoresetMode.SAME_STEP))
        self._serves_final_obs = computes_final_obs and not plan.reset_ended
        if self._serves_final_obs:
            hooks.append((env.cfg, "compute_final_obs", False))
        if plan.restart is not None:
            with self.inference_context():
                hooks += self.before_filler(plan.restart)
        return hooks

    def _is_reset_point_early(self, plan: ResetPlan, computes_final_obs: bool) -> bool:
        """As a rule it is the call of ``_reset_idx``, unless ``step`` acts on the rows before."""
        if plan.reset_ended:
            # With that setting Isaac Lab observes before its reset, and observing changes state.
            return computes_final_obs
        return not self.is_stock or self.acts_on_reset_ids()

    def _check_reset_buf(self) -> None:
        terminated, truncated = self.native_flags()
        if not torch.equal(self.env.reset_buf.bool(), terminated | truncated):
            raise self.flags_refusal("changed reset_buf while it computed rewards")

    def before_filler(self, rows: Rows) -> list[Hook]:
        # Or the filler step would time out, and some tasks log or act on a time-out as it comes.
        self.env.episode_length_buf.masked_fill_(rows.mask, 0)
        return []

    def native_actions(self, actions: Tree) -> Tree:
        return column_for_discrete(self.native.single_action_space, actions)

    def native_flags(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.env.reset_terminated, self.env.reset_time_outs

    def raise_flags(self, terminated: torch.Tensor, truncated: torch.Tensor) -> None:
        """Show the task the flags that we have added, for its logs."""
        self.env.reset_terminated |= terminated
        self.env.reset_time_outs |= truncated

    def look(self, ended: Rows | None, observe: Callable[[], Tree]) -> tuple[Tree, Info]:
        """The ``ended`` rows of the final observation, and the extras as they are then."""
        assert ended is not None
        keep = functools.partial(self.copy_obs_and_info, ended=ended)
        final = self._look_ahead.look(ended, observe, keep, self._already_run)
        self._make_cameras_render_again()  # The look has used this step's frame.
        return final

    def hold_resets(self, restart: Rows | None, ended: Rows | None) -> None:
        self.env.reset_buf = self.ended_mask.clone()  # A late reset may read it.
        super().hold_resets(restart, ended)
        self.env.reset_buf = self.mask_to_reset.clone()
        self._owes_final_obs = self._serves_final_obs and bool(restart or ended)
        if ended is not None and not self.is_stock:
            self._held_lengths = ended, self.env.episode_length_buf[ended.ids]

    def run_reset(self, call: ResetCall) -> Any:
        """Run the env's reset, and put the reward back if the reset has changed it."""
        clock = self._physics_clock()
        # The flags too for a task's own step, which may read them. Otherwise our copies serve.
        names = self.outcome_names + (() if self.is_stock else self.flag_names)
        with self._cleared.resetting(names if self.flags else ()):
            result = super().run_reset(call)
        self.physics.has_stepped |= self._physics_clock() != clock
        return result

    def run_pass(self, *args: Any, **kwargs: Any) -> Any:
        self._cleared.show(cleared=True)
        obs = super().run_pass(*args, **kwargs)
        self._cleared.show(cleared=False)
        return obs

    def updates_after_reset(self) -> Iterator[Hook]:
        """A task's own step may run them before its reset, and then the look must not."""

        def noting(name: str, update: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            is_update = name == "commands" or kwargs.get("mode", *args[:1]) == "interval"
            if is_update and not (self.observer.is_observing or self.is_resetting):
                self._already_run.add(name)
            return update(*args, **kwargs)

        if self.commands is not None:
            commands = self.env.command_manager
            yield commands, "compute", functools.partial(noting, "commands", commands.compute)
        if interval_events(self.env):
            events = self.env.event_manager
            yield events, "apply", functools.partial(noting, "interval_events", events.apply)

    def before_pass(self) -> None:
        if self.observer.keeps_passes:
            self._unread = self._caches.unread()

    def after_pass(self, obs: Tree) -> None:
        if self._owes_final_obs:
            self.give_native_final_obs(copy_tree(obs))

    def give_native_final_obs(self, obs: Tree) -> None:
        """Put ``obs`` where ``cfg.compute_final_obs`` would, for a task that reads it."""
        self.env.extras["final_obs"] = obs

    def end_step(
        self, plan: ResetPlan, observe: Callable[[], Tree], info: Info, final_info: Info | None
    ) -> None:
        self._leave_step()
        if self._held_lengths is not None:
            rows, lengths = self._held_lengths
            if (self.env.episode_length_buf[rows.ids] < lengths).any():
                raise self.flags_refusal(f"reset rows {rows} without _reset_idx()")
        if plan.reset_ended:  # Try a look after the first step, so that a refusal comes early.
            self._look_ahead.rehearse_once(observe)

    def _leave_step(self) -> None:
        self.flags, self._owes_final_obs = None, False
        self._cleared.end_step()

    # A masked reset.

    def reset_rows(self, rows: Rows, like: ResetCall | None = None) -> Any:
        like = like or self.reset_call
        if like is None or not like.names_rows:
            like = self.call_with(torch.zeros(0, dtype=self.id_dtype, device=self.device))
        return super().reset_rows(rows, like)

    def reset_between_steps(self, rows: Rows) -> None:
        """Rows that have ended also get the updates that follow a reset inside ``step``."""
        mark_unread(self._unread)
        late = self.deferred.put_back(rows)
        self.deferred.reset(functools.partial(self.reset_as_step_does, rows), rows)
        if late is not None:
            if self.commands is not None:
                self.commands.update_rows(late, self._save_commands)
            advance_interval_events(self.env, late)

    @functools.cached_property
    def _save_commands(self) -> RowSaver:
        assert self.commands is not None
        return RowSaver(self.commands.scope, self.observer.save_rows.axes)

    def reset_as_step_does(self, rows: Rows) -> None:
        """The env's ``reset`` would also run every row's actuator models again."""
        self.reset_rows(rows)
        self.env.sim.forward()
        self._make_cameras_render_again()
        for _ in range(self._renders_after_reset()):
            self.env.sim.render()

    def recorder(self) -> Any:
        """The recorder manager, if it records anything."""
        recorder = getattr(self.env, "recorder_manager", None)
        return recorder if recorder is not None and recorder.active_terms else None

    def acts_on_reset_ids(self) -> bool:
        """Whether the stock ``step`` does more for the rows of ``reset_buf`` than reset them."""
        return self.recorder() is not None or self._renders_after_reset() > 0

    def _renders_after_reset(self) -> int:
        env = self.env
        # Up to 2.3.0 there was only the switch.
        once = int(getattr(env.cfg, "rerender_on_reset", False))
        if not (count := getattr(env.cfg, "num_rerenders_on_reset", once)):
            return 0
        has_rtx = getattr(env.sim, "has_rtx_sensors", lambda: getattr(env, "has_rtx_sensors", 0))
        return count if has_rtx() else 0

    def _make_cameras_render_again(self) -> None:
        """RTX keeps its frame until the physics steps, or until this counter moves."""
        sim = self.env.sim
        if self.env.scene.sensors and hasattr(sim, "_render_generation"):
            sim._render_generation += 1

    def _physics_clock(self) -> int:
        sim = self.env.sim
        if hasattr(sim, "get_physics_step_count"):
            return int(sim.get_physics_step_count())
        return int(sim.current_time_step_index)


def column_for_discrete(space: Space, actions: Tree) -> Tree:
    """Isaac Lab's tasks take a Discrete action as a column, of shape ``(N, 1)``."""
    if type(space) is spaces.Box:
        return actions
    if isinstance(space, spaces.Dict):
        return {key: column_for_discrete(sub, actions[key]) for key, sub in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(column_for_discrete, space, actions))
    return actions.unsqueeze(1) if isinstance(space, spaces.Discrete) else actions
