"""Saving, loading and freezing all the normalisers of a stack."""

import gymnasium as gym
import pytest
import torch

from gymvec_compat import UnsupportedError, wrap, wrappers
from tests.helpers import assert_same, step_through
from tests.wrappers.helpers import NESTED, ZEROS, cartpoles, counters

BOTH = [wrappers.NormalizeObservation, wrappers.ClipAction, wrappers.NormalizeReward]


def trained(mode="SameStep"):
    envs = counters(mode, wrappers=BOTH)
    envs.reset()
    step_through(envs, ZEROS, 7)
    return envs


def test_a_loaded_stack_gives_the_same_values(mode, tmp_path):
    envs = trained(mode)
    torch.save(wrappers.state_dict(envs), tmp_path / "state.pt")
    # Here the normalisers are on both sides of a second conversion.
    loaded = wrap(counters(mode, wrappers=BOTH[:1]), autoreset_mode=mode, wrappers=BOTH[1:])
    wrappers.load_state_dict(loaded, torch.load(tmp_path / "state.pt", weights_only=True))
    with wrappers.frozen(envs), wrappers.frozen(loaded):
        assert_same(loaded.reset()[0], envs.reset()[0])
        result = loaded.step(ZEROS)[:2]
        assert_same(result, envs.step(ZEROS)[:2])
    assert (result[1] != 1).all()


def test_frozen_puts_each_switch_back_after_an_error():
    envs = trained()
    envs.update_running_mean, before = False, wrappers.state_dict(envs)
    with pytest.raises(ValueError, match="shape"), wrappers.frozen(envs):  # noqa: PT012
        envs.step(ZEROS)
        envs.step([0])
    assert_same(wrappers.state_dict(envs), before)
    assert (envs.update_running_mean, envs.env.env.update_running_mean) == (False, True)


def test_gymnasiums_normalisers_are_frozen_but_not_saved():
    envs = gym.wrappers.vector.NormalizeObservation(cartpoles("NextStep"))
    with wrappers.frozen(envs):
        envs.reset()
    assert envs.obs_rms.count < 1
    with pytest.raises(UnsupportedError, match=r"gymvec_compat\.wrappers\.NormalizeObservation"):
        wrappers.state_dict(envs)


def test_one_normalisers_own_state_loads_into_a_stack_of_one():
    envs = counters(wrappers=BOTH[:2])
    wrappers.load_state_dict(envs, trained().env.env.state_dict())
    assert envs.env.obs_rms.count > 20


def test_a_state_that_does_not_fit_loads_nothing():
    envs, state = counters(wrappers=BOTH), wrappers.state_dict(trained())
    before, (first, _) = wrappers.state_dict(envs), state["normalizers"]
    for bad, message in [
        (state | {"normalizers": [first, first]}, "is for"),
        (state | {"normalizers": [first]}, "of 1 normalisers"),
        (state | {"version": 2}, "version 2"),
        (wrappers.state_dict(counters(wrappers=BOTH, task=NESTED)), "is for"),
        ([], "no saved state"),
    ]:
        with pytest.raises(ValueError, match=message):
            wrappers.load_state_dict(envs, bad)
    assert_same(wrappers.state_dict(envs), before)
    with pytest.raises(TypeError, match="VectorEnv"):
        wrappers.state_dict(envs.native)
