"""TimeLimit, beyond what the random stacks cover."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

from gymvec_compat import UnsupportedError, wrap
from gymvec_compat.testing.mocks import CounterTask, SameStepCounterEnv
from gymvec_compat.wrappers import ClipAction, NormalizeReward, RecordEpisodeStatistics, TimeLimit
from tests.helpers import DISABLED, NEXT_STEP, SAME_STEP, assert_same, step_through
from tests.wrappers.helpers import ZEROS, cartpoles, counters


@pytest.fixture(params=[[], [gym.vector.VectorWrapper]], ids=["in the step", "by masked resets"])
def beneath(request):
    return request.param


def test_seeded_cartpoles_start_as_under_gymnasiums_limit(mode):
    ours, theirs = TimeLimit(cartpoles(mode), 4), cartpoles(mode, max_episode_steps=4)
    results = []
    for envs in (ours, theirs):
        envs.reset(seed=0)
        results.append([])
        for _ in range(16):
            results[-1].append(result := envs.step(np.array([0, 1, 1])))
            if mode is DISABLED and result[3].any():
                envs.reset(options={"reset_mask": result[3].copy()})
    assert_same(*results)


def test_the_simulators_log_counts_real_steps_only(mode, array_type, beneath):
    envs = TimeLimit(counters(mode, array_type, beneath, CounterTask((9,))), 3)
    envs.reset()
    infos = [result[4] for result in step_through(envs, [0.0], 3)]
    if mode is NEXT_STEP:
        infos.append(envs.step([0.0])[4])
    elif mode is DISABLED:
        infos.append(envs.reset(options={"reset_mask": [True]})[1])
    infos.append(envs.step([0.0])[4])
    logs = [float(info["log"]["episode_return"]) for info in infos if info.get("log")]
    assert logs == [3.0]


def test_a_filler_rows_action_never_reaches_the_simulator(beneath):
    seen = []

    class Recording(SameStepCounterEnv):
        def step(self, action):
            seen.append(action.flatten().tolist())
            return super().step(action)

    envs = wrap(Recording(CounterTask((9, 1))), autoreset_mode=NEXT_STEP, wrappers=beneath)
    envs = TimeLimit(envs, 2)
    envs.reset()
    step_through(envs, [0.5, 0.5], 2)
    with pytest.raises(ValueError, match="shape"):
        envs.step(ZEROS)
    obs, reward, *_, info = envs.step([np.nan, 0.5])
    assert seen[-1] == [0.0, 0.5]
    assert (obs.flatten().tolist(), reward.tolist()) == ([0, 1], [0, 1])
    assert info["log"]["episode_return"] == 2


def test_a_step_after_a_cut_names_the_rows(beneath):
    envs = TimeLimit(counters(DISABLED, wrappers=beneath), 2)
    envs.reset()
    step_through(envs, ZEROS, 2)
    envs.reset(options={"reset_mask": [True, False, True]})
    with pytest.raises(gym.error.ResetNeeded, match=r"Rows \[1\]"):
        envs.step(ZEROS)
    envs.reset(options={"reset_mask": [False, True, False]})
    assert envs.step(ZEROS)[0].flatten().tolist() == [1, 1, 1]


def test_cuts_are_told_apart_from_a_finite_horizon(mode, array_type, beneath):
    source = SameStepCounterEnv()
    source.finite_horizon = True
    envs = TimeLimit(wrap(source, autoreset_mode=mode, array_type=array_type, wrappers=beneath), 2)
    envs.reset()
    *_, truncated, info = step_through(envs, ZEROS, 2)[-1]
    assert truncated.tolist() == [True, True, True]
    assert info["cut_short"].tolist() == [False, True, True]


def test_the_tighter_limit_is_reported():
    assert TimeLimit(counters(), 4).max_episode_steps == 4
    assert ClipAction(TimeLimit(counters(max_episode_steps=3), 4)).max_episode_steps == 3


def test_refused_where_rows_cannot_be_reset_alone():
    def source():
        return gym.make_vec("CartPole-v1", 3, vectorization_mode="vector_entry_point")

    with pytest.raises(UnsupportedError, match="native_reset='mask'"):
        TimeLimit(source(), 3)
    with pytest.raises(UnsupportedError, match="max_episode_steps="):
        TimeLimit(wrap(source(), autoreset_mode=NEXT_STEP, approximate="full_reset"), 3)


@pytest.mark.parametrize("mode", [SAME_STEP, NEXT_STEP])
@pytest.mark.parametrize("beneath", [[], [ClipAction], [gym.vector.VectorWrapper]])
def test_refused_where_masked_resets_are_off_and_the_named_remedy_works(mode, beneath):
    with pytest.raises(UnsupportedError, match=r"masked_resets.*max_episode_steps="):
        TimeLimit(counters(mode, wrappers=beneath, masked_resets=False), 1)
    envs = counters(mode, wrappers=beneath, masked_resets=False, max_episode_steps=1)
    envs.reset()
    assert envs.step(ZEROS)[3].all()


def test_refused_where_it_would_spoil_statistics_beneath():
    with pytest.raises(UnsupportedError, match="Put TimeLimit first"):
        TimeLimit(gym.wrappers.vector.NormalizeReward(cartpoles(SAME_STEP)), 3)
    with pytest.raises(UnsupportedError, match="Put TimeLimit first"):
        TimeLimit(gym.vector.VectorWrapper(NormalizeReward(counters(NEXT_STEP))), 3)


def test_works_through_another_librarys_wrapper(mode):
    beneath = counters(mode)
    results = []
    for envs in (
        TimeLimit(gym.vector.VectorWrapper(beneath), 3),
        counters(mode, max_episode_steps=3),
    ):
        envs.reset()
        results.append([result[:4] for result in step_through(envs, torch.zeros(3), 10)])
    assert_same(*results)


def test_a_cut_and_an_ending_in_one_step_each_keep_their_last_info(array_type, beneath):
    envs = TimeLimit(counters(SAME_STEP, array_type, beneath, CounterTask((3, 9, 2))), 3)
    envs.reset()
    obs, _, _, _, info = step_through(envs, ZEROS, 3)[-1]
    assert obs.flatten().tolist() == info["count"].tolist() == [0, 0, 1]
    assert info["_final_obs"].tolist() == info["_final_info"].tolist() == [True, True, False]
    assert [float(each[0]) for each in info["final_obs"][:2]] == [3, 3]
    assert info["final_info"]["count"].tolist() == [3, 3, 0]


def test_statistics_beneath_it_and_the_tasks_log_see_every_episode(mode):
    statistics = RecordEpisodeStatistics(counters(mode, task=CounterTask((3, 9, 9))))
    envs = TimeLimit(statistics, 3)
    envs.reset()
    *_, info = step_through(envs, ZEROS, 3)[-1]
    assert info["episode"]["l"].tolist() == list(statistics.length_queue) == [3, 3, 3]

    statistics.reset()  # The limit belongs to the wrapper, and not to the env beneath it.
    assert step_through(statistics, ZEROS, 3)[-1][3].tolist() == [True, False, False]


def test_next_step_runs_the_tasks_reset_once_for_each_episode():
    resets = []

    class Curriculum(SameStepCounterEnv):
        def _reset_idx(self, env_ids):
            resets.extend(env_ids.tolist())
            super()._reset_idx(env_ids)

    envs = TimeLimit(wrap(Curriculum(CounterTask((9, 9, 9))), autoreset_mode=NEXT_STEP), 2)
    envs.reset()
    resets.clear()
    step_through(envs, ZEROS, 3)
    assert resets == [0, 1, 2]


def test_refused_where_statistics_beneath_cannot_see_its_endings(mode):
    statistics = RecordEpisodeStatistics(cartpoles(mode))
    for envs in (statistics, wrap(statistics)):
        with pytest.raises(UnsupportedError, match=r"RecordEpisodeStatistics.*Put TimeLimit first"):
            TimeLimit(envs, 3)
    with pytest.raises(UnsupportedError, match=r"RecordEpisodeStatistics.*pass it in wrappers="):
        wrap(statistics, max_episode_steps=3)

    for envs in (
        RecordEpisodeStatistics(TimeLimit(cartpoles(mode), 3)),
        wrap(cartpoles(mode), max_episode_steps=3, wrappers=[RecordEpisodeStatistics]),
    ):
        envs.reset(seed=0)
        for _ in range(3):
            envs.step(np.zeros(3, int))
        assert list(envs.length_queue) == [3, 3, 3]


@pytest.mark.parametrize("limited", [TimeLimit, wrap])
def test_a_limit_that_no_counter_can_hold_is_refused(limited):
    limited = partial(limited, counters())
    with pytest.raises(ValueError, match=r"max_episode_steps=\d+ is too large"):
        limited(max_episode_steps=10**30)
    envs = limited(max_episode_steps=2**63 - 1)
    envs.reset()
    assert not envs.step(ZEROS)[3].any()


def test_such_a_limit_from_gym_make_never_applies():
    class Single(SameStepCounterEnv, gym.Env):
        pass

    envs = wrap(gym.wrappers.TimeLimit(Single(), 10**30))
    envs.reset()
    assert not envs.step(ZEROS)[3].any()
