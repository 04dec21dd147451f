"""Stock ``gym.make_vec`` on Go2, a stand-in robot, with wrappers, against the bare env."""

from contextlib import ExitStack

import gymnasium as gym
import numpy as np
import pytest
from isaaclab_tasks.utils import parse_env_cfg

import gymvec_compat
from gymvec_compat import wrappers
from tests.helpers import SAME_STEP, assert_same
from tests_real.isaaclab.replay import forked
from tests_real.robots.checks import (
    Robot,
    assert_finals,
    assert_is_the_bare_run,
    assert_moments,
    in_modes,
)
from tests_real.robots.isaaclab.tasks import GO2, build, config
from tests_real.robots.pinned import pinned_draws
from tests_real.robots.runs import play

ROWS = 12  # As many as its joints.
WRAPPERS = [gym.wrappers.vector.RecordEpisodeStatistics, wrappers.CheckFinite]


def doubled(obs):
    return {group: 2 * each for group, each in obs.items()}


def made(make, pinned=False, **keywords):
    """A process holds one live env, so each is built and run in a fork."""

    def build_and_play():
        with ExitStack() as draws:

            def make_then_pin():
                envs = make()
                if pinned:
                    draws.enter_context(pinned_draws())
                return envs

            return play(make_then_pin, **keywords)

    return forked(build_and_play)


@pytest.fixture(scope="module", autouse=True)
def _registered():
    build(GO2, ROWS).close()  # This loads the kernels, for all forks.
    gymvec_compat.register(GO2)


@pytest.fixture(scope="module")
def bare():
    """The bare env's runs: with its own draws, and with pinned ones."""

    def make():
        return gym.make(GO2, cfg=config(GO2, ROWS)).unwrapped

    return made(make, replays=True), made(make, pinned=True, replays=True)


@in_modes()
def test_stand_in_go2_with_shortened_timers_is_the_bare_env(bare, mode):
    def make():
        cfg = config(GO2, rows=1)
        return gym.make_vec(GO2, num_envs=ROWS, cfg=cfg, autoreset_mode=mode, wrappers=WRAPPERS)

    ours = made(make, replays=mode is not SAME_STEP)
    if mode is SAME_STEP:
        assert_is_the_bare_run(ours, bare[0])
        assert_finals(ours, bare[0])
    else:
        assert_finals(ours, ours)
        keys = [key for key in bare[1].moments if key[1] < 2]
        assert_moments(Robot(GO2), made(make, pinned=True), bare[1], keys)

    episodes = np.zeros(ROWS, dtype=int)
    for step in ours.steps:
        for row in np.flatnonzero(step.ended):
            rewards = [
                values[1]
                for key, (values, _) in ours.moments.items()
                if key[:2] == (row, episodes[row]) and key[2] > 0
            ]
            assert step.info["episode"]["l"][row] == len(rewards)
            assert step.info["episode"]["r"][row] == pytest.approx(sum(rewards), abs=1e-6)
        episodes += step.ended
    assert episodes.min() >= 2


def near_the_limit(env, step):
    if step == 1:
        env.episode_length_buf[::2] = env.max_episode_length - 1


@pytest.fixture(scope="module")
def stock_time_out():
    def make():
        cfg = parse_env_cfg(GO2, device="cpu", num_envs=4)
        cfg.seed = 0
        return gym.make(GO2, cfg=cfg).unwrapped

    return made(make, steps=2, before_step=near_the_limit, replays=True).steps[1]


@in_modes()
def test_stand_in_go2_as_it_is_registered_gives_the_final_observation(stock_time_out, mode):
    def make():
        stack = [*WRAPPERS, lambda envs: wrappers.TransformObservation(envs, doubled)]
        return gym.make_vec(GO2, num_envs=4, seed=0, autoreset_mode=mode, wrappers=stack)

    ours = made(make, steps=2, before_step=near_the_limit).steps[1]
    assert ours.outcome[3].tolist() == [True, False, True, False]
    assert_same(ours.outcome[1:], stock_time_out.outcome[1:])
    assert_same(ours.final["policy"][::2], doubled(stock_time_out.final)["policy"][::2])


def test_a_keyword_that_the_task_swallows_is_refused():
    def make():
        with pytest.raises(TypeError, match=r"reads the keywords \['episode_length_s'\]"):
            gym.make_vec(GO2, num_envs=2, episode_length_s=1.0)
        return gym.make_vec(
            GO2, 2, autoreset_mode="NextStep"
        ).num_envs  # The first was never built.

    assert forked(make) == 2
