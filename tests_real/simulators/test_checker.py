"""The checker on EmbodiChain, whose seeded events draw from streams that are no generators."""

from tests_real.simulators.tasks import on_embodichain_managers as task  # isort: split

import pytest
import torch

from gymvec_compat import wrap
from gymvec_compat.testing import check_vector_env
from tests.helpers import MODES
from tests.testing.toy import report_of
from tests_real.simulators.tasks import LIMIT

in_each_mode = pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)


def checked(mode, rules=("isolation",)):
    def make_env():
        return wrap(task.make(noisy=True), autoreset_mode=mode)

    return report_of(make_env, steps=2 * LIMIT, rules=rules)


@in_each_mode
def test_random_starts_are_no_leak(mode):
    report = checked(mode, rules=None)
    assert not report.failures
    assert report["isolation"].status == report["seeding"].status == "passed"


@in_each_mode
def test_random_interval_events_are_no_leak(mode, monkeypatch):
    def shove(env, env_ids):
        env.robot.qpos[env_ids] += 0.01 * torch.rand(len(env.robot.qpos[env_ids]), 1)

    monkeypatch.setattr(task, "nudge", shove)
    assert not checked(mode).failures


@in_each_mode
def test_a_reset_event_that_moves_every_row_is_a_leak(mode, monkeypatch):
    def place_all(env, env_ids, noisy):
        env.robot.qpos[:] = 0.05 * torch.rand(env.num_envs, 1)

    monkeypatch.setattr(task, "place", place_all)
    assert checked(mode)["isolation"].status == "failed"


def test_refusing_a_bare_env_leaves_the_process_alive():
    env, exits = task.make(), []
    destroy = env.sim.destroy

    def note_exit(*args, **keywords):
        try:
            destroy(*args, **keywords)
        except AssertionError as would_exit:
            exits.append(would_exit)

    env.sim.destroy = note_exit
    with pytest.raises(TypeError, match=r"gymvec_compat\.wrap"):
        check_vector_env(lambda: env)
    assert env.sim.is_destroyed
    assert not exits
