"""The vector env that ``wrap`` and ``make_vec`` return: a simulator, a mode and a boundary."""

import copy
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from gymvec_compat.core.actions import ActionReader
from gymvec_compat.core.approximations import Approximations
from gymvec_compat.core.interrupts import open_changes, unwind
from gymvec_compat.core.modes import MODES
from gymvec_compat.core.options import Options
from gymvec_compat.core.outputs import Outputs
from gymvec_compat.core.reset_arguments import parse_reset_options, parse_seed
from gymvec_compat.core.rows import Rows, copy_rows, take_rows
from gymvec_compat.core.simulator import PlannedSimulator, Seed
from gymvec_compat.core.spaces import check_array_space, layout_mismatch
from gymvec_compat.core.task_attributes import TaskAttributes
from gymvec_compat.core.trees import Tree, copy_tree
from gymvec_compat.errors import UnsupportedError

P = ParamSpec("P")
R = TypeVar("R")

_NEVER_RESET = "The env has not been reset yet."
_INTERRUPTED = "An earlier call failed inside the simulator, so its state is unknown."


def outside_inference_mode(function: Callable[P, R]) -> Callable[P, R]:
    """Tensors made in inference mode cannot be changed outside it, so never keep one.

    Every call into a simulator passes here, so this is also where no hook outlives an exception.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        depth = open_changes()
        try:
            if not torch.is_inference_mode_enabled():
                return function(*args, **kwargs)
            with torch.inference_mode(False), torch.no_grad():
                return function(*args, **kwargs)
        except BaseException:
            unwind(depth)
            raise

    return call


class ConvertedEnv(TaskAttributes, VectorEnv[Any, Any, Any]):
    """A simulator in the autoreset mode and array type of the caller's choice."""

    def __init__(self, simulator: PlannedSimulator, options: Options) -> None:
        self._simulator = simulator
        self._task = simulator.task
        self._mode = MODES[options.autoreset_mode]()
        self._approximations = Approximations(options.approximate)
        self._read_actions = ActionReader(
            check_array_space(simulator.single_action_space),
            simulator.num_envs,
            simulator.device,
            options.action_bounds,
        )
        self._outputs = Outputs(
            check_array_space(simulator.single_observation_space), simulator.device, options
        )
        limits = (options.max_episode_steps, simulator.max_episode_steps)
        self._step_limit = min(filter(None, limits), default=None)
        self._elapsed = torch.zeros(simulator.num_envs, dtype=torch.long, device=simulator.device)
        self._shown: Tree = None
        self._needs_full_reset: str | None = _NEVER_RESET

        #: The simulator's own env.
        self.native = simulator.native
        #: The simulator's device.
        self.device = simulator.device
        #: Where returned arrays live.
        self.output_device = self._outputs.device
        self.array_type = options.array_type
        self.final_obs_format = options.final_obs_format
        self.autoreset_mode = options.autoreset_mode
        self.num_envs = simulator.num_envs
        self.metadata = copy.deepcopy(dict(getattr(self.native, "metadata", {})))
        self.metadata["autoreset_mode"] = self.autoreset_mode
        self.render_mode = getattr(self.native, "render_mode", None)
        self.single_observation_space = self._outputs.space
        self.single_action_space = self._read_actions.space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

        simulator.prepare(self.autoreset_mode, self._approximations)
        if obstacle := self._mode_obstacle():
            self._use_full_reset(obstacle)

    @outside_inference_mode
    def reset(
        self, *, seed: Seed = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset every row, or those of ``options["reset_mask"]``."""
        self._check_open("reset")
        seed = parse_seed(seed, self.num_envs, self._simulator.seeds_each_row)
        mask, options = parse_reset_options(options, self.num_envs)
        if mask is None or (self._needs_full_reset and mask.all()):
            return self._reset_all(seed, options)
        self._check_running("a masked reset")
        rows = self._mode.rows_of(mask.to(self.device))
        if rows is None:
            return self._outputs.deliver(self._shown, (), {})
        return self._reset_rows(rows, seed, options)

    @outside_inference_mode
    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._check_open("step")
        self._check_running("step")
        plan = self._mode.plan()
        actions = self._read_actions(actions, plan.restart)
        obstacle = self._mode_obstacle()
        plan.end_together = obstacle is not None and "full_reset" in self._approximations

        self._needs_full_reset = _INTERRUPTED
        if self._step_limit is not None:
            plan.cut = self._elapsed.add_(1) >= self._step_limit
        step = self._simulator.step(actions, plan)
        if obstacle and step.ended and (plan.end_together or step.ended.is_partial):
            self._use_full_reset(obstacle)
        self._mode.stepped(step.ended)
        final_rows = step.ended if plan.reset_ended else None
        self._restart_clocks(final_rows or plan.restart)
        if final_rows is not None:
            step.info["final_info"] = step.final_info
            step.info["_final_info"] = final_rows.mask
        if step.ended and plan.own_time_outs is not None and getattr(self, "finite_horizon", False):
            # The task's own time-outs end its return, but trainers must bootstrap from ours.
            cut_short = step.truncated & ~plan.own_time_outs
            step.info["cut_short"] = cut_short | step.info.get("cut_short", False)
        if plan.moves_resets and _is_flag(step.info.get("time_outs"), step.truncated):
            # Tasks in the style of legged_gym write this in their reset.
            step.info["time_outs"] = step.truncated.to(step.info["time_outs"].dtype, copy=True)
        self._shown = step.obs
        values = (step.reward, step.terminated, step.truncated)
        result = self._outputs.deliver(step.obs, values, step.info, final_rows, step.final_obs)
        self._needs_full_reset = None
        return result

    @property
    def max_episode_steps(self) -> int | None:
        """The further time limit, if one was set."""
        return self._step_limit

    @outside_inference_mode
    def render(self) -> Any:
        self._check_open("render")
        return self._simulator.render()

    def close_extras(self, **kwargs: Any) -> None:
        self._shown = None
        self._simulator.close()

    def __enter__(self) -> "ConvertedEnv":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        """Leave the simulator open, as it may be the user's. Older Gymnasium closes here."""

    def _reset_all(self, seed: Seed, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        self._simulator.check_reset(None, seed, options)
        self._needs_full_reset = _INTERRUPTED
        if isinstance(seed, int):
            super().reset(seed=seed)
        obs, info = self._simulator.reset(seed, options)
        if mismatch := layout_mismatch(
            self._simulator.single_observation_space, obs, self.num_envs
        ):
            raise UnsupportedError(
                f"The env's reset() does not match its observation space: {mismatch}. Make "
                "reset(), step() and the space agree."
            )
        self._mode.was_reset(None)
        self._elapsed.zero_()
        self._shown = obs
        result = self._outputs.deliver(obs, (), info)
        self._needs_full_reset = None
        return result

    def _reset_rows(
        self, rows: Rows, seed: Seed, options: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        self._simulator.check_reset(rows, seed, options)
        is_plain = seed is None and not options
        obstacle = self._simulator.row_reset_obstacle(rows if is_plain else None)
        if obstacle and rows.is_partial:
            self._use_full_reset(obstacle)
            rows = Rows.all(self.num_envs, self.device)

        self._needs_full_reset = _INTERRUPTED
        obs = copy_tree(self._shown)
        final_obs = take_rows(obs, rows.ids)
        first_obs, info = self._simulator.reset_rows(rows, seed, options)
        self._shown = copy_rows(obs, rows.ids, first_obs)
        self._mode.was_reset(rows)
        self._restart_clocks(rows)
        result = self._outputs.deliver(self._shown, (), info, rows, final_obs)
        self._needs_full_reset = None
        return result

    def _restart_clocks(self, rows: Rows | None) -> None:
        if rows is not None and self._step_limit is not None:
            self._elapsed.masked_fill_(rows.mask, 0)

    def _mode_obstacle(self) -> str | None:
        """Asked before each step, since a simulator may learn of an obstacle as it runs."""
        obstacle = self._simulator.row_reset_obstacle()
        if obstacle is None or self.num_envs == 1:
            return None
        has_limit = self._step_limit is not None
        return (
            obstacle if self._simulator.needs_row_resets(self.autoreset_mode, has_limit) else None
        )

    def _use_full_reset(self, obstacle: str) -> None:
        effect = "all rows are reset together, and running ones count as truncated"
        self._approximations.use("full_reset", obstacle, effect)

    def _check_open(self, call: str) -> None:
        if self.closed:
            raise ClosedEnvironmentError(f"{call}() was called after close(). Make a new env.")

    def _check_running(self, call: str) -> None:
        if self._needs_full_reset:
            raise ResetNeeded(f"{self._needs_full_reset} Call reset() with no mask before {call}.")


def _is_flag(value: Any, flag: torch.Tensor) -> bool:
    return isinstance(value, torch.Tensor) and value.shape == flag.shape
