"""Same-Step's final observations include the events and commands of their step, on Newton."""

import itertools
import re
import warnings
from contextlib import closing
from pathlib import Path

import pytest
import torch
import warp as wp
from isaaclab.envs import mdp
from pxr import Sdf

from gymvec_compat import ApproximationWarning, UnsupportedError, wrap
from tests.helpers import assert_same
from tests_real.isaaclab.replay import forked
from tests_real.robots.checks import assert_is_the_bare_run
from tests_real.robots.isaaclab import updates
from tests_real.robots.isaaclab.updates import Clip, UpdateTests, command, event, played
from tests_real.robots.runs import replay_of

ACTIONS = torch.zeros(4, 12)


class SlowsInPlace(Clip):
    """Newton's assets are views of its state, so this writes to the simulation without a call."""

    def _resample_command(self, env_ids):
        self.frame[env_ids] = 0

    def _update_command(self):
        self._env.scene["robot"].data.joint_vel.torch.mul_(0.5)


class Settles(Clip):
    """Steps the physics when its timer runs out, which it does late."""

    def _resample_command(self, env_ids):
        self.frame[env_ids] = 0

    def compute(self, dt):
        if (self.time_left <= dt).any():
            settle(self._env, None)
        super().compute(dt)


@wp.kernel
def _advance(phase: wp.array(dtype=float), level: wp.array2d(dtype=float)):
    phase[wp.tid()] += 1.0
    level[wp.tid(), 0] = phase[wp.tid()]


class PhaseInWarp(SlowsInPlace):
    """Its state is in no tensor, and its own kernel advances it."""

    def __init__(self, cfg, env):
        super().__init__(cfg, env)
        self.phase = wp.zeros(self.num_envs, device="cpu")

    def _update_command(self):
        wp.launch(_advance, self.num_envs, [self.phase, wp.from_torch(self._env.level)])


@wp.kernel
def _halve(speeds: wp.array2d(dtype=float)):
    row, joint = wp.tid()
    speeds[row, joint] = 0.5 * speeds[row, joint]


class SlowsInWarp(SlowsInPlace):
    def _update_command(self):
        speeds = self._env.scene["robot"].data.joint_vel
        wp.launch(_halve, speeds.shape, [speeds])


class CountsOutOfReach(SlowsInPlace):
    calls = itertools.count()

    def _update_command(self):
        self._env.level.fill_(next(self.calls))


def settle(env, env_ids):
    env.sim.step(render=False)


def paint(env, env_ids):
    prim = env.sim.stage.GetPrimAtPath("/World")
    prim.CreateAttribute("shade", Sdf.ValueTypeNames.Float).Set(float(torch.rand(())))


def hidden_counter():
    calls = itertools.count()
    return lambda env, env_ids: env.level.fill_(next(calls))


LASTING = {
    "a physics step": (event(settle), "interval_events", r"\['own'\] calls \w+\.step\(\)"),
    "a USD edit": (event(paint), "interval_events", r"\['own'\] edits the USD stage"),
    "an iterator": (event(hidden_counter()), "interval_events", "state out of reach"),
    "a command's physics step": (command(Settles), "commands", r"command term calls \w+\.step"),
}


@pytest.fixture(scope="class")
def env():
    with closing(updates.build()) as env:
        yield env


