"""Keeping an early look at some rows from refreshing the other rows' sensors."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def only_these_rows_sensed(env: Any, mask: torch.Tensor) -> Iterator[None]:
    """Sensors refresh when first read. The other rows must still be read after interval events."""
    postponed = []
    for sensor in env.scene.sensors.values():
        outdated = sensor._is_outdated
        if not isinstance(outdated, torch.Tensor):
            outdated = sys.modules["warp"].to_torch(outdated)
        if outdated.shape == mask.shape:
            postponed.append((sensor, outdated, outdated & ~mask, vars(sensor).get("_data_dirty")))
            outdated &= mask
    try:
        yield
    finally:
        for sensor, outdated, others, was_dirty in postponed:
            outdated |= others
            if was_dirty:
                sensor._data_dirty = True
