"""An early look at the ended rows must not disturb what the sensors give the others."""

from contextlib import closing

import numpy as np
import pytest

from gymvec_compat import wrap
from tests.helpers import assert_same, step_through
from tests_real.isaaclab import replay
from tests_real.isaaclab.features import MANAGER, Case, imu, warm_up
from tests_real.isaaclab.subclassing import ACTIONS, ROW_0


@pytest.fixture(scope="module")
def env():
    case = Case(MANAGER, imu)
    warm_up(case)
    with closing(case.bare()) as env:
        yield env


def note_refreshes(env, describe):
    sensor, notes = env.scene["imu"], []
    refresh = sensor._update_buffers_impl
    sensor._update_buffers_impl = lambda mask: (notes.append(describe(mask)), refresh(mask))
    return notes


def test_capturing_a_final_observation_refreshes_only_the_ended_rows(env):
    def step_with_an_ending():
        envs = wrap(env)
        replay.start(envs, env)
        step_through(envs, ACTIONS, 2)
        refreshed = note_refreshes(env, lambda mask: mask.numpy().tolist())
        return envs.step(ACTIONS)[3].tolist(), refreshed

    ended, refreshed = replay.forked(step_with_an_ending)
    assert ended == ROW_0["reset_mask"]
    assert [rows for rows in refreshed if any(rows)] == [ended, [True] * 4]


def test_what_a_sensor_draws_for_a_final_observation_is_given_back(env):
    def last_draw(run):
        draws = note_refreshes(env, lambda mask: np.random.random())
        run()
        return draws[-1]

    assert_same(
        replay.forked(lambda: last_draw(lambda: replay.run_converted(wrap(env), 9))),
        replay.forked(lambda: last_draw(lambda: replay.run_bare(env, 9))),
    )


def test_a_sensor_that_the_reset_leaves_alone_still_refreshes_after_it(env):
    def refreshes_in_an_ending_step(convert):
        env.scene["imu"].reset = lambda *args, **kwargs: None
        envs = convert(env)
        replay.start(envs, env)
        for _ in range(2):
            envs.step(ACTIONS)
        refreshed = note_refreshes(env, lambda mask: mask.numpy().tolist())
        assert envs.step(ACTIONS)[3].tolist() == ROW_0["reset_mask"]
        return refreshed[-1]

    ours = replay.forked(lambda: refreshes_in_an_ending_step(wrap))
    assert ours == replay.forked(lambda: refreshes_in_an_ending_step(lambda env: env))
