"""A robot task whose ``step`` is overridden, on either simulator. The oracle is that task, bare."""

import functools
from contextlib import contextmanager

import pytest
import torch

from gymvec_compat import Profile, UnsupportedError, wrap
from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP, assert_same
from tests_real.isaaclab.replay import forked
from tests_real.robots.checks import assert_finals, assert_is_the_bare_run
from tests_real.robots.runs import run


def doubled(obs):
    return {name: 2 * group for name, group in obs.items()}


def clamped(obs):
    return {name: group.clamp(-0.5, 0.5) for name, group in obs.items()}


@contextmanager
def with_methods(env, **members):
    stock = type(env)
    env.__class__ = type("LabTask", (stock,), members)
    try:
        yield
    finally:
        env.__class__ = stock


def step_then(env, change):
    stock_step = type(env).step

    @functools.wraps(stock_step)
    def step(self, action):
        obs, *rest = stock_step(self, action)
        return change(obs), *rest

    return step


def assert_exact(env, modes=MODES, bare=None):
    bare = bare or run(env, replays=True)
    for mode in modes:
        ours = run(env, mode, replays=mode is not SAME_STEP)
        assert_finals(ours, bare if mode is SAME_STEP else ours)
        if mode is SAME_STEP:
            assert_is_the_bare_run(ours, bare)


def first_observations(env):
    return [step.after_mask[0] for step in run(env, DISABLED).steps if step.after_mask]


def first_step(env, **options):
    envs = wrap(env, **options)
    envs.reset(seed=0)
    return envs, envs.step(torch.zeros(envs.action_space.shape))


class OwnStepTests:
    """A subclass provides the fixture ``env``."""

    def test_a_change_to_the_observation_is_refused_at_once_and_exact_once_declared(self, env):
        def refuse():
            with pytest.raises(
                UnsupportedError,
                match=r"LabTask\.step\(\) \(.*own_steps.py:\d+.*"
                r"obs\['\w+'\]\[\d+, \d+\] is .*Profile\(postprocess=",
            ):
                first_step(env)

        step = step_then(env, doubled)
        with with_methods(env, step=step):
            forked(refuse)
        with with_methods(env, step=step, gymvec_profile=Profile(postprocess=doubled)):
            assert_exact(env)
            declared = first_observations(env)
        assert declared
        assert_same(declared, [doubled(obs) for obs in first_observations(env)])

    @pytest.mark.full
    def test_a_clamp_needs_no_declaring(self, env):
        with with_methods(env, step=step_then(env, clamped)):
            assert_exact(env, [SAME_STEP])

    def test_a_masked_reset_of_running_rows_has_the_change_or_is_refused(self, env):
        def reset_row_0(**options):
            envs, _ = first_step(env, autoreset_mode=NEXT_STEP, **options)
            obs, _ = envs.reset(seed=1, options={"reset_mask": [True] + [False] * (len(envs) - 1)})
            return {name: group[0].numpy() for name, group in obs.items()}

        expected = doubled(forked(reset_row_0))
        with with_methods(env, step=step_then(env, doubled)):
            declared = forked(lambda: reset_row_0(profile=Profile(postprocess=doubled)))
            with pytest.raises(AssertionError, match=r"UnsupportedError.*Profile\(postprocess="):
                forked(reset_row_0)
        assert_same(declared, expected)
