"""What ``RecordEpisodes`` writes, as Minari itself reads it."""

import contextlib
import functools
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces

from gymvec_compat import Scenario, UnsupportedError, evaluate, wrap, wrappers
from gymvec_compat.testing.mocks import CounterEnv, CounterTask, SameStepCounterEnv
from gymvec_compat.wrappers import RecordEpisodes
from tests.evaluation.helpers import COUNTER_ENVS, idle, push, sync_cartpoles
from tests.helpers import DISABLED, MODES, as_numpy, assert_same, rows_of, step_through
from tests.released import wrapper_files

NESTED = spaces.Dict(
    [
        ("z", spaces.Box(-np.inf, np.inf, (2, 3), np.float64)),
        ("a", spaces.Tuple([spaces.Discrete(500, start=-1), spaces.MultiBinary(2)])),
        ("m", spaces.MultiDiscrete([7, 9])),
        ("scalar", spaces.Box(-np.inf, np.inf, ())),
    ]
)
ZEROS = np.zeros((3, 1))
RECORDABLE = {
    name: make for name, make in COUNTER_ENVS.items() if not name.startswith(("bare", "stacked"))
}


def assert_replays(episode, env, **reset):
    """The episode is what ``env`` gives for its actions, to the very end."""
    assert_same(rows_of(episode.observations, 0), env.reset(**reset)[0])
    for step in range(len(episode)):
        recorded = (episode.rewards, episode.terminations, episode.truncations)
        assert_same(
            (rows_of(episode.observations, step + 1), *rows_of(recorded, step)),
            env.step(rows_of(episode.actions, step))[:4],
        )
    assert episode.terminations[-1] or episode.truncations[-1]


def episodes_in(dataset_id):
    dataset = minari.load_dataset(dataset_id)
    about = dataset.storage.get_episode_metadata(range(len(dataset)))
    episodes = list(zip(dataset.iterate_episodes(), about, strict=True))
    assert dataset.total_steps == sum(len(episode) for episode, _ in episodes)
    return episodes


def lengths_in(dataset_id):
    return [len(episode) for episode, _ in episodes_in(dataset_id)]


@pytest.mark.parametrize("make", RECORDABLE.values(), ids=RECORDABLE)
def test_every_episode_replays(make):
    task = CounterTask((9, 32, 33), ("terminated", "truncated", "both"), NESTED, NESTED, 3, True)
    envs = RecordEpisodes(make(task), "counter/all-v0")
    envs.action_space.seed(0)
    envs.reset()
    endings = []
    for _ in range(70):
        _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
        ended = as_numpy(terminated | truncated)
        endings += np.flatnonzero(ended).tolist()
        if envs.autoreset_mode is DISABLED and ended.any():
            envs.reset(options={"reset_mask": ended})
    envs.close()

    episodes = episodes_in("counter/all-v0")
    assert [about["row"] for _, about in episodes] == endings
    assert endings.count(2) == 2
    for episode, about in episodes:
        assert_replays(episode, CounterEnv(task, about["row"]))


@pytest.mark.parametrize("mode", MODES)
def test_under_evaluate_the_dataset_holds_the_reports_episodes_and_their_seeds(mode):
    envs = RecordEpisodes(sync_cartpoles(3, mode), "cartpole-v0", keep_unfinished=True)
    report = evaluate(envs, push, scenarios=[Scenario("a", seed=0)], replicas=7, max_steps=40)
    envs.close()
    episodes = episodes_in("cartpole-v0")
    assert {about["seed"]: len(episode) for episode, about in episodes} == {
        each.seed: each.length for each in report.episodes
    }
    assert len(episodes) == 7
    assert {each.truncated for each in report.episodes} == {False, True}
    for episode, about in episodes:
        limit = 500 if episode.terminations[-1] else 40
        env = gym.make("CartPole-v1", max_episode_steps=limit)
        assert_replays(episode, env, seed=about["seed"])


@pytest.mark.parametrize("mode", MODES)
def test_idle_rows_are_not_recorded_and_recording_goes_on_afterwards(mode):
    record = functools.partial(RecordEpisodes, dataset_id="idle-v0")
    envs = wrap(SameStepCounterEnv(CounterTask((1, 2, 9))), autoreset_mode=mode, wrappers=[record])
    evaluate(envs, idle, 3)
    assert lengths_in("idle-v0") == [1, 2, 9]
    envs.reset()
    envs.step(ZEROS)
    assert lengths_in("idle-v0") == [1, 2, 9, 1]


