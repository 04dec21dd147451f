"""Tasks that do what the stock ones with traps do: handled, or refused with the remedy."""

import functools
from contextlib import closing

import pytest
import torch
from gymnasium.spaces import Box
from isaaclab.managers import EventTermCfg, ObservationTermCfg
from isaaclab.utils.noise import GaussianNoiseCfg, NoiseModelCfg
from isaaclab_tasks.core.cartpole.cartpole_direct_env import CartpoleEnv

from gymvec_compat import ApproximationWarning, UnsupportedError, wrap
from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP, assert_same, step_through
from tests_real.isaaclab import replay
from tests_real.isaaclab.features import CAMERA, DIRECT, MANAGER, MARL, Case, small_camera
from tests_real.isaaclab.subclassing import ACTIONS, ROW_0, OneCartpole, StepsPhysicsInReset
from tests_real.isaaclab.terms import STEP_DT, command


class TestDirectTasks(OneCartpole):
    def test_observing_that_trains_a_network_works_only_in_next_step(self, as_task):
        class Task(CartpoleEnv):
            def _get_observations(self):
                obs = super()._get_observations()
                with torch.inference_mode(False), torch.enable_grad():
                    self.optimizer.zero_grad()
                    self.encoder(torch.ones(4)).square().sum().backward()
                    self.optimizer.step()
                return obs

        env = as_task(Task)
        env.encoder = torch.nn.Linear(4, 1)
        env.optimizer = torch.optim.Adam(env.encoder.parameters())
        for mode in (SAME_STEP, DISABLED):
            with pytest.raises(UnsupportedError, match=r"trains a network.*'NextStep'"):
                wrap(env, autoreset_mode=mode)
        envs = self.staggered(env, NEXT_STEP, max_episode_steps=4)
        with pytest.raises(UnsupportedError, match="trains a network"):
            envs.reset(options=ROW_0)
        step_through(envs, ACTIONS, 6)
        assert env.optimizer.state[env.encoder.bias]["step"] == 7
        del env.encoder, env.optimizer

    @pytest.mark.parametrize("mode", MODES)
    def test_a_reset_that_steps_physics_is_for_all_rows_or_none(self, as_task, mode):
        envs = wrap(as_task(StepsPhysicsInReset), autoreset_mode=mode)
        envs.reset()
        with pytest.raises(UnsupportedError, match=r"steps the physics.*full_reset"):
            envs.reset(options=ROW_0)
        truncated = [result[3].tolist() for result in step_through(envs, ACTIONS, 8)]
        assert truncated == [[step == 5] * 4 for step in range(8)]
        if mode is not SAME_STEP:
            with pytest.raises(UnsupportedError, match="steps the physics"):
                step_through(self.staggered(envs.native, mode), ACTIONS, 3)
            envs = self.staggered(envs.native, mode, approximate=["full_reset"])
            with pytest.warns(ApproximationWarning, match="full_reset"):
                assert step_through(envs, ACTIONS, 3)[-1][3].all()
            assert envs.native.reset_time_outs.all()

    def test_a_mask_native_reset_is_refused_at_construction(self, as_task):
        class Task(CartpoleEnv):
            def _reset_envs_from_buffer(self):
                self.episode_length_buf.masked_fill_(self.reset_buf, 0)

        with pytest.raises(UnsupportedError, match="by mask"):
            wrap(as_task(Task))

    @pytest.mark.parametrize("mode", MODES)
    def test_a_reset_that_begins_to_dodge_the_hook_is_refused_when_a_row_ends(self, as_task, mode):
        class Task(CartpoleEnv):
            dodges = False

            def _reset_envs_from_buffer(self):
                if not self.dodges:
                    return super()._reset_envs_from_buffer()
                ids = (self.reset_terminated | self.reset_time_outs).nonzero().squeeze(1).int()
                if len(ids):
                    CartpoleEnv._reset_idx(self, ids)
                return ids

        envs = self.staggered(as_task(Task), mode)
        Task.dodges = True
        step_through(envs, ACTIONS, 2)
        with pytest.raises(UnsupportedError, match=r"rows \[0\]"):
            envs.step(ACTIONS)

    def test_a_reset_from_elsewhere_in_the_step_is_refused(self, as_task):
        class Task(CartpoleEnv):
            def _pre_physics_step(self, actions):
                super()._pre_physics_step(actions)
                self._reset_idx(torch.tensor([1], dtype=torch.int32))

        with pytest.raises(UnsupportedError, match="did not report as ended"):
            self.staggered(as_task(Task)).step(ACTIONS)

    def test_a_step_that_changes_the_observation_is_refused_unless_in_next_step(self, as_task):
        class Task(CartpoleEnv):
            def step(self, action):
                obs, *rest = super().step(action)
                return {"policy": obs["policy"] * 2}, *rest

        step_through(self.staggered(as_task(Task), NEXT_STEP), ACTIONS, 4)
        with pytest.raises(UnsupportedError, match="postprocess="):
            self.staggered(as_task(Task)).step(ACTIONS)

    def test_so_is_one_that_changes_it_only_where_a_row_ends(self, as_task):
        class Task(CartpoleEnv):
            def step(self, action):
                obs, *rest = super().step(action)
                return {"policy": obs["policy"] + self.reset_time_outs[:, None]}, *rest

        envs = self.staggered(as_task(Task))
        with pytest.raises(UnsupportedError, match="postprocess="):
            envs.step(ACTIONS)

    def test_so_is_one_that_is_put_in_later_under_the_stock_name(self, cartpole, monkeypatch):
        @functools.wraps(CartpoleEnv.step)
        def step(action):
            obs, *rest = CartpoleEnv.step(cartpole, action)
            return {"policy": obs["policy"] * 2}, *rest

        envs = self.staggered(cartpole)
        monkeypatch.setitem(vars(cartpole), "step", step)
        with pytest.raises(UnsupportedError, match="postprocess="):
            envs.step(ACTIONS)

    @pytest.mark.parametrize("mode", MODES)
    @pytest.mark.parametrize("has_own_step", [False, True])
    @pytest.mark.parametrize("in_inference_mode", [False, True])
    def test_a_reset_that_clears_reward_and_flags_does_not_reach_the_caller(
        self, as_task, mode, has_own_step, in_inference_mode
    ):
        class Task(CartpoleEnv):
            def _get_rewards(self):
                with torch.inference_mode(in_inference_mode):
                    return torch.ones(4)

            def _reset_idx(self, env_ids):
                super()._reset_idx(env_ids)
                with torch.inference_mode(in_inference_mode):
                    getattr(self, "reward_buf", torch.ones(4))[env_ids] = 0
                self.reset_time_outs[env_ids] = False

        class Doubling(Task):
            def step(self, action):
                obs, reward, *rest = super().step(action)
                return obs, reward * 2, *rest

        envs = self.staggered(as_task(Doubling if has_own_step else Task), mode)
        _, reward, _, truncated, _ = step_through(envs, ACTIONS, 3)[-1]
        assert reward.tolist() == [2 if has_own_step else 1] * 4
        assert truncated.tolist() == [True, False, False, False]

    @pytest.mark.parametrize("mode", MODES)
    @pytest.mark.parametrize("has_own_step", [False, True])
    @pytest.mark.parametrize("shows_a_view", [False, True])
    def test_the_task_itself_sees_the_reward_that_its_reset_has_cleared(
        self, as_task, mode, has_own_step, shows_a_view
    ):
        rewards = torch.ones(4)

        class Task(CartpoleEnv):
            def _get_rewards(self):
                return rewards.fill_(1)

            def _reset_idx(self, env_ids):
                super()._reset_idx(env_ids)
                rewards[env_ids] = 0

            def _get_observations(self):
                last_reward = getattr(self, "reward_buf", rewards)[:, None].expand(4, 4)
                return {"policy": last_reward if shows_a_view else last_reward.clone()}

        class Subclass(Task):
            def step(self, action):
                return super().step(action)

        env = as_task(Subclass if has_own_step else Task)
        envs = self.staggered(env, mode)
        obs, reward, *_ = step_through(envs, ACTIONS, 3)[-1]
        assert reward.tolist() == [1] * 4
        if mode is not SAME_STEP:
            obs = (envs.step(ACTIONS) if mode is NEXT_STEP else envs.reset(options=ROW_0))[0]
        assert obs["policy"][:, 0].tolist() == [0, 1, 1, 1]
        assert env.reward_buf is rewards
        assert rewards.tolist() == [0, 1, 1, 1]

    def test_what_the_pass_adds_to_the_running_rows_reward_is_kept(self, as_task):
        class Task(CartpoleEnv):
            def _get_rewards(self):
                return torch.ones(4)

            def _reset_idx(self, env_ids):
                super()._reset_idx(env_ids)
                getattr(self, "reward_buf", torch.ones(4))[env_ids] = 0

            def _get_observations(self):
                getattr(self, "reward_buf", torch.ones(4)).add_(2)
                return super()._get_observations()

        reward = step_through(self.staggered(as_task(Task)), ACTIONS, 3)[-1][1]
        assert reward[1:].tolist() == [3] * 3

    def test_a_reset_that_steps_physics_only_for_some_rows_is_refused_at_once(self, as_task):
        class Task(CartpoleEnv):
            def _reset_idx(self, env_ids):
                super()._reset_idx(env_ids)
                if len(self.episode_length_buf[env_ids]) < self.num_envs:
                    self.sim.step(render=False)

        with pytest.raises(UnsupportedError, match="steps the physics"):
            self.staggered(as_task(Task)).reset(options=ROW_0)

    @pytest.mark.parametrize("mode", MODES)
    def test_a_visualisers_reset_button_ends_every_episode(self, cartpole, mode):
        envs = wrap(cartpole, autoreset_mode=mode, obs_group="policy")
        envs.reset(seed=0)
        expected = step_through(envs, ACTIONS, 2)[-1][0]
        envs.reset(seed=0)
        envs.step(ACTIONS)
        cartpole.sim._reset_requested = True
        obs, _, terminated, _, info = envs.step(ACTIONS)
        assert terminated.all()
        assert_same(info.get("final_obs", obs), expected)

    def test_a_task_sees_each_time_out_once_and_ours_too(self, as_task):
        seen = []

        class Task(CartpoleEnv):
            def _get_rewards(self):
                seen.append(("step", self.reset_time_outs.nonzero().flatten().tolist()))
                return super()._get_rewards()

            def _reset_idx(self, env_ids):
                seen.append(("reset", self.reset_time_outs[env_ids].tolist()))
                super()._reset_idx(env_ids)

        step_through(self.staggered(as_task(Task), NEXT_STEP, max_episode_steps=4), ACTIONS, 5)
        assert seen[-5:] == [
            *[("step", [0]), ("step", []), ("reset", [True])],
            *[("step", []), ("reset", [True] * 3)],
        ]

    def test_a_masked_reset_works_after_a_step_in_inference_mode(self, cartpole):
        envs = self.staggered(cartpole, DISABLED)
        with torch.inference_mode():
            shown = envs.step(ACTIONS)[0]["policy"]
        obs = envs.reset(options=ROW_0)[0]["policy"]
        assert (obs == shown).all(1).tolist() == [False, True, True, True]

    def test_a_task_that_can_never_observe_is_refused_with_its_error(self, as_task):
        class Task(CartpoleEnv):
            def _get_observations(self):
                return {"policy": self.goal}

        with pytest.raises(UnsupportedError, match=r"cannot observe.*'goal'.*reset\(\) once"):
            wrap(as_task(Task))

    def test_options_and_seeds_that_isaac_lab_cannot_take_are_refused(self, cartpole):
        envs = self.staggered(cartpole)
        with pytest.raises(ValueError, match="would ignore"):
            envs.reset(options={"mask": ROW_0["reset_mask"]})
        with pytest.raises(ValueError, match="too large"):
            envs.reset(seed=2**32)
        assert step_through(envs, ACTIONS, 3)[-1][3].tolist() == [True, False, False, False]


