"""Keeping an early look at some rows from refreshing the other rows' sensors."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch


def only_these_rows_sensed(env: Any, mask: torch.Tensor) -> AbstractContextManager[None]:
    """Sensors refresh when first read. The other rows must still be read after interval events."""
    sensors = env.scene.sensors
    return _others_postponed(sensors, mask) if sensors else nullcontext()


@contextmanager
def _others_postponed(sensors: dict[str, Any], mask: torch.Tensor) -> Iterator[None]:
    postponed = []
    for sensor in sensors.values():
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
