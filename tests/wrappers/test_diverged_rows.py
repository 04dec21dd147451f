"""A row that blows up shows in its own final observation, and nowhere else.

Large and infinite values that are valid must not be taken for that.
"""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

from gymvec_compat import wrap, wrappers
from tests.diverging import VALUES, Diverging
from tests.helpers import DISABLED, NEXT_STEP, as_numpy, assert_same, step_through
from tests.wrappers.helpers import ZEROS, gpu_code_paths, sync
from tests.wrappers.oracle import pooled_moments

STEPS = 13


def shown(envs):
    """Each row's observations, with whether each is a final one. The policy passes them on."""
    obs = envs.reset()[0]
    seen = [(row, as_numpy(obs[row]), False) for row in range(3)]
    for _ in range(STEPS):
        obs, reward, terminated, truncated, info = envs.step(0 * obs.reshape(3, -1)[:, -1])
        assert np.isfinite(as_numpy(reward)).all()
        ended = terminated | truncated
        for row in range(3):
            last = info["final_obs"][row] if "final_obs" in info and ended[row] else obs[row]
            seen.append((row, as_numpy(last), bool(ended[row])))
        if envs.autoreset_mode is DISABLED and ended.any():
            obs, info = envs.reset(options={"reset_mask": ended})
        if "final_obs" in info:
            seen += [(row, as_numpy(obs[row]), False) for row in range(3) if ended[row]]
    return seen


@pytest.mark.parametrize("value", VALUES)
@pytest.mark.parametrize("path", ["torch", "numpy", "device"])
def test_the_statistics_are_those_of_all_other_observations(mode, value, path):
    options = {"autoreset_mode": mode, "array_type": "numpy" if path == "numpy" else "torch"}
    with np.errstate(invalid="ignore"):
        raw = shown(wrap(Diverging(value), **options))
        with gpu_code_paths(path == "device"):
            envs = wrappers.NormalizeObservation(wrap(Diverging(value), **options))
            normalized = shown(envs)
    sound = [obs for row, obs, is_final in raw if not (row == 2 and is_final)]
    assert len(sound) == len(raw) - 2
    assert envs.obs_rms.count == pytest.approx(len(sound), abs=1e-3)
    assert float(envs.obs_rms.mean[0]) == pytest.approx(np.mean(sound), rel=1e-4)
    assert float(envs.obs_rms.var[0]) == pytest.approx(np.var(sound), rel=1e-4)
    for row, obs, is_final in normalized:
        assert (abs(obs) < 10).all() == (not (row == 2 and is_final))


def test_no_wrapper_keeps_a_nan(mode):
    stack = [
        wrappers.RecordEpisodeStatistics,
        partial(wrappers.RescaleAction, min_action=-2, max_action=2),
        wrappers.ClipAction,
        partial(wrappers.FrameStackObservation, stack_size=3),
        wrappers.FlattenObservation,
        wrappers.NormalizeObservation,
        wrappers.NormalizeReward,
        partial(wrappers.ClipReward, max_reward=9),
    ]
    envs = wrap(Diverging(np.nan), autoreset_mode=mode, wrappers=stack)
    for row, obs, is_final in shown(envs):
        assert np.isnan(obs).tolist() == [False, False, row == 2 and is_final]


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_a_nan_reward_stays_in_its_step_and_its_episode(mode, ending):
    statistics = wrappers.RecordEpisodeStatistics(
        wrap(Diverging(np.nan, ending, in_reward=True), autoreset_mode=mode)
    )
    envs = wrappers.NormalizeReward(statistics)
    envs.reset()
    rewards = torch.stack([each[1] for each in step_through(envs, ZEROS, 9)])
    assert rewards.isnan().nonzero().tolist() == [[4, 2]]
    assert envs.accumulated_reward[2] > 0
    assert statistics.episode_returns[2] > 0
    assert np.isnan(statistics.return_queue).sum() == 1


class Scripted(gym.Env):
    """Shows ``values`` in turn, and ends on the last. The reward is the first element."""

    action_space = gym.spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, values):
        self.values = np.array(values, np.float32).reshape(len(values), -1)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.values.shape[1:])

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.values[0], {}

    def step(self, action):
        self.steps += 1
        obs = self.values[self.steps]
        return obs, float(obs[0]), self.steps == len(self.values) - 1, False, {}


def scripted(values, mode):
    return wrap(
        sync(lambda row: Scripted(values), 3, mode), autoreset_mode=mode, array_type="numpy"
    )


def play_episodes(envs, episodes, length):
    """The last final observation of row 0."""
    envs.reset()
    fillers = (episodes - 1) * (envs.metadata["autoreset_mode"] is NEXT_STEP)
    obs, *_, info = step_through(envs, np.zeros((3, 1)), episodes * length + fillers)[-1]
    return info.get("final_obs", obs)[0]


@pytest.mark.parametrize("force", [999.0, 1500.0, -4e4, 1e6])
def test_a_force_that_only_final_observations_show_is_learnt(mode, force):
    values = [0.0, 0.01, -0.01, force]
    ours = play_episodes(wrappers.NormalizeObservation(scripted(values, mode)), 60, 3)
    theirs = gym.wrappers.vector.NormalizeObservation(scripted(values, NEXT_STEP).native)
    assert ours == pytest.approx(play_episodes(theirs, 60, 3), rel=0.05)


def test_the_statistics_do_not_jump_with_the_size_of_a_final_value():
    def deviation(force):
        envs = wrappers.NormalizeObservation(scripted([0.0, force], NEXT_STEP))
        play_episodes(envs, 1, 1)
        return envs.obs_rms.var[0] ** 0.5

    steps = np.diff(np.log([deviation(force) for force in np.geomspace(10, 1e9, 100)]))
    assert abs(steps).max() < np.log(1e8) / 99 * 1.01


def test_a_row_that_blows_up_in_every_episode_is_never_learnt(mode):
    envs = wrappers.NormalizeObservation(scripted([[0, 0], [2, 2], [1e12, 500]], mode))
    play_episodes(envs, 50, 2)
    assert_same((envs.obs_rms.mean, envs.obs_rms.var), (np.ones(2), np.ones(2)), atol=0.02)


@pytest.mark.parametrize("path", ["host", "device"])
def test_a_ray_that_misses_leaves_out_its_own_element_alone(path):
    values = [[np.inf, 1], [np.inf, 2], [4, 3], [-np.inf, 4], [8, 5], [np.inf, 6]]

    def make():
        return wrappers.NormalizeObservation(wrap(scripted(values, NEXT_STEP)))

    with gpu_code_paths(path == "device"):
        first, resumed = make(), make()
        play_episodes(first, 1, 5)
        resumed.load_state_dict(first.state_dict())
        assert play_episodes(resumed, 1, 5)[0] == np.inf
    # Same-Step shows the next episode's first observation too.
    hits, others = pooled_moments([4, 8] * 6), pooled_moments([1, 2, 3, 4, 5, 6, 1] * 6)
    got = resumed.obs_rms.mean, resumed.obs_rms.var
    assert_same(got, tuple(np.array([hits, others]).T), atol=1e-9)


def test_a_large_reward_counts_in_full_and_an_infinite_one_not_at_all():
    envs = wrappers.NormalizeReward(scripted([0, 2, -np.inf, 1e9], NEXT_STEP), gamma=0.5)
    with np.errstate(invalid="ignore"):
        play_episodes(envs, 1, 3)
    got = envs.return_rms.mean, envs.return_rms.var
    assert got == pytest.approx(pooled_moments([2, 1e9] * 3))
