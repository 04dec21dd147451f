"""A cart-pole under most of the wrappers, on any device."""

import functools

import torch

from gymvec_compat import wrap, wrappers
from gymvec_compat.tasks.cartpole import CartpoleEnv
from tests.helpers import DISABLED, step_through

STACK = [
    functools.partial(wrappers.RescaleAction, min_action=-2, max_action=2),
    wrappers.ClipAction,
    functools.partial(wrappers.TransformAction, func=torch.neg),
    functools.partial(wrappers.FilterObservation, filter_keys=["policy"]),
    functools.partial(wrappers.FrameStackObservation, stack_size=3, padding_type="zero"),
    wrappers.FlattenObservation,
    wrappers.NormalizeObservation,
    functools.partial(wrappers.TransformObservation, func=torch.tanh),
    wrappers.NormalizeReward,
    functools.partial(wrappers.TransformReward, func=torch.neg),
    functools.partial(wrappers.ClipReward, min_reward=-5),
    functools.partial(wrappers.TimeLimit, max_episode_steps=1000),
]
STEPS = 12


class SameStarts(CartpoleEnv):
    """Start states that do not depend on the device's generator, and staggered time-outs."""

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        self.state[env_ids] = 0.004 * (env_ids[:, None] - 4.5)
        self.episode_length_buf[env_ids] = env_ids % 3


def make(device, mode, stack, **options):
    envs = wrap(SameStarts(8, device, 5), autoreset_mode=mode, wrappers=stack, **options)
    envs.reset()
    actions = torch.linspace(-3, 3, 8, device=device)
    step_through(envs, actions, STEPS)
    if mode is DISABLED:
        envs.reset()
    return envs, actions


def assert_waits_of_wrappers(waits):
    """``waits`` counts those of ``STEPS`` steps under a list of wrappers."""
    bare = waits([])
    assert waits(STACK) == bare
    assert waits([wrappers.RecordEpisodeStatistics]) == bare
    assert waits([wrappers.CheckFinite]) == bare + 2 * STEPS
