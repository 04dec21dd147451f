"""Isaac Lab's assets and sensors compute a value when it is first read in a step, and keep it.

A read of ours before the reset must not use up that first read. Otherwise the observation after the
reset would show a value of the old episode, such as a body's acceleration on PhysX.
"""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gymvec_compat.simulators.isaaclab.scene import assets_of

#: Timestamped buffers, each with its timestamp.
Unread = list[tuple[Any, float]]


class Caches:
    def __init__(self, env: Any) -> None:
        self._assets, self._sensors = assets_of(env), env.scene.sensors
        #: By the class of an asset's data and its count of attributes, those that can be a buffer.
        self._names: dict[tuple[type, int], list[str]] = {}
        #: By the id of a sensor's Warp array of flags, that array and torch's view of it.
        self._views: dict[int, tuple[Any, torch.Tensor]] = {}

    def unread(self) -> Unread:
        """The assets' buffers that nothing has read since the last physics step."""
        found: Unread = []
        for asset in self._assets:
            attributes = getattr(data := vars(asset).get("_data"), "__dict__", {})
            if (names := self._names.get(key := (type(data), len(attributes)))) is None:
                # Some are None until they are first read.
                names = [k for k, v in attributes.items() if v is None or _is_buffer(v)]
                self._names[key] = names
            now = attributes.get("_sim_timestamp", math.inf)
            buffers: Iterator[Any] = filter(_is_buffer, map(attributes.get, names))
            found += [(each, each.timestamp) for each in buffers if each.timestamp < now]
        return found

    @contextmanager
    def refreshing_sensors_only_for(self, rows: torch.Tensor) -> Iterator[None]:
        """Within this, sensors refresh just the mask ``rows``. After it, all is unread again."""
        unread, postponed = self.unread(), []
        for sensor in self._sensors.values():
            outdated = self._as_tensor(sensor._is_outdated)
            if outdated.shape == rows.shape:
                was_dirty = vars(sensor).get("_data_dirty")
                postponed.append((sensor, outdated, outdated.clone(), was_dirty))
                outdated &= rows
        try:
            yield
        finally:
            mark_unread(unread)
            for sensor, outdated, before, was_dirty in postponed:
                outdated |= before
                if was_dirty:
                    sensor._data_dirty = True

    def _as_tensor(self, flags: Any) -> torch.Tensor:
        if isinstance(flags, torch.Tensor):
            return flags
        if id(flags) not in self._views:
            with torch.inference_mode(False):
                self._views[id(flags)] = flags, sys.modules["warp"].to_torch(flags)
        return self._views[id(flags)][1]


def mark_unread(buffers: Unread) -> None:
    for buffer, timestamp in buffers:
        buffer.timestamp = timestamp


def _is_buffer(value: Any) -> bool:
    return type(value).__name__ == "TimestampedBuffer"
