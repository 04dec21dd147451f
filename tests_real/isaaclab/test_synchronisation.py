"""Operations that would make a GPU wait for the host, counted around real Isaac Lab on the CPU."""

from contextlib import closing

import gymnasium as gym
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from gymvec_compat import wrap
from gymvec_compat.arrays import transfer
from tests.helpers import DISABLED, NEXT_STEP, SAME_STEP
from tests_real.isaaclab import terms
from tests_real.isaaclab.features import DIRECT, MANAGER, Case

_WAITING = {"nonzero", "_local_scalar_dense", "equal", "allclose", "masked_select", "is_nonzero"}


class Waits(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        by_mask = name.startswith("index") and isinstance(args[1], list | tuple)
        self.count += name in _WAITING or (
            by_mask and any(getattr(index, "dtype", None) == torch.bool for index in args[1])
        )
        return func(*args, **(kwargs or {}))


class HostReads(TorchFunctionMode):
    """On the CPU these reach no kernel, so the dispatcher never sees them."""

    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.count += getattr(func, "__name__", "") in ("tolist", "numpy", "cpu", "__array__")
        return func(*args, **(kwargs or {}))


def waits_in_a_step(env, native):
    """In a step that resets a row, in any mode but Disabled, once the first checks are over."""
    env.reset(seed=0)
    native.episode_length_buf[:] = torch.tensor([2, 1, 3, 4])
    for _ in range(4):
        with Waits() as waits, HostReads() as reads:
            truncated = env.step(torch.zeros(4, 1))[3]
        if env.metadata["autoreset_mode"] is DISABLED:
            env.reset(options={"reset_mask": truncated})
    assert truncated.any()
    return waits.count + reads.count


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
