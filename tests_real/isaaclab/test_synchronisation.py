"""Operations that would make a GPU wait for the host, counted around real Isaac Lab on the CPU."""

from contextlib import closing

import gymnasium as gym
import pytest
import torch

from benchmarks.measure import count_work
from gymvec_compat import wrap
from gymvec_compat.arrays import transfer
from tests.helpers import DISABLED, NEXT_STEP, SAME_STEP
from tests_real.isaaclab import terms
from tests_real.isaaclab.features import DIRECT, MANAGER, Case


def waits_in_a_step(env, native):
    """In a step that resets a row, in any mode but Disabled, once the first checks are over."""
    env.reset(seed=0)
    native.episode_length_buf[:] = torch.tensor([2, 1, 3, 4])
    truncated = torch.zeros(4, dtype=torch.bool)

    def step():
        truncated[:] = env.step(torch.zeros(4, 1))[3]

    for _ in range(4):
        waits = count_work(step).waits
        if env.metadata["autoreset_mode"] is DISABLED:
            env.reset(options={"reset_mask": truncated})
    assert truncated.any()
    return waits


@pytest.mark.parametrize(
    "case", [Case(DIRECT), Case(MANAGER, terms.both(terms.term_history, terms.term_noise))]
)
def test_same_step_adds_no_synchronisation_and_the_others_at_most_one(case, monkeypatch):
    monkeypatch.setattr(transfer, "HOST_TYPES", ())  # the wrappers' path on a GPU
    with closing(case.bare()) as env:
        bare = waits_in_a_step(env, env)
        added = {
            mode: waits_in_a_step(wrap(env, autoreset_mode=mode, max_episode_steps=9), env) - bare
            for mode in (SAME_STEP, NEXT_STEP, DISABLED)
        }
        wrapped = wrap(env, wrappers=[gym.wrappers.vector.RecordEpisodeStatistics])
        with_statistics = waits_in_a_step(wrapped, env) - bare
    assert bare >= 1
    assert added[SAME_STEP] == with_statistics == 0
    assert max(added[NEXT_STEP], added[DISABLED]) <= 1
