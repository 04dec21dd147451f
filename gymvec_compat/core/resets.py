"""A caller's ``reset`` as calls to the simulator: its seeds, its options and ``"set_state"``."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from gymvec_compat.arrays.info import Info, log_entries, merge_rows, with_logs
from gymvec_compat.arrays.rows import Rows, copy_rows
from gymvec_compat.arrays.spaces import layout_mismatch
from gymvec_compat.arrays.trees import Tree, copy_tree
from gymvec_compat.core.layers import OwnLayer
from gymvec_compat.core.options import NO_MASKED_RESETS
from gymvec_compat.core.reset_arguments import Seed
from gymvec_compat.core.set_state import check_can_set_state, setting_state, split_set_state
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.errors import UnsupportedError


class Resets:
    """``rows`` is ``None`` for a full reset. ``shown`` is the observation before it."""

    def __init__(self, simulator: Simulator, device: torch.device, allows_masks: bool) -> None:
        self._simulator, self._device, self._allows_masks = simulator, device, allows_masks
        #: A converted env beneath takes ``"set_state"`` as an option of its own.
        self._sets_state = not isinstance(simulator.find_task(), OwnLayer)

    def check(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
        """Raise for what cannot be honoured, before anything changes."""
        simulator, (set_state, options) = self._simulator, self._split(options)
        if set_state is not None:
            check_can_set_state(simulator)
        seed, one_by_one = self._read_seed(seed)
        if one_by_one is None:
            simulator.check_reset(rows, seed, options)
            return
        if reason := simulator.why_no_masked_reset() if self._allows_masks else NO_MASKED_RESETS:
            raise UnsupportedError(
                "All rows share one random generator, so a list of seeds has to reset each alone. "
                f"Pass one integer. {reason}"
            )
        simulator.check_reset(self._row(0), max(each or 0 for each in one_by_one), options)

    def full(self, seed: Seed, options: dict[str, Any], shown: Tree) -> tuple[Tree, Info]:
        simulator, (seed, one_by_one) = self._simulator, self._read_seed(seed)
        obs, info = self._call(None, seed, options, shown)
        if mismatch := layout_mismatch(simulator.single_observation_space, obs, simulator.num_envs):
            raise UnsupportedError(
                f"The env's reset() does not match its observation space: {mismatch}. Make "
                "reset(), step() and the space agree."
            )
        if one_by_one is None:
            return obs, info
        obs = copy_tree(obs)
        each = self._each(range(simulator.num_envs), one_by_one, options, obs)
        # The logs of those resets are of episodes without a step.
        return obs, with_logs(info | each, log_entries(info))

    def masked(self, rows: Rows, seed: Seed, options: dict[str, Any], shown: Tree) -> Info:
        """The first observations are written into ``shown``."""
        seed, one_by_one = self._read_seed(seed)
        if one_by_one is not None:
            return self._each(rows.ids.tolist(), one_by_one, options, shown)
        obs, info = self._call(rows, seed, options, shown)
        copy_rows(shown, rows.ids, obs)
        return info

    def _each(self, ids: Any, seeds: list[Any], options: dict[str, Any], shown: Tree) -> Info:
        """Rows that share a generator get the draws of their own seed only if reset alone."""
        info: Info = {}
        for index in ids:
            row = self._row(index)
            obs, own = self._call(row, seeds[index], options, shown)
            copy_rows(shown, row.ids, obs)
            info = merge_rows(info, own, row.mask)
        return info

    def _call(
        self, rows: Rows | None, seed: Seed, options: dict[str, Any], shown: Tree
    ) -> tuple[Tree, Info]:
        simulator, (set_state, options) = self._simulator, self._split(options)
        context: AbstractContextManager[Any] = nullcontext()
        if set_state is not None:
            started = rows or Rows.all(simulator.num_envs, self._device)
            context = setting_state(simulator, set_state, started, shown)
        with context:
            if rows is None:
                return simulator.full_reset(seed, options)
            return simulator.masked_reset(rows, seed, options)

    def _split(self, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return split_set_state(options) if self._sets_state else (None, options)

    def _read_seed(self, seed: Seed) -> tuple[Seed, list[int | None] | None]:
        """The seed for the simulator, and the rows' own if they have to be reset one by one."""
        if not isinstance(seed, list) or self._simulator.seeds_each_row:
            return seed, None
        says_more = len(seed) > 1 and any(each is not None for each in seed)
        return seed[0], seed if says_more else None

    def _row(self, index: int) -> Rows:
        return Rows.of(torch.tensor([index], device=self._device), self._simulator.num_envs)
