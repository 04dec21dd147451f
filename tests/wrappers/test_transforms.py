"""The observation, action, reward and info wrappers, beyond what the random stacks cover."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from gymvec_compat import UnsupportedError, wrap, wrappers
from gymvec_compat.testing import mocks
from gymvec_compat.testing.mocks import CounterTask
from tests.helpers import NEXT_STEP, SAME_STEP, as_numpy, assert_same, step_through
from tests.wrappers.helpers import ZEROS, counters, sync

BOX = spaces.Box(-np.inf, np.inf, (2,))
NESTED = CounterTask(observation_space=spaces.Dict(policy=BOX, critic=spaces.Tuple([BOX])))


class Recording(mocks.SameStepCounterEnv):
    def step(self, action):
        self.action = as_numpy(action)
        return super().step(action)


def recording(action_space, **options):
    return wrap(Recording(CounterTask(action_space=action_space)), **options)


def test_a_random_function_never_redraws_other_rows():
    buffer = torch.empty(3, 1)
    envs = wrappers.TransformObservation(counters(), lambda obs: buffer.uniform_().add_(obs))
    envs.reset()
    (first, *_), (obs, *_, info) = step_through(envs, ZEROS, 2)
    assert first.floor().flatten().tolist() == [1, 1, 1]
    assert info["final_obs"][0].floor() == 2
    assert_same(info["final_obs"][1:], obs[1:])
    after, info = envs.reset(options={"reset_mask": [False, True, False]})
    assert_same(after[[0, 2]], obs[[0, 2]])
    assert_same(info["final_obs"], obs)


def test_a_function_may_change_structure_and_work_in_place(array_type):
    def policy_plus_ten(obs):
        obs["policy"] += 10
        return obs["policy"]

    inner = counters(SAME_STEP, array_type, task=NESTED)
    envs = wrappers.TransformObservation(inner, policy_plus_ten, single_observation_space=BOX)
    envs.reset()
    obs, *_, info = step_through(envs, ZEROS, 2)[-1]
    assert (obs[:, 0].tolist(), info["final_obs"][0].tolist()) == ([10, 12, 12], [12, 12])
    assert envs.observation_space.shape == (3, 2)


def test_an_undeclared_change_of_space_warns():
    envs = wrappers.TransformObservation(counters(task=NESTED), lambda obs: obs["policy"])
    with pytest.warns(UserWarning, match="single_observation_space="):
        envs.reset()


def test_frames_are_padded_with_a_given_observation(mode):
    padding = np.array([-7.0], dtype=np.float32)
    envs = wrappers.FrameStackObservation(counters(mode), 3, padding_type=padding)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(ZEROS)
    assert envs.reset(options={"reset_mask": [True] * 3})[0][0].flatten().tolist() == [-7, -7, 0]
    assert envs.step(ZEROS)[0][0].flatten().tolist() == [-7, 0, 1]


def test_text_can_be_filtered_out():
    def make_row(row):
        env = mocks.CounterEnv(CounterTask(), row)
        space = spaces.Dict(count=env.observation_space, mission=spaces.Text(2))
        return gym.wrappers.TransformObservation(
            env, lambda o: {"count": o, "mission": "go"}, space
        )

    envs = wrappers.FilterObservation(sync(make_row, 3, SAME_STEP), ["count"])
    envs.reset()
    info = step_through(envs, np.zeros((3, 1)), 2)[-1][4]
    assert_same(info["final_obs"], ({"count": np.array([2.0])}, None, None))


@pytest.mark.parametrize(
    "form",
    [
        lambda values: values,
        lambda values: np.array(values, dtype=np.int16)[:, None],
        lambda values: np.array(values[::-1], dtype=np.float32)[::-1],
        lambda values: torch.tensor(values, dtype=torch.bfloat16),
        lambda values: torch.tensor(values, dtype=torch.float32, requires_grad=True),
    ],
)
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (wrappers.ClipAction, [-1, 0, 1]),
        (lambda envs: wrappers.RescaleAction(envs, 0, 4), [-3, -1, 0]),
        (lambda envs: wrappers.TransformAction(envs, lambda a: a.__imul__(2)), [-8, 0, 4]),
        (wrappers.CheckFinite, [-4, 0, 2]),
    ],
)
def test_every_form_of_actions_is_accepted_and_left_alone(array_type, form, make, expected):
    envs = make(recording(spaces.Box(-1.0, 1.0), array_type=array_type))
    envs.reset()
    actions = form([-4, 0, 2])
    envs.step(actions)
    assert envs.native.action.flatten().tolist() == expected
    assert np.ravel(actions if isinstance(actions, list) else actions.tolist()).tolist() == [
        -4,
        0,
        2,
    ]


def test_rescaling_is_gymnasiums_to_the_bit():
    low, high = np.array([-0.3, 2, -np.inf], np.float32), np.array([0.7, np.inf, 5], np.float32)
    box, bounds = spaces.Box(low, high), (low * 3 - 1, high * 7)
    envs = wrappers.RescaleAction(recording(box), *bounds)
    single = gym.wrappers.RescaleAction(mocks.CounterEnv(CounterTask(action_space=box), 0), *bounds)
    actions = np.random.default_rng(0).normal(size=(3, 3)).astype(np.float32)
    envs.reset()
    envs.step(actions)
    assert envs.single_action_space == single.action_space
    assert_same(envs.native.action, np.array([single.action(row) for row in actions]))


def test_each_box_of_nested_actions_is_changed():
    fixed = spaces.Box(np.array([0, 3], np.float32), np.array([2, 3], np.float32))
    space = spaces.Dict(arm=fixed, grip=spaces.Discrete(3))
    envs = wrappers.ClipAction(wrappers.RescaleAction(recording(space), -1, 1))
    envs.reset()
    envs.step({"grip": [0, 1, 2], "arm": [[-5, -5], [0, 0], [5, 5]]})
    expected = {"arm": np.array([[0, 3], [1, 3], [2, 3]]), "grip": np.arange(3)}
    assert_same(envs.native.action, expected)


def test_rescaling_unbounded_actions_names_action_bounds():
    with pytest.raises(UnsupportedError, match="action_bounds"):
        wrappers.RescaleAction(recording(BOX), -1, 1)
    with pytest.raises(TypeError, match="needs a Box"):
        wrappers.ClipAction(recording(spaces.Discrete(2)))


def test_a_filler_rows_action_may_be_anything():
    inner = recording(spaces.Box(-1.0, 1.0), autoreset_mode=NEXT_STEP)
    envs = wrappers.TransformAction(
        inner, lambda a: a - 1.0, single_action_space=spaces.Discrete(3)
    )
    envs = wrappers.CheckFinite(envs)
    envs.reset()
    step_through(envs, [0, 1, 2], 2)
    with pytest.raises(ValueError, match="row 1"):
        envs.step([0, 99, 2])
    assert envs.step([99, 1, 2])[1].tolist() == [0, 1, 1]


def test_a_reward_function_must_keep_the_rows():
    envs = wrappers.TransformReward(counters(), lambda reward: reward.sum())
    envs.reset()
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        envs.step(ZEROS)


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
    assert (ended["count"], ended["final_info"], ended["episode"]["l"]) == (0, {"count": 2}, 2)
    assert running == {"count": 2, "log": {"episode_return": 2}}
    with pytest.raises(UnsupportedError, match="Put DictInfoToList after it"):
        wrappers.FlattenObservation(envs)


def poisoned(array_type, value, count, **keywords):
    """Row 1's critic shows ``value`` where it would show ``count``."""

    def poison(obs):
        row = obs["critic"][0][1]
        row[1] = value if row[1] == count else row[1]
        return obs

    inner = wrappers.TransformObservation(counters(SAME_STEP, array_type, task=NESTED), poison)
    return wrappers.CheckFinite(inner, **keywords)


@pytest.mark.parametrize(("count", "root"), [(0, "obs"), (1, "obs"), (3, "final_obs")])
def test_a_nan_is_named_by_key_and_row(array_type, count, root):
    def run(envs):
        envs.reset()
        step_through(envs, ZEROS, 3)

    with pytest.raises(
        ValueError, match=rf"^{root}\['critic'\]\[0\] has NaN in row 1, element \[1"
    ):
        run(poisoned(array_type, np.nan, count, allow_inf=True))
    with pytest.raises(ValueError, match="has -inf in row 1"):
        run(poisoned(array_type, -np.inf, count))
    run(poisoned(array_type, np.inf, count, allow_inf=True))


def test_a_nan_reward_or_action_is_named():
    scale = torch.tensor([1, 1, np.nan])
    envs = wrappers.CheckFinite(wrappers.TransformReward(counters(), scale.mul))
    envs.reset()
    with pytest.raises(ValueError, match="actions has NaN in row 1"):
        envs.step([0, np.nan, 0])
    assert envs.episode_length_buf.tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="reward has NaN in row 2"):
        envs.step(ZEROS)
