"""Which episodes are counted, and what is said of each."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st

from gymvec_compat import Scenario, UnsupportedError, evaluate, wrap, wrappers
from gymvec_compat.testing.mocks import (
    CounterEnv,
    CounterTask,
    SameStepCounterEnv,
    counter_vector_env,
)
from tests.evaluation.helpers import COUNTER_ENVS, idle, outcomes, push, sync_cartpoles
from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP

every_env = pytest.mark.parametrize("make", COUNTER_ENVS.values(), ids=COUNTER_ENVS)


class MaskBlind(gym.vector.VectorWrapper):
    """An env of unknown make, which would reset every row when given a mask."""

    @property
    def unwrapped(self):
        return self

    def reset(self, *, seed=None, options=None):
        assert "reset_mask" not in (options or {})
        return self.env.reset(seed=seed, options=options)


@every_env
def test_rows_with_long_episodes_get_their_share(make):
    report = evaluate(make(CounterTask((2, 3, 5))), idle, episodes=6)
    assert outcomes(report) == [(length, length, False, True) for length in (2, 3, 5, 2, 3, 5)]
    assert [each.replica for each in report.episodes] == list(range(6))
    assert report.complete


_MAKERS = dict(COUNTER_ENVS)
for _mode in (SAME_STEP, NEXT_STEP):
    _MAKERS |= {
        f"blind-{_mode.value}": lambda task, m=_mode: MaskBlind(counter_vector_env(task, m)),
        f"no-masks-{_mode.value}": lambda task, m=_mode: wrap(
            SameStepCounterEnv(task), autoreset_mode=m, masked_resets=False
        ),
    }


@given(
    kind=st.sampled_from(sorted(_MAKERS)),
    lengths=st.lists(st.integers(1, 7), min_size=1, max_size=4),
    replicas=st.integers(1, 5),
    limit=st.none() | st.integers(1, 6),
    hooked=st.lists(st.booleans(), min_size=1, max_size=3),
)
def test_every_episode_is_that_of_its_row(kind, lengths, replicas, limit, hooked):
    task = CounterTask(tuple(lengths), endings=("terminated", "truncated", "both"), history=2)
    scenarios = [
        Scenario(str(index), setup=(lambda envs, rows: "unchanged") if has_hook else None)
        for index, has_hook in enumerate(hooked)
    ]
    report = evaluate(
        _MAKERS[kind](task),
        idle,
        scenarios=scenarios,
        replicas=replicas,
        max_steps=limit,
        info_keys=["count"],
        success=lambda end: end.obs[:, -1] == end.length,
    )
    assert len(report.episodes) == replicas * len(hooked)
    for job, episode in enumerate(report.episodes):
        row = job % len(lengths)
        length, ending = min(lengths[row], limit or 99), task.ending(row)
        flags = (ending != "truncated", ending != "terminated")
        assert (episode.scenario, episode.replica) == (str(job // replicas), job % replicas)
        assert (episode.length, episode.total_reward) == (length, length)
        assert (episode.terminated, episode.truncated) == (
            (False, True) if length < lengths[row] else flags
        )
        assert episode.info == {"count": length}
        assert episode.success is True


def test_the_mean_is_not_that_of_the_first_to_end():
    class Lottery(CounterEnv):
        def reset(self, **arguments):
            result = super().reset(**arguments)
            self._task = CounterTask((int(self.np_random.choice([1, 21])),))
            return result

    envs = SyncVectorEnv([lambda: Lottery(CounterTask(), 0)] * 100)
    length = evaluate(envs, idle, 300, seed=0).summary(confidence=0.999).length
    assert 8 < length.low < 11 < length.high


@pytest.mark.parametrize("mode", [SAME_STEP, NEXT_STEP])
def test_unseeded_episodes_need_no_reset_but_the_first(mode):
    envs, resets = wrap(SameStepCounterEnv(), autoreset_mode=mode), []
    reset = envs.reset
    envs.reset = lambda **arguments: resets.append(arguments) or reset(**arguments)
    assert evaluate(envs, idle, 30).complete
    assert len(resets) == 1


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("num_envs", [1, 3])
def test_clocks_that_a_full_reset_staggers_do_not_shorten_episodes(mode, num_envs):
    class Staggering(SameStepCounterEnv):
        def _reset_idx(self, env_ids):
            super()._reset_idx(env_ids)
            if len(env_ids) == self.num_envs:
                self.episode_length_buf[:] = 3

    envs = wrap(Staggering(CounterTask((5,) * num_envs)), autoreset_mode=mode)
    assert [each.length for each in evaluate(envs, idle, 7).episodes] == [5] * 7


@pytest.mark.parametrize("limit", [None, 38])
@pytest.mark.parametrize("convert", [False, True])
def test_gymnasiums_vectorised_cartpole_is_never_given_a_mask(limit, convert):
    envs = gym.make_vec("CartPole-v1", 4, vectorization_mode="vector_entry_point")
    envs = wrap(envs, autoreset_mode=NEXT_STEP) if convert else envs

    class Witness:
        """A start is within 0.05 of rest, and no later state is: each push adds 0.19 m/s."""

        def reset(self, mask):
            self.starts = np.asarray(mask)

        def __call__(self, obs):
            assert (np.abs(np.asarray(obs)[self.starts]) <= 0.05).all()
            self.starts = np.zeros(4, bool)
            return push(obs)

    report = evaluate(envs, Witness(), 20, max_steps=limit, seed=0)
    assert all(e.total_reward == e.length > 20 for e in report.episodes)
    assert {e.length for e in report.episodes if e.truncated} == ({limit} - {None})


def test_seeds_are_refused_where_rows_cannot_be_reset_alone():
    envs = gym.make_vec("CartPole-v1", 4, vectorization_mode="vector_entry_point")
    with pytest.raises(UnsupportedError, match=r"native_reset='mask'.*one env"):
        evaluate(envs, push, scenarios=[Scenario("a", seed=1)])


def test_a_task_that_refuses_masked_resets_only_when_asked_waits_for_its_rows():
    envs = wrap(SameStepCounterEnv(), autoreset_mode=NEXT_STEP)

    def refuse_masks(rows, seed, options):
        if rows is not None:
            raise UnsupportedError("Observing this task trains a network.")

    envs._simulator.check_reset = refuse_masks
    assert [e.length for e in evaluate(envs, idle, 9, max_steps=4).episodes] == [2, 3, 4] * 3


def test_an_env_that_does_not_tell_its_mode_is_refused():
    envs = MaskBlind(counter_vector_env(CounterTask(), SAME_STEP))
    envs.metadata = {}
    with pytest.raises(UnsupportedError, match=r"native_mode=.*wrap"):
        evaluate(envs, idle, 1)


def test_async_envs_that_keep_a_pending_reset_are_refused():
    envs = AsyncVectorEnv([lambda: gym.make("CartPole-v1")], shared_memory=False)
    try:
        with pytest.raises(UnsupportedError, match="shared_memory=True"):
            evaluate(envs, push, 1)
    finally:
        envs.close()


@every_env
def test_success_is_read_from_before_the_reset(make):
    report = evaluate(make(CounterTask((1, 1))), idle, 4, success="count")
    assert [each.success for each in report.episodes] == [True] * 4


@pytest.mark.parametrize("mode", MODES)
def test_info_keys_reach_into_what_wrappers_add(mode):
    envs = wrap(
        SameStepCounterEnv(), autoreset_mode=mode, wrappers=[wrappers.RecordEpisodeStatistics]
    )
    report = evaluate(envs, idle, 3, info_keys=["episode/l", "episode"])
    assert [each.info["episode/l"] for each in report.episodes] == [2, 3, 5]
    assert [each.info["episode"]["r"] for each in report.episodes] == [2, 3, 5]


@pytest.mark.parametrize("mode", MODES)
def test_the_next_episodes_reset_info_is_not_taken_for_this_ones(mode):
    class Goal(CounterEnv):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"goal": 7}

    envs = SyncVectorEnv([lambda: Goal(CounterTask(), 0)], autoreset_mode=mode)
    with pytest.warns(UserWarning, match="No episode's last step had info"):
        assert evaluate(envs, idle, 1, info_keys="goal").episodes[0].info == {"goal": None}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"success": "Count"}, "Did you mean 'count'"),
        ({"success": "count"}, "is 2, not true or false"),
        ({"info_keys": ["log/episode_return"]}, "about the whole batch"),
        ({"success": lambda end: True}, "return 3 booleans"),
        ({"success": lambda end: end.total_reward}, "dtype float64"),
    ],
)
def test_values_that_say_nothing_of_an_episode_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        evaluate(SameStepCounterEnv(), idle, 3, **arguments)


def test_under_gymnasiums_own_wrappers():
    envs = gym.wrappers.vector.RecordEpisodeStatistics(sync_cartpoles(3))
    report = evaluate(envs, push, 7, info_keys=["episode/r"], seed=0)
    assert all(each.info["episode/r"] == each.total_reward for each in report.episodes)


def test_inside_inference_mode_and_then_outside():
    envs = wrap(SameStepCounterEnv(), autoreset_mode=DISABLED)
    with torch.inference_mode():
        first = evaluate(envs, idle, 5)
    assert evaluate(envs, idle, 5) == first
