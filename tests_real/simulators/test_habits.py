"""The generated habits of ``tests/habits``, as the terms of a task under mjlab's own step."""

from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mjlab.envs import ManagerBasedRlEnv
from mjlab.managers.observation_manager import ObservationTermCfg
from mjlab.managers.reward_manager import RewardTermCfg
from mjlab.managers.termination_manager import TerminationTermCfg
from mjlab.tasks.registry import load_env_cfg

import tests.conftest  # noqa: F401  It loads Hypothesis's profile.
from gymvec_compat.state.hooks import do_nothing
from tests.habits.comparison import THREE_ROWS, StockComparison
from tests.habits.env import HabitEnv, Habits
from tests.habits.strategies import calls, share_of_examples, stock_habits, time_limits
from tests.helpers import MODES
from tests_real.simulators.tasks.on_mjlab import GROUP, TASK_ID


class HabitTask(ManagerBasedRlEnv):
    """Its terms call the env of habits in ``inner``. No value depends on the physics."""

    def __init__(self):
        self.inner = HabitEnv(Habits(), THREE_ROWS)
        cfg = load_env_cfg(TASK_ID)
        cfg.scene.num_envs, cfg.scale_rewards_by_dt = len(THREE_ROWS), False
        cfg.observations = {GROUP: cfg.observations[GROUP]}
        observe = ObservationTermCfg(func=lambda env: env.inner._get_observations())
        cfg.observations[GROUP].terms = {"habits": observe}
        cfg.terminations = {
            "terminated": TerminationTermCfg(func=HabitTask.simulate),
            "limit": TerminationTermCfg(func=lambda env: env.inner.reset_time_outs, time_out=True),
        }
        cfg.rewards = {"habits": RewardTermCfg(func=lambda env: env.inner.reward_buf, weight=1.0)}
        cfg.events = {}
        super().__init__(cfg, "cpu")
        self.sim.step = self.sim.forward = do_nothing

    @property
    def histories(self):
        return self.inner.histories

    def simulate(self):
        self.inner.simulate(self.action_manager.action)
        return self.inner.reset_terminated

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        self.extras["log"] = self.inner.extras["log"] = {}
        self.inner._reset_idx(env_ids)

    def with_habits(self, habits, rows):
        self.inner = HabitEnv(habits, rows)
        self.single_observation_space.spaces[
            GROUP
        ].shape = self.inner.single_observation_space.shape
        return self


@pytest.fixture(scope="module")
def task():
    with closing(HabitTask()) as env:
        yield env


@pytest.mark.parametrize("mode", MODES)
@share_of_examples(0.25)
@given(stock_habits(), st.permutations(THREE_ROWS), time_limits, calls())
def test_each_row_is_as_it_would_be_alone(task, mode, habits, rows, limit, calls):
    options = {"env_class": task.with_habits, "obs_group": GROUP}
    StockComparison(habits, tuple(rows), mode, limit, **options).run(*calls)
