"""A pass of Isaac Lab's own terms is not watched, and any other pass must be."""

import functools
from contextlib import closing

import pytest
from isaaclab.envs import mdp
from isaaclab.managers import EventTermCfg

from gymvec_compat import wrap
from gymvec_compat.state.journal import WatchingJournal
from tests.helpers import assert_same, step_through
from tests_real.isaaclab.features import MANAGER, Case, delay, stock_noise, warm_up
from tests_real.isaaclab.replay import forked, run_bare, run_converted
from tests_real.isaaclab.subclassing import ACTIONS
from tests_real.isaaclab.terms import both, term_history


def note_last_obs(env, env_ids):
    env.seen = [*getattr(env, "seen", []), env.obs_buf and env.obs_buf["policy"].tolist()]


def note_resets(cfg):
    cfg.events.note = EventTermCfg(note_last_obs, mode="reset")


@pytest.fixture(scope="module")
def env():
    case = Case(MANAGER, both(term_history, delay, stock_noise, note_resets))
    warm_up(case)
    with closing(case.bare()) as env:
        yield env


def first_term(env):
    return env.observation_manager._group_obs_term_cfgs["policy"][0]


def counting(env, function):
    """``function`` with a count that the env keeps, under a stock name."""

    @functools.wraps(mdp.joint_pos_rel)
    def counted(*args, **kwargs):
        env.passes = getattr(env, "passes", 0) + 1
        return function(*args, **kwargs) + env.passes

    return counted


def exchange_term(env):
    first_term(env).func = counting(env, mdp.joint_pos_rel)


def exchange_noise(env):
    first_term(env).noise.func = counting(env, first_term(env).noise.func)


def test_stock_terms_need_no_watching_and_resets_see_the_last_observation(env):
    def converted():
        envs = wrap(env)
        watch = WatchingJournal.__init__
        # In a fork of this process. Only the occasional check, which sees operators, may watch.
        WatchingJournal.__init__ = lambda self, scope, sees_operators: watch(self, scope, True)
        return [result[:4] for result in run_converted(envs, 9)], env.seen

    assert_same(forked(converted), forked(lambda: (run_bare(env, 9), env.seen)))


@pytest.mark.parametrize("exchange", [exchange_term, exchange_noise])
def test_a_function_with_state_may_take_a_stock_ones_place_later(env, exchange):
    def converted():
        envs = wrap(env)
        exchange(env)
        return [result[:4] for result in run_converted(envs, 9)]

    assert_same(forked(converted), forked(lambda: exchange(env) or run_bare(env, 9)))


def subclass_manager(env):
    manager = env.observation_manager

    class Manager(type(manager)):
        def compute_group(self, *args, **kwargs):
            return counting(env, super().compute_group)(*args, **kwargs)

    manager.__class__ = Manager


def patch_manager(env):
    manager = env.observation_manager
    manager.compute_group = counting(env, manager.compute_group)


@pytest.mark.parametrize("change", [subclass_manager, patch_manager])
def test_a_manager_that_is_not_the_stock_one_may_have_state(env, change):
    def converted():
        change(env)
        return [result[:4] for result in run_converted(wrap(env), 9)]

    assert_same(forked(converted), forked(lambda: change(env) or run_bare(env, 9)))


def test_a_delay_that_the_user_sets_between_calls_survives_a_masked_reset(env):
    def lags():
        buffer = env.observation_manager._group_obs_term_delay_buffer["policy"]["joint_vel_rel"]
        buffer._hold_prob = None  # or each pass draws new lags
        envs = wrap(env)
        envs.reset(seed=0)
        buffer.set_time_lag(1)
        step_through(envs, ACTIONS, 2)
        buffer.set_time_lag(3)
        envs.reset(options={"reset_mask": [True, False, False, False]})
        return buffer.time_lags.tolist()

    assert forked(lags)[1:] == [3, 3, 3]