def test_images_are_stored_without_loss():
    task = CounterTask((3,), observation_space=spaces.Box(0, 255, (32, 32, 3), np.uint8), history=5)
    evaluate(RecordEpisodes(wrap(SameStepCounterEnv(task)), "images-v0"), idle, 1)
    assert_replays(minari.load_dataset("images-v0")[0], CounterEnv(task, 0))


@pytest.mark.parametrize("mode", MODES)
def test_episodes_that_a_reset_abandons(mode):
    def record(dataset_id, **options):
        envs = wrap(SameStepCounterEnv(CounterTask((4, 4, 9))), autoreset_mode=mode)
        with RecordEpisodes(envs, dataset_id, **options) as envs:
            envs.reset()
            step_through(envs, ZEROS, 2)
            envs.reset(options={"reset_mask": [True, False, False]})
            step_through(envs, ZEROS, 2)
        return [
            (about["row"], e.observations[:, 0].tolist()) for e, about in episodes_in(dataset_id)
        ]

    whole = (1, [0, 1, 2, 3, 4])
    assert record("dropped-v0", keep_unfinished=False) == [whole]
    assert record("default-v0") == [(0, [0, 1, 2]), whole]
    kept = record("kept-v0", keep_unfinished=True)
    assert kept == [(0, [0, 1, 2]), whole, (0, [0, 1, 2]), (2, [0, 1, 2, 3, 4])]
    assert minari.load_dataset("kept-v0")[0].truncations.tolist() == [False, True]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("is_limit_above", [False, True])
def test_a_time_limit_on_either_side(mode, is_limit_above):
    layers = [
        functools.partial(RecordEpisodes, dataset_id="cut-v0", keep_unfinished=False),
        functools.partial(wrappers.TimeLimit, max_episode_steps=3),
    ]
    envs = wrap(
        SameStepCounterEnv(CounterTask((9,))),
        autoreset_mode=mode,
        wrappers=layers if is_limit_above else layers[::-1],
    )
    envs.reset()
    step_through(envs, [[0.0]], 8)
    assert [e.observations[:, 0].tolist() for e, _ in episodes_in("cut-v0")] == [[0, 1, 2, 3]] * 2


def test_a_conversion_that_would_hide_endings_from_it_is_refused():
    recorder = RecordEpisodes(sync_cartpoles(3, MODES[0]), "inner-v0")
    for options in ({"max_episode_steps": 3}, {"autoreset_mode": "NextStep"}):
        with pytest.raises(UnsupportedError, match=r"RecordEpisodes.*pass it in wrappers="):
            wrap(recorder, **options)
    with pytest.raises(UnsupportedError, match="Put TimeLimit first"):
        wrappers.TimeLimit(recorder, 3)


def test_floats_are_not_rounded_to_a_space_of_integers():
    task = CounterTask(observation_space=spaces.Box(0, 255, (2,), np.uint8))
    envs = wrappers.TransformObservation(wrap(SameStepCounterEnv(task)), lambda obs: obs / 255)
    with pytest.raises(ValueError, match="single_observation_space="):
        RecordEpisodes(envs, "rounded-v0").reset()


