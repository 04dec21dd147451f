"""Go2 with a ``step`` of its own, as labs write one."""

from contextlib import closing

import pytest

from gymvec_compat import Profile, UnsupportedError
from tests.helpers import SAME_STEP
from tests_real.isaaclab.replay import forked
from tests_real.robots.isaaclab.tasks import build
from tests_real.robots.own_steps import OwnStepTests, assert_exact, first_step, with_methods
from tests_real.robots.runs import run


@pytest.fixture(scope="module")
def env():
    with closing(build("Isaac-Velocity-Flat-UnitreeGo2")) as env:
        yield env


def step_of_version_2_1(env, action):
    """A mock of a copied ``step``: the same order, and a pass with no argument."""
    env.action_manager.process_action(action)
    for _ in range(env.cfg.decimation):
        env.action_manager.apply_action()
        env.scene.write_data_to_sim()
        env.sim.step(render=False)
        env.scene.update(dt=env.physics_dt)
    env.episode_length_buf += 1
    terminations = env.termination_manager
    env.reset_buf = terminations.compute()
    env.reset_terminated, env.reset_time_outs = terminations.terminated, terminations.time_outs
    env.reward_buf = env.reward_manager.compute(dt=env.step_dt)
    if len(ids := env.reset_buf.nonzero()[:, 0]):
        env._reset_idx(ids)
        env.sim.forward()
    env.command_manager.compute(dt=env.step_dt)
    env.event_manager.apply(mode="interval", dt=env.step_dt)
    env.obs_buf = env.observation_manager.compute()
    return env.obs_buf, env.reward_buf, env.reset_terminated, env.reset_time_outs, env.extras


def step_with_probabilities(env, action):
    """A mock of constraints-as-terminations: ``terminated`` is a probability, and 1 at a reset."""
    obs, reward, terminated, truncated, extras = step_of_version_2_1(env, action)
    return obs, reward, (terminated | truncated).float().clamp(min=0.25), truncated, extras


def with_hard_flags(env, actions):
    obs, reward, _, truncated, extras = env.step(actions)
    return obs, reward, env.reset_terminated, truncated, extras


class TestGo2(OwnStepTests):
    def test_a_step_copied_from_version_2_1_is_exact(self, env):
        with with_methods(env, step=step_of_version_2_1):
            assert_exact(env)

    @pytest.mark.full
    def test_probabilities_for_flags_are_refused_and_then_read_by_a_profile(self, env):
        def refuse():
            with pytest.raises(UnsupportedError, match=r"probabilities.*Profile\(step="):
                first_step(env)

        with with_methods(env, step=step_of_version_2_1):
            bare = run(env, replays=True)
        with with_methods(env, step=step_with_probabilities):
            forked(refuse)
        profile = Profile(step=with_hard_flags)
        with with_methods(env, step=step_with_probabilities, gymvec_profile=profile):
            assert_exact(env, [SAME_STEP], bare)
