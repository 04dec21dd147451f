"""Finding the first NaN or infinity."""

from typing import Any

import numpy as np
import torch

from gymvec_compat.arrays.final_obs import read_final_obs
from gymvec_compat.arrays.rows import Rows, choose, per_row
from gymvec_compat.arrays.spaces import check_array_space
from gymvec_compat.arrays.transfer import as_tensors
from gymvec_compat.arrays.trees import Tree, named_leaves
from gymvec_compat.core.describe import Envs
from gymvec_compat.wrappers.base import StepResult, Wrapper


class CheckFinite(Wrapper):
    """Raises ``ValueError``, naming the row and key, at a NaN or an infinity.

    It looks at actions before the step, and at observations, ``final_obs`` and rewards after it.
    Each look synchronises a GPU once.

    Args:
        env: The vector env.
        allow_inf: Look for NaN only, as when a depth image has infinities.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> envs = wrappers.CheckFinite(wrap(testing.SameStepCounterEnv()))
        >>> _ = envs.reset()
        >>> envs.step([0, float("nan"), 0])  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        ValueError: actions has NaN in row 1, element [0] (rows affected: [1]). ...
    """

    def __init__(self, env: Envs, allow_inf: bool = False) -> None:
        super().__init__(env)
        check_array_space(env.single_observation_space)
        check_array_space(env.single_action_space)
        self.allow_inf = allow_inf

    def _process_actions(self, actions: Any) -> Any:
        remedy = "The env was not stepped. Check the policy's weights and inputs."
        self._check({"actions": self._read_actions(actions)}, remedy, ignored=self._waiting.mask)
        return actions

    def _process_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        self._check({"obs": as_tensors(obs)}, "It came from reset(). Check the start states.")
        return obs, info

    def after_step(self, step: StepResult) -> None:
        values = {"obs": as_tensors(step.obs), "reward": step.reward}
        if final := read_final_obs(step.info, values["obs"]):
            values["final_obs"] = choose(final.mask, final.batch, values["obs"])
        self._check(values, "It came from step(). Check the task, and call reset() to go on.")

    def _check(
        self, values: dict[str, Tree], remedy: str, ignored: torch.Tensor | None = None
    ) -> None:
        found = []
        for root, tree in values.items():
            for name, leaf in named_leaves(tree, root):
                if leaf.is_floating_point():
                    wrong = leaf.isnan() if self.allow_inf else ~leaf.isfinite()
                    wrong = wrong if ignored is None else wrong & ~per_row(ignored, leaf)
                    found.append((name, leaf, wrong))
        if not found or not torch.stack([w.any().to(self._device) for *_, w in found]).any():
            return
        name, leaf, wrong = next(each for each in found if each[2].any())
        row, *element = wrong.nonzero()[0].tolist()
        value = leaf[(row, *element)].item()
        rows = Rows.where(wrong.reshape(len(wrong), -1).any(1))
        where = f"row {row}" + (f", element {element}" if element else "")
        raise ValueError(
            f"{name} has {'NaN' if np.isnan(value) else value} in {where} (rows affected: {rows}). "
            f"{remedy}"
        )
