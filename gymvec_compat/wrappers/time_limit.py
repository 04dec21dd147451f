"""A time limit for each row."""

import itertools
from dataclasses import replace
from typing import Any

import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.transfer import as_tensor
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.autoreset import ResetPlan
from gymvec_compat.core.describe import Envs, describe
from gymvec_compat.core.layers import own_layers
from gymvec_compat.core.options import parse_step_limit
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.wrappers.base import StepResult, Wrapper
from gymvec_compat.wrappers.truncation import CutStep


class TimeLimit(Wrapper):
    """Truncates each row's episode after ``max_episode_steps`` steps.

    Over a converted env and this package's wrappers, the rows end inside the simulator's step, as
    with the option ``max_episode_steps=``. Every wrapper sees that, whatever the order.

    Over another library's env or wrapper it uses masked resets, so:

    - ``RecordEpisodes`` and ``RecordEpisodeStatistics`` must come after it.
    - In Next-Step, a truncated row takes a filler step, and is then reset. A simulator is
      also reset before that step, so that ``log`` counts the real episode. Its reset code, such as
      a curriculum, therefore runs twice.
    - If it truncates some rows while others end by themselves, and both resets write the same
      ``log`` entry, the truncated rows' value is the one reported.

    Either way the env must allow masked resets, except in Disabled.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> envs = wrappers.TimeLimit(wrap(testing.SameStepCounterEnv()), 1)
        >>> _ = envs.reset()
        >>> obs, _, _, truncated, info = envs.step([0, 0, 0])
        >>> truncated, info["final_obs"].flatten(), obs.flatten()
        (tensor([True, True, True]), tensor([1., 1., 1.]), tensor([0., 0., 0.]))
    """

    def __init__(self, env: Envs, max_episode_steps: int) -> None:
        super().__init__(env)
        self._limit = limit = parse_step_limit("max_episode_steps", max_episode_steps)
        if self.autoreset_mode is not AutoresetMode.DISABLED and (reason := self._why_refused()):
            raise UnsupportedError(f"TimeLimit must reset rows alone. {reason}")
        # Another library's wrapper, or an own ``step``, may take several steps for one.
        steps_once = self._is_all_ours and all(
            type(layer).step is Wrapper.step for layer in self._beneath.layers[:-1]
        )
        #: The converted env, if it can apply the limit in its own step.
        self._converted_env = self._beneath.converted if steps_once else None
        for layer in own_layers(self._converted_env or env):
            if layer.counts_episodes:
                raise UnsupportedError(
                    f"{type(layer).__name__} beneath this TimeLimit would not see the episodes "
                    "that it ends. Put TimeLimit first."
                )
        self.max_episode_steps = min(limit, self._beneath.find("max_episode_steps") or limit)
        self._elapsed = torch.zeros(self.num_envs, dtype=torch.long, device=self._device)
        self._steps_until_due = limit

    def _step_env(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        if self._converted_env is None or self._steps_until_due > 1:
            return super()._step_env(actions)
        with self._converted_env._cutting(self._elapsed + 1 >= self._limit):
            return super()._step_env(actions)

    def start_episodes(self, rows: torch.Tensor) -> None:
        self._elapsed = self._elapsed.to(rows.device).masked_fill(rows, 0)

    def _process_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        if rows is None:
            self._steps_until_due = self._limit
        return super()._process_reset(obs, info, rows)

    def _process_step(self, step: StepResult) -> StepResult:
        self._elapsed = self._elapsed.to(step.truncated.device) + 1
        if step.filler is not None:
            self.start_episodes(step.filler)
        # Looking at the clocks synchronises a GPU, so wait until the oldest row can be due.
        self._steps_until_due -= 1
        if self._steps_until_due <= 0:
            self._steps_until_due = self._limit - int(self._elapsed.max())
            if self._steps_until_due <= 0 and self._converted_env is None:
                step = self._truncate(step, self._elapsed >= self._limit)
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            self.start_episodes(step.ended)
        return step

    def _truncate(self, step: StepResult, due: torch.Tensor) -> StepResult:
        obs, info, running = step.obs, step.info, due & ~step.ended
        # The task's own time-outs may end its return, but trainers must bootstrap from ours.
        cut_short = (due & ~step.truncated) | as_tensor(info.pop("cut_short", due & False))
        truncated = step.truncated | due
        if self.autoreset_mode is not AutoresetMode.SAME_STEP:
            self._cut_episodes(running)
        elif running.any():
            default = "object" if self._is_numpy else "dense"
            dense = self._beneath.find("final_obs_format", default) == "dense"
            flags = step.as_output((step.reward, step.terminated, step.truncated))
            taken = CutStep(
                self.env, self._device, lambda: (step.obs, *flags, step.info), self._reset_rows
            )
            obs, *_, info = taken.follow(ResetPlan(reset_ended=True, cut=running), dense)
        if self._beneath.find("finite_horizon", False):
            info["cut_short"] = step.as_output(cut_short)
        return replace(step, obs=obs, truncated=truncated, info=info)

    def _why_refused(self) -> str | None:
        beneath, mode = self._beneath, self.autoreset_mode
        if not beneath.knows_reset_mask:
            return (
                f"{beneath.base} is not known to. If it honours options['reset_mask'], use "
                "gymvec_compat.wrap(env, native_reset='mask', max_episode_steps=...)."
            )
        if reason := describe(beneath.base).why_no_masked_reset(mode):
            if beneath.converted is not None and not beneath.converted.masked_resets:
                return f"{reason} Or pass max_episode_steps= in place of this wrapper."
            return f"{reason} The option max_episode_steps= also works with 'full_reset'."
        # Beneath another library's wrapper, a layer cannot be told that a step is filler.
        unreached = itertools.dropwhile(lambda each: isinstance(each, Wrapper), beneath.layers)
        for layer in reversed(list(unreached)):
            counts_steps = isinstance(layer, Wrapper) and layer._counts_steps
            counts_filler = counts_steps and mode is AutoresetMode.NEXT_STEP
            if counts_filler or describe(layer).why_no_masked_reset(mode):
                return f"That would spoil {type(layer).__name__} beneath it. Put TimeLimit first."
        return None
