"""The generated habits of ``tests/habits``, as the methods of a task under Isaac Lab's own step."""

from contextlib import closing

import pytest
import torch
import warp as wp
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from isaaclab.envs import DirectRLEnv
from isaaclab_tasks.core.cartpole.cartpole_direct_env import CartpoleEnv

import tests.conftest  # noqa: F401  It loads Hypothesis's profile.
from gymvec_compat import wrap
from gymvec_compat.state.hooks import do_nothing
from tests.habits.comparison import THREE_ROWS, Steps, StockComparison
from tests.habits.env import HabitEnv, Habits, State
from tests.habits.strategies import calls, share_of_examples, stock_habits, time_limits
from tests.helpers import MODES, NEXT_STEP, step_through
from tests_real.isaaclab.features import DIRECT, Case
from tests_real.isaaclab.subclassing import ACTIONS, OneCartpole


class HabitTask(DirectRLEnv, HabitEnv):
    """Isaac Lab's ``step`` and ``reset`` call these. No value depends on the physics."""

    def _pre_physics_step(self, actions):
        self.actions = actions

    _apply_action = do_nothing

    def _get_dones(self):
        self.episode_length_buf -= 1  # Both Isaac Lab and simulate() count the step.
        self.reward_buf = torch.zeros(self.num_envs)
        self.simulate(self.actions)
        return self.reset_terminated, self.reset_time_outs

    def _get_rewards(self):
        return self.reward_buf

    def _reset_idx(self, env_ids):
        HabitEnv._reset_idx(self, env_ids.long())

    def _get_observations(self):
        return {"policy": HabitEnv._get_observations(self)}


@pytest.fixture(scope="class")
def compare():
    """Building an env is slow, so one takes on each set of habits in turn."""
    with closing(Case(DIRECT).bare(num_envs=len(THREE_ROWS))) as env:
        env.sim.step, cls, built = do_nothing, type(env), dict(vars(env))

        def with_habits(habits, rows):
            env.__class__, env.__dict__ = HabitEnv, dict(built)
            env.__init__(habits, rows)
            space = spaces.Dict(policy=env.single_observation_space)
            env.__class__, env.single_observation_space = HabitTask, space
            return env

        def comparison(habits, rows, mode, limit=None):
            return StockComparison(
                habits, rows, mode, limit, env_class=with_habits, obs_group="policy"
            )

        yield comparison
        env.__class__, env.__dict__ = cls, built


class TestHabits:
    @pytest.mark.parametrize("mode", MODES)
    @share_of_examples(0.25)
    @given(stock_habits(), st.permutations(THREE_ROWS), time_limits, calls())
    def test_each_row_is_as_it_would_be_alone(self, compare, mode, habits, rows, limit, calls):
        compare(habits, tuple(rows), mode, limit).run(*calls)

    @pytest.mark.parametrize("frames", [2, 3])
    def test_a_frames_first_history_that_the_reset_logs_has_no_filler_step(self, compare, frames):
        habits = Habits((State("frames_first", moment="before_reset"),), frames=frames)
        compare(habits, THREE_ROWS, NEXT_STEP).run(Steps(8))

    def test_sums_that_are_written_through_data_count_no_filler_step(self, compare):
        habits = Habits((State(write="data", moment="before_reset"),))
        compare(habits, THREE_ROWS, NEXT_STEP).run(Steps(8))


@wp.kernel
def _add(rewards: wp.array(dtype=float), sums: wp.array(dtype=wp.vec2)):
    sums[wp.tid()] += wp.vec2(rewards[wp.tid()], 1.0)


class SumsInWarp(CartpoleEnv):
    """Torch never sees the kernel's writes. Each episode has a return of 3 in 3 steps."""

    def _get_dones(self):
        return self.episode_length_buf < 0, self.episode_length_buf >= 3

    def _get_rewards(self):
        rewards = torch.ones(self.num_envs)
        wp.launch(_add, self.num_envs, [wp.from_torch(rewards), self._as_warp()], device="cpu")
        return rewards

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        sums = wp.to_torch(self._as_warp())
        self.extras["log"] = {"sums": sums[env_ids].mean(0)}
        sums[env_ids] = 0

    def _as_warp(self):
        return wp.from_torch(self.sums, wp.vec2) if torch.is_tensor(self.sums) else self.sums


class TestWarp(OneCartpole):
    @pytest.mark.parametrize("held_by", ["torch", "Warp"])
    def test_sums_that_a_kernel_keeps_count_no_filler_step(self, as_task, held_by):
        env = as_task(SumsInWarp)
        env.sums = torch.zeros(4, 2) if held_by == "torch" else wp.zeros(4, wp.vec2, "cpu")
        envs = wrap(env, autoreset_mode=NEXT_STEP)
        envs.reset()
        infos = [info for *_, info in step_through(envs, ACTIONS, 8)]
        assert [info["log"]["sums"].tolist() for info in infos[3::4]] == [[3, 3]] * 2
