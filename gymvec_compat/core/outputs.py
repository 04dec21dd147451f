"""From a simulator's tensors to what the caller gets: its own arrays, of its own kind."""

from typing import Any

import torch
from gymnasium import spaces

from gymvec_compat.arrays.final_obs import to_object_array
from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows, put_rows
from gymvec_compat.arrays.spaces import Space
from gymvec_compat.arrays.transfer import Transfer, to_numpy
from gymvec_compat.arrays.trees import Tree, copy_tensor, copy_tree, tree_leaves, tree_map
from gymvec_compat.core.options import Options


class Outputs:
    """Applies ``obs_group``, ``output_device``, ``array_type`` and ``final_obs_format``."""

    def __init__(self, space: Space, source: torch.device, options: Options) -> None:
        self.device = options.output_device or source
        self.space = _group_space(space, options.obs_group)
        self.group = options.obs_group
        self._numpy = options.array_type == "numpy"
        self._dense = options.final_obs_format == "dense"
        self._moves, self._transfer = self.device != source, Transfer(self.device)
        #: The latest ``info["_final_obs"]``, with its indices.
        self.final_rows: Rows | None = None

    def deliver(
        self,
        obs: Tree,
        values: tuple[torch.Tensor, ...],
        info: Info,
        final_rows: Rows | None = None,
        final_obs: Tree = None,
    ) -> tuple[Any, ...]:
        """``(obs, *values, info)``, with ``final_obs`` (of ``final_rows`` only) added to info.

        ``obs`` is copied. The rest is taken over.
        """
        if self.group is not None:
            obs = obs[self.group]
        final = None
        if final_rows is not None:
            final_obs = final_obs if self.group is None else final_obs[self.group]
            final = (final_rows.ids, final_rows.mask.clone(), final_obs)

        obs = tree_map(self._copy_if_not_moving, obs)
        # A task on a GPU may observe some groups on the host.
        if self._moves or any(leaf.device != self.device for leaf in tree_leaves(obs)):
            obs, values, info, final = self._transfer((obs, values, info, final))

        if final is not None:
            ids, info["_final_obs"], final_obs = final
            self.final_rows = Rows(info["_final_obs"], ids)
            if self._dense:
                info["final_obs"] = put_rows(copy_tree(obs), ids, final_obs)
            else:
                final_obs = tree_map(to_numpy, final_obs) if self._numpy else final_obs
                info["final_obs"] = to_object_array(info["_final_obs"].shape[0], ids, final_obs)
        result = (obs, *values, info)
        return tree_map(to_numpy, result) if self._numpy else result

    def _copy_if_not_moving(self, leaf: torch.Tensor) -> torch.Tensor:
        return copy_tensor(leaf) if leaf.device == self.device else leaf


def _group_space(space: Space, group: str | None) -> Space:
    if group is None:
        return space
    if not isinstance(space, spaces.Dict):
        raise ValueError(
            f"obs_group={group!r} needs a Dict observation, but this env's is {space}. "
            "Leave it out."
        )
    if group not in space.spaces:
        raise ValueError(
            f"obs_group={group!r} is not a group of this env. Use one of {list(space.spaces)}."
        )
    return space[group]
