"""The base of the action wrappers."""

from typing import Any

import torch

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.spaces import check_array_space
from gymvec_compat.arrays.transfer import to_numpy
from gymvec_compat.arrays.trees import Tree, tree_map
from gymvec_compat.core.actions import ActionReader
from gymvec_compat.wrappers._base import Wrapper


class ActionWrapper(Wrapper):
    """Accepts every form of actions that a converted env does."""

    _reader: tuple[torch.device, ActionReader] | None = None

    def _read_actions(self, actions: Any) -> Tree:
        """New tensors, checked against this wrapper's own action space."""
        if self._reader is None or self._reader[0] != self._device:
            space = check_array_space(self.single_action_space)
            self._reader = self._device, ActionReader(space, self.num_envs, self._device, None)
        read = self._reader[1]
        try:
            return read(actions, None)
        except ValueError:
            # A filler row's action may be anything. Finding those rows synchronises a GPU.
            filler = None if self._waiting is None else Rows.where(self._waiting)
            if filler is None:
                raise
        return read(actions, filler)

    def _for_env(self, tensors: Tree) -> Tree:
        return tree_map(to_numpy, tensors) if self._is_numpy else tensors
