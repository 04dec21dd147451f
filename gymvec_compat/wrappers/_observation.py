"""The base of the observation wrappers."""

from typing import Any, ClassVar

import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.final_obs import (
    FinalObs,
    format_final_obs,
    is_object_array,
    read_final_obs,
)
from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import choose
from gymvec_compat.arrays.spaces import check_array_space
from gymvec_compat.arrays.transfer import as_tensor, as_tensors, to_numpy
from gymvec_compat.arrays.trees import Tree, copy_tree, holds_tensors, tree_map
from gymvec_compat.core.describe import Envs
from gymvec_compat.core.env import ConvertedEnv
from gymvec_compat.wrappers._base import Wrapper
from gymvec_compat.wrappers._step import Step


class ObservationWrapper(Wrapper):
    """Transforms observations and ``final_obs`` alike. Subclasses see batches of tensors."""

    _uses_info = True
    #: Whether a row always gives the same result. If not, a copy of the last batch is kept, so
    #: that a masked reset shows the other rows exactly as they were.
    _is_pure: ClassVar[bool] = False

    def __init__(self, env: Envs) -> None:
        super().__init__(env)
        check_array_space(env.single_observation_space)
        self._shown: Tree = None
        is_same_step = self.autoreset_mode is AutoresetMode.SAME_STEP
        self._may_hide_resets = is_same_step and not isinstance(self.unwrapped, ConvertedEnv)
        #: The array library of the batch in hand: first as it came, then as it is to go out.
        self._takes_tensors = self._gives_tensors = False

    def _transform(self, obs: Tree) -> Tree:
        raise NotImplementedError

    def _transform_first(self, obs: Tree, rows: torch.Tensor | None) -> Tree:
        """The batch after a reset of ``rows``, or of all. Only those rows are read."""
        return self._transform(obs)

    def _transform_step(
        self, obs: Tree, final: FinalObs | None, restarted: torch.Tensor | None
    ) -> tuple[Tree, Tree]:
        """The batch, and that of ``final``, of which only its own rows are read.

        ``restarted`` masks the rows that show the first observation of an episode.
        """
        return self._transform(obs), final and self._transform(final.batch)

    def _after_step(self, step: Step) -> None:
        obs = self._take(step.obs)
        final = read_final_obs(step.info, obs)
        restarted = step.filler if final is None else final.mask
        if restarted is None and self._may_hide_resets:
            restarted = as_tensor(step.terminated | step.truncated)
        new, new_final = self._transform_step(obs, final, restarted)
        step.obs = self._show(new, final and FinalObs(new_final, final.mask), step.info)

    def _after_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        tensors = self._take(obs)
        final = read_final_obs(info, tensors)
        new = self._transform_first(tensors, rows)
        if rows is not None and self._shown is not None:
            new = choose(rows, new, self._shown)
            final = final and FinalObs(self._shown, final.mask)
        elif final is not None:
            final = FinalObs(self._transform(final.batch), final.mask)
        return self._show(new, final, info), info

    def _take(self, obs: Tree) -> Tree:
        self._takes_tensors = self._gives_tensors = holds_tensors(obs)
        return as_tensors(obs)

    def _show(self, new: Tree, final: FinalObs | None, info: Info) -> Tree:
        if final is not None:
            dense = not is_object_array(info["final_obs"])
            if dense and not self._is_pure:
                final = FinalObs(choose(final.mask, final.batch, new), final.mask)
            info["final_obs"] = format_final_obs(final, self._gives_tensors, dense)
        if not self._is_pure:
            self._shown = copy_tree(new)
        return new if self._gives_tensors else tree_map(to_numpy, new)
