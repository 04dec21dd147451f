"""What the bare env puts in info arrives, and an ended row's is that of its last step."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

from gymvec_compat import wrap, wrappers
from gymvec_compat.testing import CounterEnv, CounterTask, DisabledCounterEnv, SameStepCounterEnv
from tests.helpers import DISABLED, MODES, SAME_STEP, assert_same, step_through

in_each_mode = pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)
ZEROS = [0.0, 0.0, 0.0]
LIMITS = {
    "own": {},
    "option": {"max_episode_steps": 2},
    "wrapper": {"wrappers": [partial(wrappers.TimeLimit, max_episode_steps=2)]},
}


class Talkative:
    """Each episode has its own instruction. The pass writes a pose, and the reset a log."""

    def __init__(self, lengths):
        super().__init__(CounterTask(lengths))
        self.episodes = torch.zeros(3, dtype=torch.long)

    def _reset_idx(self, env_ids):
        self.extras["episode"] = {"steps": self.episode_length_buf[env_ids].float().mean()}
        super()._reset_idx(env_ids)
        self.episodes[env_ids] += 1
        words = [f"task {row}.{int(count)}" for row, count in enumerate(self.episodes)]
        self.extras["instruction"], self.extras["goals"] = words, [{"text": w} for w in words]

    def _get_observations(self):
        self.extras["amp_obs"] = self.count[:, None] * 10.0
        return super()._get_observations()


@in_each_mode
@pytest.mark.parametrize("base", [SameStepCounterEnv, DisabledCounterEnv])
@pytest.mark.parametrize("limit", LIMITS)
def test_text_poses_and_logs_come_with_their_own_episode(mode, base, limit):
    task = type("Task", (Talkative, base), {})((2, 3, 5) if limit == "own" else (9, 9, 9))
    envs = wrap(task, autoreset_mode=mode, **LIMITS[limit])
    first = envs.reset()[1]["instruction"]
    start = int(task.episodes[0])
    info = step_through(envs, ZEROS, 2)[-1][4]
    last = info["final_info"] if mode is SAME_STEP else info
    assert (last["instruction"][0], last["goals"][0]) == (first[0], {"text": first[0]})
    assert last["amp_obs"][0] == 20
    if mode is DISABLED:
        info = envs.reset(options={"reset_mask": [True, limit != "own", limit != "own"]})[1]
    elif mode is not SAME_STEP:
        info = envs.step(ZEROS)[4]
    assert info["instruction"][0] == f"task 0.{int(task.episodes[0])}" != f"task 0.{start}"
    assert info["amp_obs"][0] == 0
    assert_same(info["episode"], {"steps": torch.tensor(2.0)})
    if limit == "own":
        assert info["instruction"][2] == first[2]


@in_each_mode
def test_statistics_and_a_log_under_the_same_key_both_arrive(mode):
    task = type("Task", (Talkative, SameStepCounterEnv), {})((2, 3, 5))
    stack = [wrappers.RecordEpisodeStatistics, wrappers.DictInfoToList]
    envs = wrap(task, autoreset_mode=mode, wrappers=stack)
    assert envs.reset()[1][1]["instruction"].startswith("task 1.")
    rows = step_through(envs, ZEROS, 2)[-1][4]
    assert (rows[0]["episode"]["l"], "episode" in rows[1]) == (2, False)
    if mode is SAME_STEP:
        assert rows[0]["final_info"]["episode"]["r"] == 2
    elif mode is DISABLED:
        rows = envs.reset(options={"reset_mask": [True, False, False]})[1]
    else:
        rows = envs.step(ZEROS)[4]
    assert rows[0]["log"] == {"steps": 2, "episode_return": 2}


def counted_rows(mode, statistics=gym.wrappers.RecordEpisodeStatistics):
    rows = [lambda row=row: statistics(CounterEnv(CounterTask(), row)) for row in range(3)]
    return gym.vector.SyncVectorEnv(rows, autoreset_mode=mode)


class OwnStatistics(SameStepCounterEnv):
    def _reset_idx(self, env_ids):
        ended = torch.zeros(3, dtype=torch.bool).index_fill(0, env_ids, True)
        totals = {"r": self.episode_return * ended, "l": self.episode_length_buf * ended}
        self.extras |= {"episode": totals, "_episode": ended}
        super()._reset_idx(env_ids)


@pytest.mark.parametrize(
    "make",
    [
        *(partial(counted_rows, mode) for mode in MODES),
        OwnStatistics,
        lambda: wrap(SameStepCounterEnv(), wrappers=[wrappers.RecordEpisodeStatistics]),
    ],
)
def test_final_info_has_the_statistics_that_gymnasium_gives(make):
    envs, oracle = wrap(make(), array_type="numpy"), counted_rows(SAME_STEP)
    envs.reset(), oracle.reset()
    for _ in range(6):
        ours, theirs = (each.step(np.zeros((3, 1)))[4].get("final_info") for each in (envs, oracle))
        assert (ours is None) == (theirs is None)
        for key in "rl" if theirs else "":
            assert_same(ours["episode"][key], theirs["episode"][key])
            assert_same(ours["_episode"], theirs["_episode"])
