"""On Go1, a look leaves nothing behind that mjlab's reset could see, watched or not."""

from contextlib import closing
from dataclasses import replace

import pytest
import torch
from mjlab.managers.event_manager import EventTermCfg

from gymvec_compat.state.journal import WatchingJournal
from tests.helpers import SAME_STEP, as_numpy, assert_same
from tests_real.robots.mjlab.tasks import GO1, build
from tests_real.robots.runs import run


def note_what_a_reset_sees(env, env_ids):
    command = env.command_manager.get_term("twist")
    rays = env.scene["foot_height_scan"]
    histories = env.observation_manager._group_obs_term_history_buffer["actor"].values()
    seen = {
        "command": {k: v for k, v in vars(command).items() if torch.is_tensor(v)} | command.metrics,
        "rays": [getattr(rays, name, None) for name in ("_distances", "_normals_w", "_hit_pos_w")],
        "contacts": env.scene["feet_ground_contact"].data.force,
        "histories": [each.buffer for each in histories if each.is_initialized],
    }
    env.seen = as_numpy(seen)


def configure(cfg):
    terms = cfg.observations["actor"].terms
    terms["joint_pos"] = replace(terms["joint_pos"], history_length=3)
    terms["joint_vel"] = replace(terms["joint_vel"], delay_min_lag=0, delay_max_lag=2)
    cfg.events = {"note": EventTermCfg(func=note_what_a_reset_sees, mode="reset"), **cfg.events}


@pytest.fixture(scope="module")
def env():
    with closing(build(GO1, configure=configure)) as env:
        yield env


def played(env, mode=None):
    steps = run(env, mode, steps=8, before_step=lambda env, index: env.seen).steps
    assert sum(step.ended.any() for step in steps[:-1]) > 1
    return [(step.outcome, step.noted) for step in steps]


@pytest.fixture(scope="module")
def bare(env):
    return played(env)


def test_stock_terms_are_not_watched(env, bare, monkeypatch):
    watch = WatchingJournal.__init__
    # Only the first look's check, which sees operators, may watch.
    monkeypatch.setattr(
        WatchingJournal, "__init__", lambda self, scope, sees_operators: watch(self, scope, True)
    )
    assert_same(played(env, SAME_STEP), bare)


def test_a_term_of_the_tasks_own_is_watched(env, monkeypatch):
    term = env.observation_manager._group_obs_term_cfgs["actor"][0]
    stock = term.func

    def counts_its_calls(env, **params):
        env.calls = getattr(env, "calls", 0) + 1
        return stock(env, **params) + env.calls

    monkeypatch.setattr(term, "func", counts_its_calls)
    assert_same(played(env, SAME_STEP), played(env))
