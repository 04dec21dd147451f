"""A script may replace a task's methods after conversion, as it may on the bare env."""

from contextlib import closing

import pytest

from gymvec_compat import wrap
from tests.helpers import MODES, SAME_STEP, assert_same, change_method
from tests_real.isaaclab import replay
from tests_real.isaaclab.features import DIRECT, MANAGER, Case


@pytest.fixture(scope="module", params=[DIRECT, MANAGER])
def env(request):
    with closing(Case(request.param).bare()) as env:
        env.reset()
        yield env


def replace_methods(env):
    def count_pass(obs):
        env.passes += 1
        return {"policy": obs["policy"] + env.passes}

    def shorten_episodes(_):
        env.episode_length_buf[env.episode_length_buf == 0] = env.max_episode_length - 3

    env.passes = 0
    change_method(env, "_reset_idx", shorten_episodes)
    if hasattr(env, "observation_manager"):
        change_method(env.observation_manager, "compute", count_pass)
        change_method(env.reward_manager, "compute", lambda reward: reward + 1)
    else:
        change_method(env, "_compute_observations", count_pass)
        change_method(env, "_get_rewards", lambda reward: reward + 1)


def run(env, mode, replaces_first):
    if replaces_first:
        replace_methods(env)
    envs = wrap(env, autoreset_mode=mode)
    if not replaces_first:
        replace_methods(env)
    return replay.run_converted(envs, 9)


def test_the_default_run_is_the_bare_one(env):
    def run_bare():
        replace_methods(env)
        return replay.run_bare(env, 9)

    converted = replay.forked(run, env, SAME_STEP, False)
    assert_same([step[:4] for step in converted], replay.forked(run_bare))


@pytest.mark.parametrize("mode", MODES)
def test_it_is_as_if_they_had_been_replaced_before(env, mode):
    assert_same(*(replay.forked(run, env, mode, first) for first in (False, True)))
