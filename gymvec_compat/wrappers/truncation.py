"""How ``TimeLimit`` restarts rows of another library's env: with the adapter of ``wrap``."""

from collections.abc import Callable
from typing import Any

import torch

from gymvec_compat.arrays.final_obs import FinalObs, format_final_obs
from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows, put_rows
from gymvec_compat.arrays.transfer import as_tensor, like
from gymvec_compat.arrays.trees import Tree, copy_tree, holds_tensors
from gymvec_compat.core.autoreset import ResetPlan
from gymvec_compat.core.describe import Envs
from gymvec_compat.core.options import parse_options
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.vector_env import VectorEnvSimulator


class CutStep(VectorEnvSimulator):
    """The adapter of ``wrap`` for just one step, so that all other steps pass through unchanged.

    Args:
        step: Steps ``envs``, or gives the results of the step that it has just taken.
        reset: Resets the rows of a mask.
    """

    def __init__(
        self,
        envs: Envs,
        device: torch.device,
        step: Callable[[], tuple[Any, ...]],
        reset: Callable[[torch.Tensor], tuple[Any, Info]],
    ) -> None:
        super().__init__(envs, parse_options({}))
        self.device, self._step, self._reset = device, step, reset
        # A simulator logs an episode as it resets it, and must not count the filler step.
        self.steps_ended_rows = not self._source.is_simulator

    def follow(self, plan: ResetPlan, dense: bool = True) -> tuple[Any, Any, Any, Any, Info]:
        """The step's results in the env's own array type."""
        step = self.step_and_reset(None, plan)
        obs, reward = self._results[:2]
        values = like((step.reward, step.terminated, step.truncated), reward)
        info = like(step.info, reward)
        if plan.reset_ended and (rows := step.ended):
            final = FinalObs(put_rows(copy_tree(step.obs), rows.ids, step.final_obs), rows.mask)
            masks = {name: rows.mask.clone() for name in ("_final_obs", "_final_info")}
            info |= like({"final_info": step.final_info, **masks}, reward)
            info["final_obs"] = format_final_obs(final, holds_tensors(obs), dense)
        return like(step.obs, obs), *values, info

    def why_no_masked_reset(self, rows: Rows | None = None) -> None:
        """``TimeLimit`` checked this when it was made. If that changes, the env's reset raises."""

    def _call_step(self, actions: Tree) -> tuple[Any, ...]:
        self._results = self._step()
        return self._results

    def _call_reset(self, seed: Any, options: dict[str, Any]) -> tuple[Tree, Any]:
        mask = as_tensor(options["reset_mask"]).to(self.device)
        obs, info = self._reset(mask)
        if not torch.equal(as_tensor(info.get("_final_obs", mask)), mask):
            raise UnsupportedError(
                "The TimeLimit wrapper resets rows alone, but this env reset them all. Pass "
                "max_episode_steps= to wrap() or make_vec() instead."
            )
        return obs, info
