"""Putting MuJoCo's data back, so that mjlab's reset reads what it would have read.

mjlab resets before its forward pass, so curricula and reset events see poses and sensor values
that are one physics step old. A final observation needs that pass, and must not change them.
"""

import dataclasses
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gymvec_compat.arrays.rows import Rows
from gymvec_compat.state.tensors import Snapshot, memory_of


class Physics:
    def __init__(self, env: Any) -> None:
        data = env.sim.data
        self._per_row = [each for each in _tensors(data) if each.shape[0] == env.num_envs]
        # Each forward pass builds the solver's constraints anew, so only the contacts are added.
        self._all = [*_tensors(data), *_tensors(data.contact), *_sensed(env.sim._sensor_context)]
        self.memory = [memory_of(each) for each in self._all]
        self._snapshot: Snapshot | None = None
        self._ended: list[tuple[Rows, list[torch.Tensor]]] = []

    @contextmanager
    def put_back_afterwards(self) -> Iterator[None]:
        if self._snapshot is None:
            self._snapshot = Snapshot(self._all)
        else:
            self._snapshot.take_again()
        try:
            yield
        finally:
            self._snapshot.restore()

    def keep_ended(self, rows: Rows) -> None:
        self._ended.append((rows, [each[rows.ids] for each in self._per_row]))

    def show_ended(self, rows: Rows) -> None:
        """Just before the reset of ``rows``, which then clears all of this."""
        ended, self._ended = self._ended, []
        for kept, values in ended:
            ids = kept.ids
            if kept is not rows:
                if left := Rows.where(kept.mask & ~rows.mask):
                    self._ended.append((left, _narrowed(values, kept.ids, left.ids)))
                ids = kept.ids[rows.mask[kept.ids]]
                values = _narrowed(values, kept.ids, ids)
            for live, each in zip(self._per_row, values, strict=True):
                live.index_copy_(0, ids, each)

    def forget_ended(self) -> None:
        self._ended = []


def _narrowed(
    values: list[torch.Tensor], ids: torch.Tensor, wanted: torch.Tensor
) -> list[torch.Tensor]:
    """By index, since a GPU would be waited for once for each tensor that a mask picks from."""
    places = torch.searchsorted(ids, wanted)
    return [each[places] for each in values]


def _sensed(context: Any) -> Iterator[torch.Tensor]:
    """What the kernels of ``sim.sense()`` write: the hits of rays, and images."""
    if context is None:
        return
    for sensor in context.raycast_sensors:
        yield from map(sys.modules["warp"].to_torch, (sensor._ray_dist, sensor._ray_normal))
    images = context._rgb_torch, context._depth_torch, context._seg_torch
    yield from (each for each in images if each is not None)


def _tensors(bridge: Any) -> Iterator[torch.Tensor]:
    """Views of the arrays of one of MuJoCo Warp's structs."""
    for field in dataclasses.fields(bridge.struct):
        array = getattr(bridge.struct, field.name)
        if hasattr(array, "ptr") and array.size:
            yield getattr(bridge, field.name)._tensor
