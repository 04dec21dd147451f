"""Info as one dict for each row."""

from dataclasses import replace
from typing import Any

import torch

from gymvec_compat.arrays.info import split_rows
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.wrappers.base import StepResult, Wrapper


class DictInfoToList(Wrapper):
    """Returns info as a list with one dict for each row. Put it last.

    A row's dict has the entries whose masks are true for it, and its item of a list of
    ``num_envs`` items. An entry that is not per row, such as ``log``, is in every dict.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> envs = wrappers.DictInfoToList(wrap(testing.SameStepCounterEnv()))
        >>> _ = envs.reset(), envs.step([0, 0, 0])
        >>> ["final_obs" in info for info in envs.step([0, 0, 0])[4]]
        [True, False, False]
    """

    lists_info = True

    def _process_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        return obs, split_rows(info, self.num_envs, split_lists=True)

    def _process_step(self, step: StepResult) -> StepResult:
        return replace(step, info=split_rows(step.info, self.num_envs, split_lists=True))
