"""The recorder's writer against Minari's own: ``python -m benchmarks.minari_writer``."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from gymvec_compat.wrappers.minari_writer import DatasetWriter

_STEPS, _EPISODES, _TIMED = 300, 500, 20
_SPACES = Box(-np.inf, np.inf, (48,)), Box(-1, 1, (12,))
_OBS, _ACTIONS = (np.ones((_STEPS + 1, *space.shape), np.float32) for space in _SPACES)
_REWARDS = np.ones(_STEPS + 1)


def _ours(folder: Path) -> Callable[[], None]:
    writer = DatasetWriter(folder, *_SPACES, None)

    def write() -> None:
        with writer.writing():
            writer.add([_OBS, _ACTIONS, _REWARDS], True, False, {})

    return write


def _minaris(folder: Path) -> Callable[[], None]:
    storage = MinariStorage.new(folder / "data", *_SPACES, data_format="arrow")
    is_last = np.arange(_STEPS) == _STEPS - 1
    episode = EpisodeBuffer(
        observations=_OBS,
        actions=_ACTIONS[:-1],
        rewards=_REWARDS[:-1],
        terminations=is_last,
        truncations=np.zeros(_STEPS, bool),
    )
    return lambda: storage.update_episodes([episode])


def main() -> None:
    writers = {"ours": _ours, "Minari's": _minaris}
    for name, make in writers.items():
        with tempfile.TemporaryDirectory() as folder:
            write, costs = make(Path(folder)), []
            for _ in range(_EPISODES):
                start = time.process_time()
                write()
                costs.append(1e3 * (time.process_time() - start))
        first, last = np.median(costs[:_TIMED]), np.median(costs[-_TIMED:])
        print(f"{name}: {first:.1f} ms of CPU an episode at first, {last:.1f} ms at {_EPISODES}")


if __name__ == "__main__":
    main()
