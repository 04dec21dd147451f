"""RecordEpisodeStatistics."""

import time

import gymnasium as gym
import numpy as np
import pytest
import torch

from gymvec_compat import ApproximationWarning, wrap
from gymvec_compat.testing.mocks import CounterTask
from gymvec_compat.wrappers import RecordEpisodeStatistics
from tests.helpers import NEXT_STEP, SAME_STEP, assert_same, step_through
from tests.wrappers.helpers import ZEROS, cartpoles, counters, gpu_code_paths, light_counters


def test_only_real_steps_count(mode, array_type):
    envs = RecordEpisodeStatistics(counters(mode, array_type))
    envs.reset()
    infos = [result[4] for result in step_through(envs, ZEROS, 9)]
    firsts = [info["episode"] for info in infos if "episode" in info and info["_episode"][0]]
    assert [(int(each["l"][0]), float(each["r"][0])) for each in firsts[:3]] == [(2, 2.0)] * 3
    assert "episode" not in infos[0]
    assert isinstance(firsts[0]["r"], np.ndarray if array_type == "numpy" else torch.Tensor)


def test_gives_gymnasiums_numbers():
    ours = RecordEpisodeStatistics(cartpoles(NEXT_STEP), buffer_length=5)
    theirs = gym.wrappers.vector.RecordEpisodeStatistics(cartpoles(NEXT_STEP), buffer_length=5)
    for envs in (ours, theirs):
        envs.reset(seed=0)
        step_through(envs, np.array([0, 1, 1]), 60)
    assert ours.episode_count == theirs.episode_count > 5
    for name in ("return_queue", "length_queue", "episode_returns", "episode_lengths"):
        assert list(getattr(ours, name)) == list(getattr(theirs, name))


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("size", [0, 1, 4, 100])
@pytest.mark.parametrize("read_every", [1, 7])
def test_the_queues_hold_the_latest_episodes_whenever_they_are_read(on_device, size, read_every):
    lengths = (1, 2, 3, 1, 2, 6)
    with gpu_code_paths(on_device):
        envs = RecordEpisodeStatistics(light_counters(task=CounterTask(lengths)), size)
        envs.reset()
        expected = []
        for step in range(1, 22):
            envs.step(torch.zeros(6))
            expected += [length for length in lengths if step % length == 0]
            if step == 6:
                envs.reset()
            if step % read_every == 0:
                latest = expected[max(len(expected) - size, 0) :]
                assert list(envs.length_queue) == list(envs.return_queue) == latest
                assert (envs.episode_count, len(envs.time_queue)) == (len(expected), len(latest))


@pytest.mark.parametrize("on_device", [False, True])
def test_durations_run_from_each_rows_own_start(on_device, monkeypatch):
    now = [100.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    with gpu_code_paths(on_device):
        envs = RecordEpisodeStatistics(counters())
        envs.reset()
        for _ in range(6):
            now[0] += 0.5
            info = envs.step(ZEROS)[4]
    assert_same(info["episode"]["t"], np.array([1.0, 1.5, 0.0]))
    assert list(envs.time_queue) == [1.0, 1.5, 1.0, 2.5, 1.0, 1.5]


def test_a_cleared_queue_stays_cleared():
    with gpu_code_paths():
        envs = RecordEpisodeStatistics(counters())
        envs.reset()
        step_through(envs, ZEROS, 3)
        envs.length_queue.clear()
        step_through(envs, ZEROS, 2)
    assert list(envs.length_queue) == [2, 5]


@pytest.mark.filterwarnings("ignore", category=ApproximationWarning)
def test_rows_reset_by_the_full_reset_approximation_start_anew():
    source = gym.make_vec("CartPole-v1", 3, vectorization_mode="vector_entry_point")
    envs = RecordEpisodeStatistics(wrap(source, approximate="full_reset"))
    envs.reset(seed=0)
    envs.step([0, 0, 0])
    envs.reset(options={"reset_mask": [True, False, False]})
    assert envs.episode_lengths.tolist() == [0, 0, 0]


def test_many_steps_may_pass_on_a_gpu_before_anyone_reads():
    lengths, steps = (1, 7, 3), 100
    with gpu_code_paths():
        envs = RecordEpisodeStatistics(light_counters(task=CounterTask(lengths)), 60)
        envs.reset()
        step_through(envs, ZEROS, steps)
    expected = [each for step in range(1, steps + 1) for each in lengths if step % each == 0]
    assert (envs.episode_count, list(envs.length_queue)) == (len(expected), expected[-60:])


def test_recording_twice_names_the_remedy():
    envs = RecordEpisodeStatistics(RecordEpisodeStatistics(counters(SAME_STEP)))
    envs.reset()
    with pytest.raises(ValueError, match="stats_key"):
        step_through(envs, ZEROS, 2)

    envs = RecordEpisodeStatistics(RecordEpisodeStatistics(counters()), stats_key="outer")
    envs.reset()
    assert {"episode", "_episode", "outer", "_outer"} <= step_through(envs, ZEROS, 2)[1][4].keys()