def test_a_task_that_cannot_observe_before_its_first_reset_is_left_as_it_was():
    class Task(CartpoleEnv):
        def _reset_idx(self, env_ids):
            super()._reset_idx(env_ids)
            self.goal = torch.rand(self.num_envs, 2)

        def _get_observations(self):
            return super()._get_observations() | {"goal": self.goal}

    with closing(Case(DIRECT, cls=Task).bare()) as env:
        expected = replay.forked(replay.run_bare, env, 4)
        envs = wrap(env)
        assert envs.single_observation_space["goal"].shape == (2,)
        assert_same([result[:4] for result in replay.run_converted(envs, 4)], expected)


@pytest.mark.parametrize("task", [DIRECT, MARL])
def test_noise_takes_the_bounds_off_a_declared_space(task):
    def configure(cfg):
        faint = NoiseModelCfg(noise_cfg=GaussianNoiseCfg(std=1e-3))
        if task == DIRECT:
            cfg.observation_space, cfg.observation_noise_model = Box(-99, 99, (4,)), faint
        else:
            cfg.observation_spaces["cart"] = Box(-99, 99, (4,))
            cfg.observation_noise_model = {"cart": faint, "pendulum": None}

    with closing(Case(task, configure).converted()) as envs:
        space = envs.single_observation_space["policy" if task == DIRECT else "cart"]
    assert space == Box(-torch.inf, torch.inf, (4,))


