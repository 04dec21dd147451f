"""On Go1, a look leaves nothing behind that mjlab's reset could see, watched or not."""

import itertools
from contextlib import closing
from dataclasses import replace

import pytest
import torch
from mjlab.managers.event_manager import EventTermCfg

from gymvec_compat import wrap
from gymvec_compat.state.journal import WatchingJournal
from tests.helpers import SAME_STEP, as_numpy, assert_same
from tests_real.isaaclab.replay import forked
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

    def only_for_a_check(self, scope, sees_operators, **keywords):
        assert sees_operators  # as only the first look's check does
        watch(self, scope, sees_operators, **keywords)

    monkeypatch.setattr(WatchingJournal, "__init__", only_for_a_check)
    assert_same(played(env, SAME_STEP), bare)


def test_a_term_of_the_tasks_own_is_watched(env, monkeypatch):
    term = env.observation_manager._group_obs_term_cfgs["actor"][0]
    stock = term.func

    def counts_its_calls(env, **params):
        env.calls = getattr(env, "calls", 0) + 1
        return stock(env, **params) + env.calls

    monkeypatch.setattr(term, "func", counts_its_calls)
    assert_same(played(env, SAME_STEP), played(env))


@pytest.mark.parametrize("method", ["_update_command", "_resample_command"])
def test_a_command_with_state_out_of_reach_is_refused_in_the_first_step(env, monkeypatch, method):
    term, calls = env.command_manager.get_term("twist"), itertools.count()
    monkeypatch.setattr(term.cfg, "resampling_time_range", (9.0, 9.0))
    monkeypatch.setitem(vars(term), method, lambda *_: term.vel_command_b.fill_(next(calls)))
    monkeypatch.setattr(term.cfg, "heading_command", False)

    def first_step(mode):
        envs = wrap(env, autoreset_mode=mode)
        envs.reset(seed=0)
        envs.step(torch.zeros(envs.action_space.shape))

    with pytest.raises(AssertionError, match=r"UnsupportedError: .*out of reach.*NextStep"):
        forked(first_step, "SameStep")
    forked(first_step, "NextStep")


@pytest.mark.parametrize("seconds", [9.0, 0.01], ids=["never due", "always due"])
def test_trying_a_command_of_the_tasks_own_leaves_no_trace(env, monkeypatch, seconds):
    term = env.command_manager.get_term("twist")
    stock = term._resample_command

    def also_pushes_and_changes_the_model(env_ids):
        stock(env_ids)
        env.scene["robot"].write_root_link_velocity_to_sim(torch.rand(len(env_ids), 6), env_ids)
        env.sim.model.dof_damping[env_ids] += 0.1

    monkeypatch.setattr(term.cfg, "resampling_time_range", (seconds, seconds))
    monkeypatch.setitem(vars(term), "_resample_command", also_pushes_and_changes_the_model)
    env.sim.expand_model_fields(("dof_damping",))
    assert_same(played(env, SAME_STEP), played(env))
