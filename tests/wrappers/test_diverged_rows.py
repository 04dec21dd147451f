"""A row that blows up shows in its own final observation, and nowhere else."""

from functools import partial

import numpy as np
import pytest
import torch

from gymvec_compat import wrap, wrappers
from tests.diverging import VALUES, Diverging
from tests.helpers import DISABLED, as_numpy, step_through
from tests.wrappers.helpers import ZEROS, gpu_code_paths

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