class TestOnNewton(UpdateTests):
    @pytest.mark.parametrize("term", [SlowsInPlace, SlowsInWarp])
    def test_a_command_that_writes_to_a_view_of_the_engine(self, env, term):
        updates.assert_exact(env, command(term))

    def test_a_command_whose_kernel_advances_a_warp_array(self, env):
        updates.assert_exact(env, command(PhaseInWarp))

    def test_an_observation_whose_kernel_advances_a_warp_array(self, env):
        def phase(env):
            level = torch.zeros(env.num_envs, 1)
            wp.launch(_advance, env.num_envs, inputs=[env.phase], outputs=[wp.from_torch(level)])
            return updates.body_states(env) + level

        def change(env):
            env.phase = wp.zeros(env.num_envs, device="cpu")
            env.observation_manager._group_obs_term_cfgs["policy"][-1].func = phase

        updates.assert_exact(env, change)

    def test_a_command_with_state_out_of_reach_is_refused_in_the_first_step(self, env):
        def first_step(mode):
            command(CountsOutOfReach)(env)
            event(mdp.push_by_setting_velocity, velocity_range={})(env)  # not the task's own
            envs = wrap(env, autoreset_mode=mode)
            envs.reset(seed=0)
            envs.step(ACTIONS)

        with pytest.raises(AssertionError, match=r"UnsupportedError: .*out of reach.*NextStep"):
            forked(first_step, "SameStep")
        forked(first_step, "NextStep")

    def test_a_stock_event_that_writes_to_the_model(self, env):
        def slippery(env):
            ranges = ("static_friction_range", "dynamic_friction_range", "restitution_range")
            params = dict.fromkeys(ranges, (0.1, 0.9)) | {"asset_cfg": updates.robot_cfg(env)}
            event(mdp.randomize_rigid_body_material, num_buckets=4, **params)(env)

        updates.assert_exact(env, slippery)

    @pytest.mark.parametrize("name", LASTING)
    def test_what_cannot_be_taken_back_is_refused_in_the_first_step(self, env, name):
        change, approximation, cause = LASTING[name]

        def first_step():
            change(env)
            envs = wrap(env)
            envs.reset(seed=0)
            remedy = re.escape(f"approximate={(approximation,)!r}")
            with pytest.raises(UnsupportedError, match=f"{cause}.*{remedy}"):
                envs.step(ACTIONS)

        forked(first_step)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ApproximationWarning)
            ours = played(env, change, approximate=approximation)
        assert_is_the_bare_run(ours, played(env, change, converts=False))

    def test_a_stock_event_that_repaints_is_refused_at_construction(self, env):
        def convert():
            env.event_manager.get_term_cfg("own").func = mdp.randomize_visual_color
            with pytest.raises(UnsupportedError, match=r"\['own'\] repaint"):
                wrap(env)

        forked(convert)

    def test_a_lasting_call_that_first_comes_late_does_not_stop_the_run(self, env):
        def settle_later(env, env_ids):
            if env.common_step_counter > start + 2:
                settle(env, env_ids)

        def run():
            event(settle_later)(env)
            with pytest.warns(ApproximationWarning, match=r"calls \w+\.step"):
                return updates.play(lambda: wrap(env), updates.STEPS)

        start = env.common_step_counter
        assert_is_the_bare_run(forked(run), played(env, event(settle_later), converts=False))


def test_the_readmes_example_is_exact_with_a_push_and_a_new_command_on_the_last_step():
    readme = (Path(__file__).parents[3] / "README.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"^```python\n(.*?)^```$", readme, re.DOTALL | re.MULTILINE)

    def run():
        names = {}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            exec(example, names)
            envs, env = names["envs"], names["envs"].unwrapped.native
            env.episode_length_buf[:2] = env.max_episode_length - 1
            env.event_manager._interval_term_time_left[0][:2] = 0
            env.command_manager.get_term("base_velocity").time_left[:2] = 0
            old_command = env.command_manager.get_command("base_velocity")[:2].clone()
            actions = torch.zeros(envs.action_space.shape)
            expected = replay_of(env, actions, [False] * envs.num_envs)["policy"][:2]
            *_, truncated, info = envs.step(actions)
        assert [str(w.message) for w in caught if "gymvec_compat" in w.filename] == []
        assert not any(w.category is ApproximationWarning for w in caught)
        assert truncated[:2].all()
        assert not (expected[:, 9:12] == old_command.numpy()).any()
        assert_same(info["final_obs"]["policy"][:2], expected)

    forked(run)
