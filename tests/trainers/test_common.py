"""What all five adapters read from. The adapters themselves are tested in tests_real/trainers."""

import functools
import sys

import gymnasium as gym
import pytest
import torch

from gymvec_compat import UnsupportedError, trainers, wrap, wrappers
from gymvec_compat.testing.mocks import SameStepCounterEnv
from gymvec_compat.trainers.common import Source
from tests.helpers import MODES, as_numpy, assert_same
from tests.trainers.counters import FORMS, LIMIT, STEPS, TASK, bare, finite

ACTIONS = torch.zeros(len(TASK.lengths), 1)
PACKAGES = {
    "sb3": "stable_baselines3",
    "skrl": "skrl",
    "torchrl": "torchrl",
    "rsl_rl": "rsl_rl",
    "rl_games": "rl_games",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_real_steps_and_true_final_observations(form):
    make, truth = FORMS[form]
    source = Source(make(), {})
    source.envs.reset()
    for step in range(STEPS):
        obs, reward, terminated, truncated, info = source.step(ACTIONS)
        assert_same(obs["policy"], truth.reset[step])
        assert_same(info.get("final_obs", obs)["policy"], truth.final[step])
        assert_same(reward, truth.reward[step])
        assert terminated.equal(truth.terminal[step])
        assert (truncated & ~terminated).equal(truth.timed_out[step])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("by_wrapper", [False, True])
def test_staggered_time_outs_of_a_finite_horizon_are_told_from_cuts(mode, by_wrapper):
    env = finite()
    env.lengths[:], env.terminates[:], env.truncates[:] = 6, False, True
    envs = wrap(env, autoreset_mode=mode, max_episode_steps=None if by_wrapper else LIMIT)
    source = Source(wrappers.TimeLimit(envs, LIMIT) if by_wrapper else envs, {})
    source.envs.reset()
    source.envs.episode_length_buf = torch.tensor([0, 1, 2, 3, 4, 5])
    flags = as_numpy([source.step(ACTIONS)[2:4] for _ in range(LIMIT)])
    # Row 2 reaches both limits in the last step, and the task's own decides.
    assert [each.nonzero()[0].tolist() for each, _ in flags] == [[5], [4], [3], [2]]
    assert [each.nonzero()[0].tolist() for _, each in flags] == [[], [], [], [0, 1]]


def test_an_env_that_fits_is_not_converted_again():
    envs = wrappers.RecordEpisodeStatistics(wrap(bare()))
    assert Source(envs, {}).envs is envs
    assert Source(envs, {"action_bounds": None}).envs is envs


@pytest.mark.parametrize("numpy", [False, True])
def test_options_reach_the_conversion(numpy):
    options = {"action_bounds": (-2, 2), "wrappers": [wrappers.RecordEpisodeStatistics]}
    envs = Source(wrap(bare()), options, numpy).envs
    assert envs.single_action_space == gym.spaces.Box(-2, 2)
    envs.reset()
    envs.step(ACTIONS)
    assert envs.step(ACTIONS)[4]["episode"]["l"][0] == 2


def test_a_conversion_keeps_masked_resets_only_where_one_may_come():
    def has_masked_resets(options, **trainers_needs):
        return Source(bare(), options, **trainers_needs).envs.unwrapped.masked_resets

    assert not has_masked_resets({})
    assert not has_masked_resets({"masked_resets": None, "wrappers": []})
    assert has_masked_resets({}, masked_resets=True)
    assert has_masked_resets({"masked_resets": True})
    assert has_masked_resets(
        {"wrappers": [functools.partial(wrappers.TimeLimit, max_episode_steps=2)]}
    )


def test_the_mode_is_not_an_option():
    with pytest.raises(TypeError, match=r"autoreset_mode='NextStep'.*Leave it out"):
        Source(SameStepCounterEnv(), {"autoreset_mode": "NextStep"})


def test_an_env_whose_filler_steps_cannot_be_avoided_is_refused():
    with pytest.raises(UnsupportedError, match="native_reset"):
        Source(gym.make_vec("CartPole-v1", 2, "vector_entry_point"), {})


@pytest.mark.parametrize("name", PACKAGES)
def test_a_missing_trainer_names_its_extra(name, monkeypatch):
    package = PACKAGES[name]
    for module in {package, *(each for each in sys.modules if each.startswith(f"{package}."))}:
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, f"gymvec_compat.trainers.{name}", raising=False)
    monkeypatch.delitem(vars(trainers), name, raising=False)
    extra = rf"gymvec-compat\[{name.replace('_', '-')}\]"
    with pytest.raises(ModuleNotFoundError, match=extra):
        getattr(trainers, f"to_{name}")(bare())
    with pytest.raises(ModuleNotFoundError, match=extra):
        getattr(trainers, name)