@contextlib.contextmanager
def full_disk(room=0):
    """No file can grow beyond ``room`` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_leaves_whole_episodes_or_nothing(tmp_path):
    envs, folder = wrap(SameStepCounterEnv()), tmp_path / "set"
    named = f"Cannot write a dataset to {re.escape(str(folder))}"

    def two_steps(recorder):
        recorder.reset()
        step_through(recorder, ZEROS, 2)

    with pytest.raises(OSError, match=named), full_disk():
        RecordEpisodes(envs, folder)
    recorder = RecordEpisodes(envs, folder)
    with pytest.raises(OSError, match=named), full_disk(100):
        two_steps(recorder)
    assert not list(folder.iterdir())

    two_steps(recorder)
    with pytest.raises(OSError, match=f"{named}.*first 1 episodes"), full_disk(100):
        recorder.step(ZEROS)
    assert sorted(each.name for each in (folder / "data").iterdir()) == ["0", "metadata.json"]
    two_steps(recorder)
    dataset = minari.MinariDataset(folder / "data")
    assert len(dataset) == 2
    for episode in dataset:
        assert_replays(episode, CounterEnv(CounterTask(), 0))


def test_rejected_calls_and_changed_outputs_leave_no_trace():
    envs = RecordEpisodes(wrap(SameStepCounterEnv()), "clean-v0")
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(ZEROS)
    envs.reset()[0].fill_(99)
    with pytest.raises(ValueError, match="shape"):
        envs.step(np.zeros((2, 1)))
    envs.step(ZEROS)[0].fill_(99)
    envs.step(ZEROS)
    assert_replays(minari.load_dataset("clean-v0")[0], CounterEnv(CounterTask(), 0))


def test_minaris_own_tools_work_on_it():
    for name in ("one", "two"):
        metadata = {"description": "Zählen", "author": "A"}
        envs = RecordEpisodes(wrap(SameStepCounterEnv()), f"set/{name}-v0", metadata=metadata)
        evaluate(envs, idle, 3)
    assert minari.list_local_datasets()["set/one-v0"]["description"] == "Zählen"
    assert minari.namespace.list_local_namespaces() == ["set"]
    datasets = [minari.load_dataset(f"set/{name}-v0") for name in ("one", "two")]
    assert len(datasets[0].sample_episodes(2)) == 2
    assert minari.combine_datasets(datasets, "both-v0").total_steps == 20


def test_a_released_dataset_replays_and_is_what_is_written_now(tmp_path):
    wrapper_files.write_dataset(tmp_path / "dataset")
    released, now = (
        minari.MinariDataset(folder / "dataset" / "data")
        for folder in (Path(wrapper_files.__file__).parent / "0.1.0", tmp_path)
    )
    assert len(released) == 2
    for row, (old, new) in enumerate(zip(released, now, strict=True)):
        assert_replays(old, CounterEnv(wrapper_files.TASK, row))
        assert_same(vars(new), vars(old))
    assert now.storage.metadata.keys() == released.storage.metadata.keys()


def test_a_dataset_is_never_overwritten(tmp_path):
    envs = wrap(SameStepCounterEnv())
    for name in ("taken-v0", tmp_path / "my runs"):
        recorder = RecordEpisodes(envs, name)
        evaluate(recorder, idle, 2)
        with pytest.raises(FileExistsError, match="never overwritten"):
            RecordEpisodes(envs, name)
        assert len(minari.MinariDataset(recorder.path / "data")) == recorder.episode_count == 2


def test_bad_input_makes_no_dataset(tmp_path):
    (tmp_path / "file").touch()
    envs = wrap(SameStepCounterEnv())
    for arguments, message in [
        ({"dataset_id": "no-version"}, "name-v"),
        ({"dataset_id": 3}, "not an id"),
        ({"dataset_id": tmp_path / "file" / "set"}, "Cannot write"),
        ({"dataset_id": "a-v0", "metadata": {"total_steps": 1}}, "writes itself"),
        ({"dataset_id": "a-v0", "metadata": {"note": object()}}, "not JSON"),
    ]:
        with pytest.raises((TypeError, ValueError, OSError), match=message):
            RecordEpisodes(envs, **arguments)
    assert not minari.list_local_datasets()


def test_a_hook_cannot_change_an_observation_that_is_recorded_already():
    envs = RecordEpisodes(sync_cartpoles(1), "hook-v0")
    with pytest.raises(UnsupportedError, match="reset options"):
        evaluate(envs, push, scenarios=[Scenario("a", setup=lambda *_: np.zeros((1, 4)))])


RECORD_FOR_EVER = """
import torch
from gymvec_compat import wrap, wrappers
from gymvec_compat.testing.mocks import SameStepCounterEnv

envs = wrappers.RecordEpisodes(wrap(SameStepCounterEnv()), "killed-v0")
envs.reset()
print("recording", flush=True)
while True:
    envs.step(torch.zeros(3, 1))
"""


def test_the_dataset_is_readable_throughout_and_after_a_kill():
    with subprocess.Popen([sys.executable, "-c", RECORD_FOR_EVER], stdout=subprocess.PIPE) as run:
        try:
            assert run.stdout.readline() == b"recording\n"
            # Each look is what a kill at that moment would have left.
            seen, deadline = 0, time.monotonic() + 60
            while seen < 300 and time.monotonic() < deadline:
                dataset = minari.load_dataset("killed-v0")
                if seen := len(dataset):
                    assert dataset[seen - 1].truncations[-1]
        finally:
            run.kill()
    episodes = episodes_in("killed-v0")
    assert len(episodes) >= seen >= 300
    for episode, about in episodes[-50:]:
        assert_replays(episode, CounterEnv(CounterTask(), about["row"]))