def test_the_first_link_poses_after_a_masked_reset_are_the_new_episodes():
    def cart_position(env):
        robot = env.scene["robot"]
        return robot.data.body_link_pos_w.torch[:, robot.find_bodies("cart")[0][0]].clone()

    def configure(cfg):
        cfg.observations.policy.cart = ObservationTermCfg(cart_position)

    def start_at(position):
        env.event_manager.get_term_cfg("reset_cart_position").params.update(
            position_range=(position, position)
        )

    with closing(Case(MANAGER, configure).bare()) as env:
        envs = wrap(env, obs_group="policy")
        start_at(0.7)
        expected = envs.reset()[0][0, -3:]
        start_at(-0.7)
        envs.reset()
        envs.step(ACTIONS)
        start_at(0.7)
        assert_same(envs.reset(options=ROW_0)[0][0, -3:], expected)


def test_the_first_image_after_a_masked_reset_shows_the_new_episode():
    def start_at(position):
        env.cfg.initial_cart_position_range = env.cfg.initial_pole_angle_range = (position,) * 2

    with closing(Case(CAMERA, small_camera).bare()) as env:
        envs = wrap(env, obs_group="policy")
        start_at(0.7)
        expected = envs.reset()[0][0]
        start_at(-0.7)
        envs.reset()
        shown = envs.step(ACTIONS)[0]
        start_at(0.7)
        obs, _ = envs.reset(options=ROW_0)
    assert (expected - shown[0]).abs().max() > 0.1
    assert_same(obs[0], expected)
    assert_same(obs[1:], shown[1:])


def test_a_masked_reset_draws_new_commands_for_its_own_rows_alone():
    with closing(Case(MANAGER, command()).bare()) as env:
        envs, term = wrap(env, autoreset_mode=DISABLED), env.command_manager.get_term("target")
        envs.reset()
        envs.episode_length_buf = [4, 0, 0, 0]
        envs.step(ACTIONS)
        ended = envs.step(ACTIONS)[3]
        assert (term.time_left < STEP_DT).all()
        drawn, draw = [], term._resample_command
        term._resample_command = lambda ids: (drawn.append(ids.tolist()), draw(ids))
        envs.reset(options={"reset_mask": ended})
    assert drawn == [[0]]


def test_an_event_on_global_time_is_not_hastened_by_a_masked_reset():
    def note(env, env_ids):
        fired.append(env.common_step_counter)

    def configure(cfg):
        interval = (1.5 * STEP_DT,) * 2
        cfg.events.note = EventTermCfg(note, mode="interval", interval_range_s=interval)
        cfg.events.note.is_global_time = True

    fired = []
    with closing(Case(MANAGER, configure).bare()) as env:
        replay.run_converted(wrap(env, autoreset_mode=DISABLED), 8)
    assert fired == [2, 4, 6, 8]
