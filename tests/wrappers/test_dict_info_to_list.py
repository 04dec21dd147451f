"""DictInfoToList."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from gymvec_compat import UnsupportedError, wrap, wrappers
from gymvec_compat.testing import mocks
from tests.helpers import SAME_STEP, assert_same, step_through
from tests.wrappers.helpers import NESTED, ZEROS, counters


def test_listed_info_is_gymnasiums(mode):
    results = []
    for wrapper in (wrappers.DictInfoToList, gym.wrappers.vector.DictInfoToList):
        envs = wrapper(mocks.counter_vector_env(NESTED, mode))
        results.append([envs.reset(), envs.step(np.zeros((3, 1))), envs.step(np.zeros((3, 1)))])
    assert_same(*results)


@pytest.mark.parametrize("final_obs_format", ["dense", "object"])
def test_listed_info_splits_final_obs_and_shares_the_log(array_type, final_obs_format):
    stack = [wrappers.RecordEpisodeStatistics, wrappers.DictInfoToList]
    envs = counters(SAME_STEP, array_type, stack, NESTED, final_obs_format=final_obs_format)
    envs.reset()
    ended, running, _ = step_through(envs, ZEROS, 2)[-1][4]
    assert_same(ended["final_obs"], {"policy": np.full(2, 2), "critic": (np.full(2, 2),)})
    assert (ended["count"], ended["episode"]["l"]) == (0, 2)
    assert ended["final_info"] == {"count": 2, "episode": ended["episode"]}
    assert running == {"count": 2, "log": {"episode_return": 2}}
    with pytest.raises(UnsupportedError, match="Put DictInfoToList after it"):
        wrappers.FlattenObservation(envs)


def test_gymnasiums_own_class_lists_broadcast_info(mode):
    def run(stack, outermost):
        source = mocks.SameStepCounterEnv(NESTED)
        source.extras |= {"level": 2, "name": "walk", "goal": torch.ones(2), "said": list("abc")}
        envs = outermost(wrap(source, autoreset_mode=mode, array_type="numpy", wrappers=stack))
        return [envs.reset()[1]] + [result[4] for result in step_through(envs, ZEROS, 6)]

    theirs = run([wrappers.BroadcastInfo], gym.wrappers.vector.DictInfoToList)
    assert_same(theirs, run([], wrappers.DictInfoToList))
    assert [(row["level"], row["name"], row["said"]) for row in theirs[1]] == [
        (2, "walk", each) for each in "abc"
    ]
    with pytest.raises(UnsupportedError, match="array_type='numpy'"):
        wrappers.BroadcastInfo(counters())
