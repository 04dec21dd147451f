"""Seeing that an env which is given some rows to reset leaves the others running."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch

from gymvec_compat.arrays.compare import agree
from gymvec_compat.arrays.rows import Rows, take_rows
from gymvec_compat.arrays.transfer import from_numpy
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.containers import look_up
from gymvec_compat.state.discovery import Scope
from gymvec_compat.state.hooks import do_nothing
from gymvec_compat.state.rng import GeneratorStates, process_generators
from gymvec_compat.state.tensors import address_of


class MaskCheck:
    """Refuses a reset that changes both the observation and the state of the other rows.

    A new observation alone may be just fresh noise. If the reset drew random numbers, a changed
    float may be noise too, so only integer and boolean state counts then.
    """

    def __init__(self, env: Any, num_envs: int, device: torch.device, is_trusted: bool) -> None:
        self._env, self._num_envs, self._device = env, num_envs, device
        self._is_trusted = is_trusted

    def before_reset(
        self, rows: Rows, shown: Tree, observed: Collection[int] = ()
    ) -> Callable[[Tree], None]:
        """What to call with the observation that the reset returns.

        ``observed`` holds the addresses of the tensors that observing writes, which tell nothing.
        """
        if self._is_trusted or (others := rows.others()) is None:
            return do_nothing
        state, shown = Scope([self._env]).find(), take_rows(shown, others.ids)
        draws = GeneratorStates((*process_generators(self._device), *state.generators))
        held = [
            (container, key, self._rows_of(array, others))
            for container, key, array in state.bindings()
            if isinstance(array, np.ndarray) or address_of(array) not in observed
        ]

        def verify(obs: Tree) -> None:
            if not agree(shown, take_rows(obs, others.ids)):
                has_drawn = bool(draws.moved())
                for container, key, before in held:
                    now = self._rows_of(look_up(container, key), others)
                    is_telling = now is not None and not (has_drawn and now.is_floating_point())
                    if is_telling and before is not None and not agree(before, now):
                        raise self._refusal(rows)

        return verify

    def _rows_of(self, array: Any, rows: Rows) -> torch.Tensor | None:
        if getattr(array, "shape", ())[:1] != (self._num_envs,):
            return None
        if isinstance(array, np.ndarray):
            return from_numpy(array[rows.ids.tolist()]) if array.dtype.kind in "biuf" else None
        part: torch.Tensor = take_rows(array, rows.ids)
        return part

    def _refusal(self, rows: Rows) -> UnsupportedError:
        return UnsupportedError(
            f"{type(self._env).__name__}.reset() was asked to reset rows {rows}, and changed the "
            "others too. Have it reset just the rows that it is given. If it does, and only what "
            "it returns for the others differs, pass native_reset='mask'."
        )
