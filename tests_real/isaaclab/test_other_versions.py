"""What other versions and back ends of Isaac Lab do, faked on 3.0.0 from their source."""

from contextlib import closing

import pytest
import torch
from isaaclab_tasks.core.cartpole.cartpole_direct_env import CartpoleEnv

from gymvec_compat import UnsupportedError, wrap
from tests.helpers import DISABLED, as_numpy, assert_same, step_through
from tests_real.isaaclab import replay
from tests_real.isaaclab.exactness import each_mode
from tests_real.isaaclab.features import CAMERA, MANAGER, Case, small_camera
from tests_real.isaaclab.subclassing import ACTIONS, ROW_0, OneCartpole


@each_mode
def test_a_renderer_that_draws_once_for_each_step_and_generation_shows_the_new_episode(mode):
    def run(draws_once):
        context, sim, drawn = type(env.sim.render_context), env.sim, set()
        render = context.render_into_camera

        def render_as_rtx_does(*args):
            key = sim.get_physics_step_count(), sim.render_generation
            if key not in drawn:
                drawn.add(key)
                render(*args)

        envs = wrap(env, autoreset_mode=mode)
        replay.start(envs, env)
        context.render_into_camera = render_as_rtx_does if draws_once else render
        results = step_through(envs, ACTIONS, 4)
        return as_numpy([*(result[0] for result in results), envs.reset(options=ROW_0)[0]])

    with closing(Case(CAMERA, small_camera).bare()) as env:
        env.reset()
        assert_same(replay.forked(run, True), replay.forked(run, False))


def test_an_observation_manager_without_update_history_is_refused_by_version():
    with closing(Case(MANAGER).bare()) as env:
        env.observation_manager.compute = lambda: {}
        with pytest.raises(UnsupportedError, match=r"older than 2\.2.*2\.3\.2 and 3\.0\.0"):
            wrap(env)


class HeedsAutoresetMode(CartpoleEnv):
    def _reset_envs_from_buffer(self):
        if self.cfg.autoreset_mode is DISABLED:
            return torch.zeros(0, dtype=torch.int32)
        return super()._reset_envs_from_buffer()


class RefreshesAfterItsReset(CartpoleEnv):
    def _reset_envs_from_buffer(self):
        env_ids = super()._reset_envs_from_buffer()
        self.derived = self.episode_length_buf[:, None].float()
        return env_ids

    def _get_observations(self):
        return {"policy": super()._get_observations()["policy"] + getattr(self, "derived", 0)}


class ResetsByKeyword(CartpoleEnv):
    def _reset_envs_from_buffer(self):
        env_ids = self.reset_buf.nonzero()[:, 0].int()
        self._reset_idx(env_ids=env_ids, label=7)
        return env_ids

    def _reset_idx(self, env_ids, label=0):
        super()._reset_idx(env_ids)
        self.extras["log"] = {"label": label}


class TestOtherSteps(OneCartpole):
    @each_mode
    def test_an_env_whose_config_disables_its_autoreset_gets_any_mode(
        self, as_task, mode, monkeypatch
    ):
        def run(cls, **options):
            return replay.run_converted(wrap(as_task(cls), autoreset_mode=mode, **options), 7)

        expected = replay.forked(run, CartpoleEnv)
        cfg = as_task(CartpoleEnv).cfg
        monkeypatch.setattr(cfg, "autoreset_mode", DISABLED, raising=False)
        assert_same(replay.forked(lambda: run(HeedsAutoresetMode, native_mode=DISABLED)), expected)

    def test_the_older_switch_renders_again_after_a_masked_reset(self, cartpole, monkeypatch):
        envs, renders = self.staggered(cartpole), []
        monkeypatch.delattr(cartpole.cfg, "num_rerenders_on_reset")
        monkeypatch.delattr(type(cartpole.cfg), "num_rerenders_on_reset", raising=False)
        monkeypatch.setattr(cartpole.cfg, "rerender_on_reset", True, raising=False)
        monkeypatch.setattr(cartpole, "has_rtx_sensors", True)
        monkeypatch.setattr(cartpole.sim, "render", lambda: renders.append(None))
        envs.reset(options=ROW_0)
        assert len(renders) == 1

    def test_code_between_reset_and_observation_works_only_in_next_step(self, as_task):
        env = as_task(RefreshesAfterItsReset)
        step_through(self.staggered(env, "NextStep"), ACTIONS, 5)
        with pytest.raises(UnsupportedError, match=r"changes derived.*Profile\(after_reset="):
            step_through(self.staggered(env), ACTIONS, 3)
        del env.derived

    @each_mode
    def test_the_arguments_of_a_tasks_own_reset_are_passed_on(self, as_task, mode):
        envs = self.staggered(as_task(ResetsByKeyword), mode)
        step_through(envs, ACTIONS, 4)
        assert envs.reset(options=ROW_0)[1]["log"] == {"label": 7}
