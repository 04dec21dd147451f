"""Gymnasium's own vector envs as sources, with real dynamics and random starts."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from gymvec_compat import ApproximationWarning, UnsupportedError, wrap
from gymvec_compat.testing.mocks import CounterEnv, CounterTask, counter_vector_env
from tests.foreign_arrays import ForeignEnv, assert_converts
from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP, assert_same, step_through

PUSH = np.ones(3, dtype=np.int64)


def cartpoles(mode, kind="sync", **keywords):
    vector_kwargs = {"autoreset_mode": mode}
    return gym.make_vec("CartPole-v1", 3, kind, vector_kwargs=vector_kwargs, **keywords)


def vectorised_cartpoles():
    """Next-Step, and resets every row whatever the mask."""
    return gym.make_vec("CartPole-v1", 3, vectorization_mode="vector_entry_point")


def oracle_steps(mode, steps):
    oracle, results = cartpoles(mode), []
    oracle.reset(seed=[5, 1, 3])
    for _ in range(steps):
        results.append(oracle.step(PUSH))
        if mode is DISABLED and (ended := results[-1][2] | results[-1][3]).any():
            oracle.reset(options={"reset_mask": ended})
    return results


# Next-Step from another mode resets each row twice, so it draws other starts than the oracle.
@pytest.mark.parametrize(
    ("source", "target", "kind"),
    [(s, t, "sync") for s in MODES for t in MODES if t is not NEXT_STEP or s is NEXT_STEP]
    + [(NEXT_STEP, SAME_STEP, "async"), (SAME_STEP, DISABLED, "async")],
)
def test_random_starts_are_those_of_the_oracle(source, target, kind):
    with wrap(cartpoles(source, kind), autoreset_mode=target, array_type="numpy") as envs:
        envs.reset(seed=[5, 1, 3])
        results = step_through(envs, PUSH, 40)
    assert_same(results, oracle_steps(target, 40))
    assert sum(result[2].sum() for result in results) > 6


def test_a_seed_with_a_mask_reaches_a_row_that_the_source_has_reset_already():
    envs = wrap(cartpoles(SAME_STEP), autoreset_mode=DISABLED, array_type="numpy")
    envs.reset(seed=0)
    while not (ended := envs.step(PUSH)[2]).any():
        pass
    obs, _ = envs.reset(seed=70, options={"reset_mask": ended})
    row = ended.argmax()
    assert_same(obs[row], gym.make("CartPole-v1").reset(seed=70 + int(row))[0])


@pytest.mark.parametrize("source", MODES)
@pytest.mark.parametrize("target", MODES)
def test_the_sources_episode_statistics_are_at_the_top_of_info(source, target):
    task = CounterTask(lengths=(1, 3, 5))
    rows = [
        lambda row=row: gym.wrappers.RecordEpisodeStatistics(CounterEnv(task, row))
        for row in range(3)
    ]
    envs = wrap(gym.vector.SyncVectorEnv(rows, autoreset_mode=source), autoreset_mode=target)
    envs.reset()
    for *_, truncated, info in step_through(envs, np.zeros((3, 1)), 8):
        assert ("episode" in info) == truncated.any()
        if truncated.any():
            assert_same(info["_episode"], truncated)
            assert_same(info["episode"]["l"], truncated * torch.tensor(task.lengths))


def test_info_that_is_not_numeric_is_kept_for_its_rows():
    class Labelled(CounterEnv):
        def step(self, action):
            return *super().step(action)[:4], {"phase": "running", "nested": {"label": "x"}}

        def reset(self, **keywords):
            return super().reset(**keywords)[0], {"phase": "new"}

    def make(mode):
        rows = [lambda row=row: Labelled(CounterTask(), row) for row in range(3)]
        return gym.vector.SyncVectorEnv(rows, autoreset_mode=mode)

    envs, oracle = wrap(make(DISABLED), array_type="numpy"), make(SAME_STEP)
    assert_same(envs.reset(), oracle.reset())
    for _ in range(6):
        assert_same(envs.step(np.zeros((3, 1))), oracle.step(np.zeros((3, 1))))


def test_wide_unsigned_observations_keep_their_dtype():
    task = CounterTask(observation_space=spaces.Box(0, 9, (2,), np.uint16))
    envs = wrap(counter_vector_env(task, NEXT_STEP), array_type="numpy", final_obs_format="dense")
    envs.reset()
    obs, *_, info = step_through(envs, np.zeros((3, 1)), 2)[-1]
    assert obs.dtype == info["final_obs"].dtype == np.uint16
    assert (obs[0].tolist(), info["final_obs"][0].tolist()) == ([0, 0], [2, 2])


def test_an_env_that_ignores_masks_passes_through_in_its_own_mode():
    envs, bare = wrap(vectorised_cartpoles(), autoreset_mode=NEXT_STEP), vectorised_cartpoles()
    assert_same(envs.reset(seed=0), bare.reset(seed=0))
    with pytest.raises(UnsupportedError, match="native_reset='mask'"):
        envs.reset(options={"reset_mask": [True, False, False]})
    for _ in range(30):
        assert_same(envs.step(PUSH), bare.step(PUSH))


@pytest.mark.parametrize(
    "options",
    [{}, {"autoreset_mode": DISABLED}, {"autoreset_mode": NEXT_STEP, "max_episode_steps": 5}],
)
def test_an_env_that_ignores_masks_is_refused_where_they_are_needed(options):
    with pytest.raises(UnsupportedError, match=r"autoreset_mode='NextStep' is exact.*full_reset"):
        wrap(vectorised_cartpoles(), **options)


def test_full_reset_truncates_the_running_rows_and_warns_once():
    with pytest.warns(ApproximationWarning, match="NextStep") as caught:  # noqa: PT031
        envs, bare = (
            wrap(vectorised_cartpoles(), approximate=["full_reset"]),
            vectorised_cartpoles(),
        )
        envs.reset(seed=0)
        bare.reset(seed=0)
        while not (expected := bare.step(PUSH))[2].any():
            assert not envs.step(PUSH)[3].any()
        obs, _, terminated, truncated, info = envs.step(PUSH)
        _, reset_info = envs.reset(options={"reset_mask": [True, False, False]})
    assert len(caught) == 1
    assert not expected[2].all()
    assert_same((terminated, truncated), (expected[2], ~expected[2]))
    assert_same(info["final_obs"], expected[0])
    assert_same(obs, bare.reset()[0])
    assert reset_info["_final_obs"].all()


class Unknown(gym.vector.VectorEnv):
    """Honours masks, but nothing says so."""

    def __init__(self, mode, drops=()):
        self._inner, self._drops = counter_vector_env(CounterTask(), mode), drops
        self.metadata, self.num_envs = {}, 3
        self.single_observation_space = self._inner.single_observation_space
        self.single_action_space = self._inner.single_action_space
        self.reset = self._inner.reset

    def step(self, actions):
        *values, info = self._inner.step(actions)
        return *values, {key: value for key, value in info.items() if key not in self._drops}


def test_native_mode_and_native_reset_describe_an_unknown_env():
    with pytest.raises(UnsupportedError, match="native_mode="):
        wrap(Unknown(NEXT_STEP))
    envs = wrap(Unknown(NEXT_STEP), native_mode="NextStep", native_reset="mask")
    envs.reset()
    obs, *_, info = step_through(envs, np.zeros((3, 1)), 2)[-1]
    assert (obs[:, 0].tolist(), info["final_obs"][0].item()) == ([0, 2, 2], 2)


def test_a_same_step_env_needs_no_masks_to_be_disabled():
    envs = wrap(Unknown(SAME_STEP), native_mode=SAME_STEP, autoreset_mode=DISABLED)
    envs.reset()
    counts = [result[0][:, 0].tolist() for result in step_through(envs, np.zeros((3, 1)), 4)]
    assert counts == [[1, 1, 1], [2, 2, 2], [1, 3, 3], [2, 1, 4]]


def test_a_same_step_env_without_final_observations_is_refused():
    envs = wrap(Unknown(SAME_STEP, drops=["final_obs"]), native_mode=SAME_STEP)
    envs.reset()
    with pytest.raises(UnsupportedError, match="no 'final_obs'"):
        step_through(envs, np.zeros((3, 1)), 2)


def test_a_wrapper_that_a_masked_reset_would_corrupt_is_refused():
    with pytest.raises(UnsupportedError, match="pass it in wrappers="):
        wrap(gym.wrappers.vector.NormalizeReward(cartpoles(NEXT_STEP)))


def test_an_async_env_whose_autoresets_survive_a_reset_is_refused():
    source = gym.make_vec("CartPole-v1", 1, "async", vector_kwargs={"shared_memory": False})
    with pytest.raises(UnsupportedError, match="shared_memory=True"):
        wrap(source)
    source.close()


def test_full_reset_changes_nothing_where_rows_can_be_reset_alone():
    envs = wrap(cartpoles(NEXT_STEP), array_type="numpy", approximate=["full_reset"])
    envs.reset(seed=[5, 1, 3])
    assert_same(step_through(envs, PUSH, 20), oracle_steps(SAME_STEP, 20))


def test_one_row_needs_no_masks():
    def make():
        return gym.make_vec("CartPole-v1", 1, vectorization_mode="vector_entry_point")

    envs, bare = wrap(make()), make()
    assert_same(envs.reset(seed=0), bare.reset(seed=0))
    while not (expected := bare.step(PUSH[:1]))[2].any():
        envs.step(1)
    obs, *_, info = envs.step(1)
    assert_same((info["final_obs"], obs), (expected[0], bare.reset()[0]))


def test_an_env_that_is_not_known_to_honour_masks_is_never_given_one():
    source = Unknown(NEXT_STEP)
    reset, given = source.reset, []
    source.reset = lambda seed, options: given.append(options) or reset(seed=seed)
    envs = wrap(source, native_mode=NEXT_STEP, autoreset_mode=NEXT_STEP)
    envs.reset()
    envs.reset(options={"reset_mask": [True] * 3})
    assert given == [None, None]


def test_info_as_a_list_is_refused():
    with pytest.raises(UnsupportedError, match="DictInfoToList in wrappers="):
        wrap(gym.wrappers.vector.DictInfoToList(cartpoles(SAME_STEP))).reset()


def test_one_mask_may_cover_a_row_that_the_source_has_reset_and_one_that_it_has_not():
    envs, oracle = wrap(cartpoles(SAME_STEP), autoreset_mode=DISABLED), cartpoles(DISABLED)
    for each in (envs, oracle):
        each.reset(seed=0)
        while not (ended := each.step(PUSH)[2]).any():
            pass
    assert not ended.all()
    everyone = np.ones(3, dtype=bool)
    assert_same(*(each.reset(options={"reset_mask": everyone})[0] for each in (envs, oracle)))


@pytest.mark.parametrize("asked", [{"seed": 1}, {"options": {"level": 2}}])
def test_a_reset_that_the_source_has_made_already_cannot_take_a_seed_or_options(asked):
    envs = wrap(Unknown(SAME_STEP), native_mode=SAME_STEP, autoreset_mode=DISABLED)
    envs.reset()
    ended = step_through(envs, np.zeros((3, 1)), 2)[-1][3]
    with pytest.raises(UnsupportedError, match="native_reset='mask'"):
        envs.reset(seed=asked.get("seed"), options={"reset_mask": ended} | asked.get("options", {}))


def test_gymnasiums_own_vectorised_envs_are_not_believed_to_honour_masks():
    with pytest.raises(UnsupportedError, match="vectorization_mode='sync'"):
        wrap(vectorised_cartpoles(), native_reset="mask")


class AtItsBounds(gym.Env):
    """Shows the highest value of a space that grows with the row."""

    action_space = spaces.Discrete(2)

    def __init__(self, row):
        box = spaces.Box(-row, 1 + row, (2,))
        counts = spaces.Tuple([spaces.Discrete(2 + row), spaces.MultiDiscrete([2, 2 + row])])
        self.observation_space = spaces.Dict(box=box, counts=counts)
        self._obs = {"box": box.high, "counts": (1 + row, np.array([1, 1 + row]))}

    def reset(self, *, seed=None, options=None):
        return self._obs, {}


def test_the_space_holds_rows_whose_bounds_differ():
    rows = [lambda row=row: AtItsBounds(row) for row in range(3)]
    envs = wrap(gym.vector.SyncVectorEnv(rows, observation_mode="different"), array_type="numpy")
    assert envs.reset()[0] in envs.observation_space
    assert envs.single_observation_space == AtItsBounds(2).observation_space


class TwoObjectives(gym.vector.VectorWrapper):
    def step(self, actions):
        obs, reward, *rest = self.env.step(actions)
        return obs, np.stack([reward, 2 * reward], axis=1), *rest


@pytest.mark.parametrize("mode", MODES)
def test_a_reward_for_each_objective_is_refused_with_a_remedy(mode):
    envs = wrap(TwoObjectives(cartpoles(mode)))
    envs.reset()
    with pytest.raises(UnsupportedError, match=r"reward has shape \(3, 2\).*TransformReward"):
        envs.step(PUSH)
    summed = gym.wrappers.vector.TransformReward(TwoObjectives(cartpoles(mode)), lambda r: r.sum(1))
    envs = wrap(summed)
    envs.reset()
    assert envs.step(PUSH)[1].tolist() == [3, 3, 3]


class OtherArray:
    """As much of a JAX array as a conversion may use."""

    def __init__(self, values):
        self._values = np.array(values)

    def __array__(self, dtype=None, copy=None):
        return self._values

    def __array_namespace__(self):
        return OTHER_LIBRARY

    def __len__(self):
        return len(self._values)


OTHER_LIBRARY = SimpleNamespace(asarray=OtherArray)


@pytest.mark.parametrize("device", [object(), "gpu"], ids=["object", "name"])
@pytest.mark.parametrize("mode", MODES)
def test_a_source_with_another_librarys_arrays_and_device(mode, device):
    assert_converts(ForeignEnv(NEXT_STEP, OTHER_LIBRARY, device), mode, native_reset="mask")
