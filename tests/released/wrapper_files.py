"""Files that the wrappers write. At a release, ``python wrapper_files.py FOLDER`` keeps them."""

import sys
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat import wrap, wrappers
from gymvec_compat.testing import CounterTask, SameStepCounterEnv

SPACE = spaces.Dict(a=spaces.Box(-np.inf, np.inf, (2,)), b=spaces.Tuple([spaces.Discrete(9)]))
TASK = CounterTask((2, 3), ("terminated", "truncated"), SPACE, uses_actions=True)


def normalized():
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(wrap(SameStepCounterEnv(TASK))))


def play(envs):
    """The observations and rewards of three steps, in which each row ends once."""
    envs.reset(seed=0)
    return [envs.step([0.5, -0.5])[:2] for _ in range(3)]


def write_normalizers(path):
    """Their states after :func:`play`, and what it gives once they are frozen."""
    envs = normalized()
    play(envs)
    envs.update_running_mean = envs.env.update_running_mean = False
    torch.save({"states": [envs.env.state_dict(), envs.state_dict()], "frozen": play(envs)}, path)


def write_dataset(folder):
    envs = wrap(SameStepCounterEnv(TASK))
    with wrappers.RecordEpisodes(envs, folder, metadata={"author": "A"}) as envs:
        play(envs)


if __name__ == "__main__":
    write_dataset(Path(sys.argv[1], "dataset"))
    write_normalizers(Path(sys.argv[1], "normalizers.pt"))
