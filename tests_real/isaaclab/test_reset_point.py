"""Tasks that take part in the ending of episodes in unusual ways: followed, or refused."""

import inspect

import pytest
import torch
from isaaclab.envs import DirectRLEnv, ManagerBasedEnv
from isaaclab_tasks.core.cartpole.cartpole_direct_env import CartpoleEnv

from gymvec_compat import UnsupportedError, wrap
from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP, assert_same, step_through
from tests_real.isaaclab import replay
from tests_real.isaaclab.subclassing import ACTIONS, ROW_0, OneCartpole, StepsPhysicsInReset

ROW_2 = torch.tensor([False, False, True, False])


class ReentrantReset(CartpoleEnv):
    """Its reset observes, computes rewards, and calls itself."""

    depth = 0

    def _reset_idx(self, env_ids):
        if self.depth:
            return super()._reset_idx(env_ids)
        self.depth = 1
        self._reset_idx(env_ids)
        self.depth = 0
        if hasattr(self, "reset_buf"):
            self._get_rewards()
        return self._compute_observations() and None


class ResetsNoRowsToo(CartpoleEnv):
    def _reset_envs_from_buffer(self):
        env_ids = self.reset_buf.nonzero().squeeze(1).int()
        self._reset_idx(env_ids)
        return env_ids

    def _reset_idx(self, env_ids):
        if len(env_ids):
            super()._reset_idx(env_ids)


class RewritesResetBuf(CartpoleEnv):
    def _get_rewards(self):
        self.reset_buf = self.reset_buf.long()
        return super()._get_rewards()


class EndsRowInPlace(CartpoleEnv):
    def _get_rewards(self):
        self.reset_buf |= ROW_2
        return super()._get_rewards()


class EndsRowInInferenceMode(EndsRowInPlace):
    """Torch does not count the writes to a tensor that was made in that mode."""

    @torch.inference_mode()
    def step(self, action):
        return super().step(action)


class EndsRowByRebinding(CartpoleEnv):
    def _get_rewards(self):
        self.reset_buf = self.reset_buf | ROW_2
        return super()._get_rewards()


class ChangesFlagsLate(CartpoleEnv):
    def step(self, action):
        obs, reward, terminated, *rest = super().step(action)
        return obs, reward, terminated | ROW_2, *rest


class ResetsTwice(CartpoleEnv):
    def _reset_envs_from_buffer(self):
        super()._reset_envs_from_buffer()
        return super()._reset_envs_from_buffer()


class ResetsAnotherRowToo(CartpoleEnv):
    def _reset_envs_from_buffer(self):
        self.reset_buf |= ROW_2 & self.reset_buf.any()
        return super()._reset_envs_from_buffer()


class SkipsRewards(CartpoleEnv):
    def step(self, action):
        flags = self.reset_terminated, self.reset_time_outs
        return self._compute_observations(), torch.zeros(4), *flags, self.extras


class WithoutEpisodes(ManagerBasedEnv):
    num_envs = 4

    def __init__(self):
        pass

    def __del__(self):
        pass


