"""Taking a pass back must not hand another thread the numbers that it has already drawn."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from gymvec_compat import wrap
from tests.habits.comparison import THREE_ROWS, actions_at
from tests.habits.env import GLOBAL_DRAWS, HabitEnv, Habits, seed_global_generators
from tests.helpers import DISABLED, MODES


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)
@pytest.mark.parametrize("source", GLOBAL_DRAWS)
def test_another_threads_draws_outside_the_pass_never_repeat(source, mode):
    draws = []

    def draw_in_thread():
        # More than the env draws in a step, so that any rewind lands among these.
        draws.extend(map(float, thread.submit(GLOBAL_DRAWS[source], 32).result()))

    class Env(HabitEnv):
        def simulate(self, actions):
            draw_in_thread()
            super().simulate(actions)

        def after_pass(self, actions, obs):
            draw_in_thread()

    seed_global_generators(0)
    with ThreadPoolExecutor(1) as thread:
        envs = wrap(Env(Habits(noise=source), THREE_ROWS), autoreset_mode=mode)
        envs.reset()
        for step in range(8):
            _, _, terminated, truncated, _ = envs.step(actions_at(step, 3))
            draw_in_thread()
            if mode is DISABLED:
                envs.reset(options={"reset_mask": terminated | truncated})
                draw_in_thread()
            if step == 4:
                envs.reset(options={"reset_mask": [False, False, True]})
                draw_in_thread()
    assert len(set(draws)) == len(draws)
