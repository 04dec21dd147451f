"""``extras["time_outs"]``, which trainers bootstrap from, agrees with ``truncated``."""

import pytest

from tests.habits.comparison import THREE_ROWS, Comparison
from tests.habits.env import HabitEnv, Habits
from tests.helpers import MODES, assert_same


class CopiesInStep(HabitEnv):
    def simulate(self, actions):
        super().simulate(actions)
        self.extras["time_outs"] = self.reset_time_outs.clone()


class CopiesAfterPass(HabitEnv):
    def after_pass(self, actions, obs):
        self.extras["time_outs"] = self.reset_time_outs.clone()


class SharesBufferInReset(HabitEnv):
    def _reset_idx(self, ids):
        super()._reset_idx(ids)
        self.extras["time_outs"] = self.reset_time_outs


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)
@pytest.mark.parametrize("max_episode_steps", [None, 4])
@pytest.mark.parametrize("env_class", [CopiesInStep, CopiesAfterPass, SharesBufferInReset])
def test_time_outs_agree_with_the_flags(env_class, max_episode_steps, mode):
    comparison = Comparison(Habits(), THREE_ROWS, mode, max_episode_steps, env_class=env_class)
    for step in range(7):
        *_, truncated, info = comparison.step()
        assert_same(info["time_outs"], truncated, f"time_outs of step {step}")