class TestResetPoint(OneCartpole):
    @pytest.mark.parametrize("mode", MODES)
    @pytest.mark.parametrize("task", [ReentrantReset, ResetsNoRowsToo, RewritesResetBuf])
    def test_a_harmless_habit_changes_nothing(self, as_task, task, mode):
        def run(cls):
            return replay.run_converted(wrap(as_task(cls), autoreset_mode=mode), 7)

        assert_same(replay.forked(run, task), replay.forked(run, CartpoleEnv))

    @pytest.mark.parametrize(
        ("task", "words"),
        [
            (EndsRowInPlace, "changed reset_buf while"),
            (EndsRowInInferenceMode, "changed reset_buf while"),
            (EndsRowByRebinding, "changed reset_buf while"),
            (ChangesFlagsLate, "changed its terminated or truncated flags"),
            (ResetsTwice, "did not report as ended"),
            (ResetsAnotherRowToo, "did not report as ended"),
            (SkipsRewards, "never computed its rewards"),
        ],
    )
    def test_an_ending_that_goes_round_the_flags_is_refused(self, as_task, task, words):
        with pytest.raises(UnsupportedError, match=rf"{words}.*_get_dones") as refusal:
            step_through(self.staggered(as_task(task)), ACTIONS, 3)
        assert inspect.getsourcefile(inspect.unwrap(task.step)) in str(refusal.value)

    def test_a_time_limit_needs_a_reset_that_leaves_the_physics_alone(self, as_task):
        env = as_task(StepsPhysicsInReset)
        step_through(self.staggered(env), ACTIONS, 3)
        with pytest.raises(UnsupportedError, match="steps the physics"):
            step_through(self.staggered(env, max_episode_steps=9), ACTIONS, 3)

    def test_the_task_sees_that_the_reset_button_terminated_its_rows(self, as_task):
        class Task(CartpoleEnv):
            def _reset_idx(self, env_ids):
                self.extras["log"] = {"terminated": self.reset_terminated[env_ids].sum()}
                DirectRLEnv._reset_idx(self, env_ids)

        envs = self.staggered(as_task(Task))
        envs.native.sim._reset_requested = True
        assert envs.step(ACTIONS)[4]["log"]["terminated"] == 4

    def test_ended_rows_may_be_reset_a_few_at_a_time_and_log_their_own_episodes(self, as_task):
        class Task(CartpoleEnv):
            def _reset_idx(self, env_ids):
                lengths = self.episode_length_buf[env_ids]
                super()._reset_idx(env_ids)
                self.extras["log"] = {"lengths": lengths}
                self.episode_length_buf.zero_()

        envs = wrap(as_task(Task), autoreset_mode=DISABLED)
        envs.reset()
        envs.episode_length_buf = [10, 20, 0, 30]
        envs.step(ACTIONS)
        masks = ([True, False, True, False], [False, False, False, True], [False, True] * 2)
        logs = [envs.reset(options={"reset_mask": mask})[1]["log"]["lengths"] for mask in masks]
        assert [log.tolist() for log in logs] == [[11, 1], [31], [21, 0]]

    def test_a_full_reset_forgets_the_episodes_that_awaited_theirs(self, as_task):
        env = as_task(CartpoleEnv)
        envs = wrap(env, autoreset_mode=DISABLED)
        envs.reset()
        envs.episode_length_buf = [10, 0, 0, 0]
        assert envs.step(ACTIONS)[3].tolist() == ROW_0["reset_mask"]
        envs.reset()
        envs.step(ACTIONS)
        assert env.episode_length_buf.tolist() == [1] * 4

    def test_a_tasks_own_reset_gets_the_options_of_a_full_reset(self, as_task):
        class Task(CartpoleEnv):
            def reset(self, seed=None, options=None):
                given.append(options)
                return super().reset(seed)

        given = []
        envs = wrap(as_task(Task))
        envs.reset()
        envs.reset(options={"level": 2})
        assert given == [None, {"level": 2}]
        with pytest.raises(ValueError, match="would ignore"):
            envs.reset(options=ROW_0 | {"level": 2})

    @pytest.mark.parametrize("mode", [SAME_STEP, DISABLED])
    def test_hidden_state_that_shows_only_once_the_env_has_moved_is_refused(self, as_task, mode):
        passes = []

        class Task(CartpoleEnv):
            def _get_observations(self):
                passes.extend([None] * int(self.episode_length_buf.max() > 0))
                return {"policy": super()._get_observations()["policy"] + len(passes)}

        env = as_task(Task)
        env.episode_length_buf.zero_()
        envs = self.staggered(env, mode)
        with pytest.raises(UnsupportedError, match="out of reach"):
            step_through(envs, ACTIONS, 4)

    def test_a_step_that_observes_out_of_sight_works_only_in_next_step(self, as_task):
        class Task(CartpoleEnv):
            def step(self, action):
                vars(self)["_compute_observations"] = self._get_observations
                return super().step(action)

        envs = self.staggered(as_task(Task), NEXT_STEP)
        step_through(envs, ACTIONS, 4)
        with pytest.raises(UnsupportedError, match=r"does not call self\._compute_observations"):
            envs.reset(options=ROW_0)
        envs.step(ACTIONS)

    def test_an_env_that_cannot_be_served_is_refused_at_construction(self, as_task, monkeypatch):
        env = as_task(CartpoleEnv)
        with pytest.raises(ValueError, match="contradicts Isaac Lab"):
            wrap(env, native_mode=DISABLED)
        on_warp = type("OnWarp", (), {"__module__": "isaaclab_experimental.envs.direct_rl_env"})
        with pytest.raises(UnsupportedError, match="torch front end"):
            wrap(type("Task", (on_warp,), {"num_envs": 4})())
        with pytest.raises(UnsupportedError, match="Pass a DirectRLEnv"):
            wrap(WithoutEpisodes())
        with monkeypatch.context() as patch:
            patch.delattr(env, "extras")
            with pytest.raises(UnsupportedError, match=r"lacks extras.*2\.3\.2 and 3\.0\.0"):
                wrap(env)
        monkeypatch.setattr(env, "_is_closed", True)
        with pytest.raises(UnsupportedError, match="has been closed"):
            wrap(env)
