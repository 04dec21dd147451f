"""The vector env that ``wrap`` and ``make_vec`` return: a simulator, a mode and a boundary."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from gymvec_compat.arrays.info import episode_entries, select_rows
from gymvec_compat.arrays.rows import Rows, take_rows
from gymvec_compat.arrays.spaces import check_array_space
from gymvec_compat.arrays.transfer import resolve_device
from gymvec_compat.arrays.trees import Tree, copy_tree
from gymvec_compat.core.actions import ActionReader
from gymvec_compat.core.autoreset import ResetPlan, Step, WaitingRows, plan_step
from gymvec_compat.core.layers import OwnLayer
from gymvec_compat.core.options import MOST_STEPS, NO_MASKED_RESETS, Approximations, Options
from gymvec_compat.core.outputs import Outputs
from gymvec_compat.core.reset_arguments import Seed, parse_reset_options, parse_seed
from gymvec_compat.core.resets import Resets
from gymvec_compat.core.set_state import CounterWatch
from gymvec_compat.core.simulator import Simulator, check_complete
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.hooks import Hooks, outside_inference_mode

_NEVER_RESET = "The env has not been reset yet."
_INTERRUPTED = "An earlier call failed inside the simulator, so its state is unknown."
_EVALUATED = (
    "evaluate() has run on this env, so the episodes that you last observed are gone. A trainer "
    "resets through its own adapter: see 'Between training iterations' in docs/evaluation.md."
)


class ConvertedEnv(OwnLayer, VectorEnv[Any, Any, Any]):
    """A simulator in the autoreset mode and array type of the caller's choice.

    :func:`gymvec_compat.wrap` and ``gymnasium.make_vec`` make one. It is their result's
    ``unwrapped``. A property that the task cannot answer raises ``AttributeError``.

    Attributes:
        device: The simulator's device.
        output_device: Where returned arrays live.
        autoreset_mode: As in ``metadata``.
        array_type: ``"torch"`` or ``"numpy"``.
        final_obs_format: ``"dense"`` or ``"object"``.
        masked_resets: Whether :meth:`reset` takes a ``"reset_mask"``.

    Example:
        >>> import gymnasium as gym, gymvec_compat.auto
        >>> with gym.make_vec("GymvecCompat/Cartpole-v0", num_envs=4) as envs:
        ...     isinstance(envs, gymvec_compat.ConvertedEnv), envs.autoreset_mode.value
        (True, 'SameStep')
    """

    def __init__(self, simulator: Simulator, options: Options) -> None:
        check_complete(simulator)
        self._simulator = simulator
        self.device = resolve_device(simulator.device)
        self.num_envs = int(simulator.num_envs)
        self.array_type = options.array_type
        self.final_obs_format = options.final_obs_format
        self.autoreset_mode = options.autoreset_mode
        self.masked_resets = options.masked_resets
        self.metadata = copy.deepcopy(dict(getattr(self.native, "metadata", {})))
        self.metadata["autoreset_mode"] = self.autoreset_mode
        self.render_mode = getattr(self.native, "render_mode", None)

        actions = check_array_space(simulator.single_action_space)
        observations = check_array_space(simulator.single_observation_space)
        self._read_actions = ActionReader(
            actions, self.num_envs, self.device, options.action_bounds
        )
        self._outputs = Outputs(observations, self.device, options)
        self.output_device = self._outputs.device
        self.single_observation_space = self._outputs.space
        self.single_action_space = self._read_actions.space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

        self._task = simulator.find_task()
        self._waiting, self._counter_watch = WaitingRows(), CounterWatch(self._task)
        self._resets = Resets(simulator, self.device, self.masked_resets)
        self._approximations = Approximations(options.approximate)
        limits = (options.max_episode_steps, simulator.wrapper_time_limit)
        self._step_limit = min(filter(None, limits), default=None)
        self._elapsed = torch.zeros(self.num_envs, dtype=torch.long, device=self.device)
        #: The rows that a ``TimeLimit`` wrapper ends in this step.
        self._cut: torch.Tensor | None = None
        self._shown: Tree = None
        self._needs_full_reset: str | None = _NEVER_RESET
        #: Whether the caller has stepped since its last full reset.
        self._is_mid_run = False
        #: The task's step counters, for the reset with which an interrupted run goes on.
        self._stagger: torch.Tensor | None = None

        simulator.prepare_mode(self.autoreset_mode, self._approximations)
        if not self.masked_resets:
            simulator.expect_no_masked_resets()
        if reason := self._why_mode_is_inexact():
            self._use_full_reset(reason)

    @outside_inference_mode
    def reset(
        self, *, seed: Seed = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset every row, or those of ``options["reset_mask"]``.

        Args:
            seed: One integer. With a mask it governs that reset alone. Or a list with one for each
                row, which costs a masked reset for each where rows share a generator.
            options: ``"reset_mask"`` holds one boolean for each row. ``"set_state"`` is a function
                that gets the rows' indices, and writes their state between the task's reset and
                its observation. The rest goes to the task.

        Returns:
            The observation of all rows, and info. After a masked reset ``info["final_obs"]`` holds
            what the rows of ``info["_final_obs"]`` showed before it.

        Example:
            >>> import gymnasium as gym, gymvec_compat.auto
            >>> envs = gym.make_vec("GymvecCompat/Cartpole-v0", num_envs=2)
            >>> before, info = envs.reset(seed=0)
            >>> after, info = envs.reset(options={"reset_mask": [True, False]})
            >>> (after["policy"] == before["policy"]).all(dim=1)
            tensor([False,  True])
        """
        self._check_open("reset")
        seed = parse_seed(seed, self.num_envs)
        mask, options = parse_reset_options(options, self.num_envs)
        if mask is not None and not self.masked_resets:
            raise UnsupportedError(NO_MASKED_RESETS)
        if mask is None or (self._needs_full_reset and mask.all()):
            return self._full_reset(seed, options)
        self._check_running("a masked reset")
        rows = self._waiting.rows_of(mask.to(self.device))
        if rows is None:
            return self._outputs.deliver(self._shown, (), {})
        return self._masked_reset(rows, seed, options)

    @outside_inference_mode
    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Step every row. What happens to one that ends depends on ``autoreset_mode``.

        - Same-Step: it is reset now. Its final observation is in ``info["final_obs"]``, and its
          last info in ``info["final_info"]``.
        - Next-Step: it shows its final observation. The next step resets it, whatever its action.
        - Disabled: it shows its final observation, and must be reset before the next step.

        Args:
            actions: One for each row: tensors on any device, NumPy arrays or lists.

        Returns:
            Observation, reward, terminated, truncated and info. No later call changes them.

        Raises:
            gymnasium.error.ResetNeeded: Before the first reset, after ``evaluate``, or while a row
                waits in Disabled.

        Example:
            >>> import gymnasium as gym, gymvec_compat.auto
            >>> envs = gym.make_vec("GymvecCompat/Cartpole-v0", num_envs=2, max_episode_steps=1)
            >>> _ = envs.reset(seed=0)
            >>> obs, reward, terminated, truncated, info = envs.step(envs.action_space.sample())
            >>> truncated, info["final_obs"]["policy"].shape
            (tensor([True, True]), torch.Size([2, 4]))
        """
        self._check_open("step")
        self._check_running("step")
        plan = plan_step(self.autoreset_mode, self._waiting)
        actions = self._read_actions(actions, plan.restart)  # Only Next-Step has rows to restart.
        if plan.restart is not None:
            self._counter_watch.check(plan.restart)
        reason = self._why_mode_is_inexact()
        plan.end_together = reason is not None and "full_reset" in self._approximations

        self._needs_full_reset = _INTERRUPTED  # Cleared below, unless the step raises.
        self._is_mid_run = True
        plan.cut = self._cut
        if self._step_limit is not None:
            due = self._elapsed.add_(1) >= min(self._step_limit, MOST_STEPS)
            plan.cut = due if self._cut is None else due | self._cut
        step = self._simulator.step_and_reset(actions, plan)
        if reason and step.ended and (plan.end_together or step.ended.is_partial):
            self._use_full_reset(reason)

        final_rows = step.ended if plan.reset_ended else None
        self._waiting.set(None if plan.reset_ended else step.ended)
        self._restart_clocks(final_rows or plan.restart)
        self._mark_counters()
        self._complete_info(step, plan)
        self._shown = step.obs
        values = (step.reward, step.terminated, step.truncated)
        # This copies the observation, and builds info["final_obs"] around the ended rows.
        result = self._outputs.deliver(step.obs, values, step.info, final_rows, step.final_obs)
        self._needs_full_reset = None
        return result

    @outside_inference_mode
    def render(self) -> Any:
        """What the simulator's own ``render`` returns."""
        self._check_open("render")
        return self._simulator.render()

    def close_extras(self, **kwargs: Any) -> None:
        self._shown = None
        self._simulator.close()

    @property
    def native(self) -> Any:
        """The simulator's own env."""
        return self._simulator.native

    @property
    def cfg(self) -> Any:
        """The task's config."""
        return self._task.cfg

    @property
    def max_episode_steps(self) -> int | None:
        """The further time limit, if one was set."""
        return self._step_limit

    @property
    def max_episode_length(self) -> int:
        """The task's own time limit in steps. ``max_episode_steps`` does not change it."""
        return int(self._task.max_episode_length)

    @property
    def step_dt(self) -> float:
        """Seconds of simulated time in a step."""
        return float(self._task.step_dt)

    @property
    def finite_horizon(self) -> bool:
        """Whether the task's own time-outs end its return, so that they are not bootstrapped."""
        if hasattr(self._task, "finite_horizon"):
            return bool(self._task.finite_horizon)
        return bool(self._task.cfg.is_finite_horizon)

    @property
    def episode_length_buf(self) -> torch.Tensor:
        """The task's live step counters. Setting them staggers its time-outs."""
        counters: torch.Tensor = self._task.episode_length_buf
        return counters

    @episode_length_buf.setter
    def episode_length_buf(self, value: Any) -> None:
        counters, value = self.episode_length_buf, torch.as_tensor(value)
        if value.shape != counters.shape:
            raise ValueError(
                f"episode_length_buf was given shape {tuple(value.shape)}. Pass one count for "
                f"each row: shape {tuple(counters.shape)}."
            )
        with torch.inference_mode(counters.is_inference()):
            counters.copy_(value)
        self._counter_watch.mark()

    def _converted(self) -> list[Any]:
        return self._simulator.attribute_owners()

    @contextmanager
    def _evaluating(self) -> Iterator[bool]:
        """Within this, an evaluation runs. Says whether that interrupts a run of the caller's."""
        counters = self.episode_length_buf.clone() if hasattr(self, "episode_length_buf") else None
        interrupts, stagger = self._is_mid_run, self._stagger
        if not self._needs_full_reset and counters is not None and counters.min() < counters.max():
            waiting = self._waiting.mask
            stagger = counters if waiting is None else counters.masked_fill(waiting, 0)
        self._stagger = None
        try:
            yield interrupts
        finally:
            self._is_mid_run, self._stagger = interrupts, stagger
            self._needs_full_reset = _EVALUATED
            if counters is not None and not self.closed:
                self.episode_length_buf = counters

    def _cutting(self, rows: torch.Tensor) -> Hooks:
        """Within this, a step truncates the rows of this mask as ``max_episode_steps`` would."""
        rows = rows.to(self.device)
        return Hooks([(self, "_cut", rows if self._cut is None else rows | self._cut)])

    def _full_reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        self._resets.check(None, seed, options)
        self._needs_full_reset = _INTERRUPTED
        self._shown, info = self._resets.full(seed, options, self._shown)
        if isinstance(seed, int):
            super().reset(seed=seed)
        self._waiting.remove(None)
        self._elapsed.zero_()
        if self._stagger is not None and seed is None and not options:
            self.episode_length_buf = self._stagger
        self._is_mid_run, self._stagger = False, None
        result = self._outputs.deliver(self._shown, (), info)
        self._needs_full_reset = None
        return result

    def _masked_reset(
        self, rows: Rows, seed: Seed, options: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        self._resets.check(rows, seed, options)
        is_plain = seed is None and not options
        reason = self._simulator.why_no_masked_reset(rows if is_plain else None)
        if reason and rows.is_partial:
            self._use_full_reset(reason)
            rows = Rows.all(self.num_envs, self.device)

        self._shown = copy_tree(self._shown)
        final_obs = take_rows(self._shown, rows.ids)
        self._needs_full_reset = _INTERRUPTED
        info = self._resets.masked(rows, seed, options, self._shown)
        self._waiting.remove(rows.mask)
        self._restart_clocks(rows)
        self._mark_counters()
        result = self._outputs.deliver(self._shown, (), info, rows, final_obs)
        self._needs_full_reset = None
        return result

    def _mark_counters(self) -> None:
        if self.autoreset_mode is AutoresetMode.NEXT_STEP and self._waiting.mask is not None:
            self._counter_watch.mark()

    def _complete_info(self, step: Step, plan: ResetPlan) -> None:
        info = step.info
        if step.ended and plan.reset_ended:
            # An env may write its episodes' statistics only as it resets them.
            statistics = select_rows(episode_entries(info), step.ended.mask)
            info["final_info"], info["_final_info"] = step.final_info | statistics, step.ended.mask
        if step.ended and plan.own_time_outs is not None and getattr(self, "finite_horizon", False):
            # The task's own time-outs end its return, but trainers must bootstrap from ours.
            cut_short = step.truncated & ~plan.own_time_outs
            info["cut_short"] = cut_short | info.get("cut_short", False)
        # Tasks in the style of legged_gym write this in their reset.
        time_outs = info.get("time_outs") if plan.moves_resets else None
        if isinstance(time_outs, torch.Tensor) and time_outs.shape == step.truncated.shape:
            info["time_outs"] = step.truncated.to(time_outs.dtype, copy=True)

    def _restart_clocks(self, rows: Rows | None) -> None:
        if rows is not None and self._step_limit is not None:
            self._elapsed.masked_fill_(rows.mask, 0)

    def _why_mode_is_inexact(self) -> str | None:
        """Asked before each step, since a simulator may learn of a reason as it runs."""
        simulator = self._simulator
        has_limit = self._step_limit is not None or self._cut is not None
        if self.num_envs > 1 and simulator.needs_masked_resets(self.autoreset_mode, has_limit):
            return simulator.why_no_masked_reset()
        return None

    def _use_full_reset(self, reason: str) -> None:
        effect = "all rows are reset together, and running ones count as truncated"
        self._approximations.use("full_reset", reason, effect)

    def _check_open(self, call: str) -> None:
        if self.closed:
            raise ClosedEnvironmentError(f"{call}() was called after close(). Make a new env.")

    def _check_running(self, call: str) -> None:
        if self._needs_full_reset:
            raise ResetNeeded(f"{self._needs_full_reset} Call reset() with no mask before {call}.")
