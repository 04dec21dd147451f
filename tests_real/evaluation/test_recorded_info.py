"""``RecordEpisodes(info_keys=...)``, as Minari itself reads it."""

import minari
import numpy as np
import pytest

from gymvec_compat import evaluate, wrap, wrappers
from gymvec_compat.testing import CounterTask, SameStepCounterEnv
from tests.core.test_info import Talkative
from tests.evaluation.helpers import COUNTER_ENVS, idle
from tests.helpers import MODES, assert_same


class Task(Talkative, SameStepCounterEnv):
    def __init__(self):
        super().__init__((2, 3, 40))
        self.extras["ragged"] = [[1], [1, 2], [[1], 2]]


def recorded(envs, folder, keys, episodes=6):
    recorder = wrappers.RecordEpisodes(envs, folder / "data-v0", info_keys=keys)
    evaluate(recorder, idle, episodes)
    dataset = minari.MinariDataset(recorder.path / "data")
    assert len(dataset) == episodes
    return list(dataset)


@pytest.mark.parametrize("kind", [k for k in COUNTER_ENVS if not k.startswith(("bare", "stacked"))])
def test_each_observation_has_the_info_that_came_with_it(kind, tmp_path):
    for episode in recorded(COUNTER_ENVS[kind](CounterTask()), tmp_path, ["count"]):
        assert_same(episode.infos, {"count": np.arange(len(episode) + 1)})


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)
@pytest.mark.parametrize("array_type", ["torch", "numpy"])
def test_arrays_text_and_entries_that_only_the_last_step_has(mode, array_type, tmp_path):
    stack = [wrappers.RecordEpisodeStatistics]
    envs = wrap(Task(), autoreset_mode=mode, array_type=array_type, wrappers=stack)
    episodes = recorded(envs, tmp_path, ["amp_obs", "instruction", "episode/l"])
    for episode in episodes:
        steps, infos = len(episode), episode.infos
        assert_same(infos["amp_obs"], 10 * episode.observations)
        assert infos["instruction"].tolist() == [infos["instruction"][0]] * (steps + 1)
        assert_same(infos["episode"], {"l": np.array([0] * steps + [steps])})
    assert len({each.infos["instruction"][0] for each in episodes}) == len(episodes)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["cuont"], "Did you mean 'count'"),
        (["log"], "whole batch"),
        (["goals"], "cannot store"),
        (["ragged"], "cannot store"),
    ],
)
def test_what_cannot_be_stored_is_refused(keys, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        recorded(wrap(Task()), tmp_path, keys)
