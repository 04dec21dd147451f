"""``masked_resets=False``: the same values for less work, and no reset of some rows."""

import pytest
from hypothesis import given

from benchmarks.measure import count_work
from gymvec_compat import UnsupportedError, wrap
from tests.habits.comparison import THREE_ROWS, Comparison, MaskedReset, Steps, actions_at
from tests.habits.env import HabitEnv, Habits, Row
from tests.habits.strategies import envs, time_limits
from tests.habits.test_generated import share_of_examples
from tests.helpers import DISABLED, NEXT_STEP, SAME_STEP

in_each_mode = pytest.mark.parametrize("mode", [SAME_STEP, NEXT_STEP], ids=lambda mode: mode.value)


@in_each_mode
@share_of_examples(0.1)
@given(envs(), time_limits)
def test_each_row_is_as_it_would_be_alone(mode, env, limit):
    Comparison(*env, mode, limit, masked_resets=False).run(Steps(8))


@in_each_mode
def test_a_masked_reset_is_refused_by_name_and_the_run_goes_on(mode):
    comparison = Comparison(Habits(), THREE_ROWS, mode, masked_resets=False)
    comparison.run(Steps(1))
    with pytest.raises(UnsupportedError, match="masked_resets=True"):
        comparison.run(MaskedReset(running=frozenset({2})))
    comparison.run(Steps(4))


def test_disabled_cannot_do_without_them():
    with pytest.raises(ValueError, match=r"masked_resets=False.*Disabled"):
        wrap(HabitEnv(Habits(), THREE_ROWS), autoreset_mode=DISABLED, masked_resets=False)


@in_each_mode
def test_the_history_is_no_longer_copied_in_each_step(mode):
    def operations(**options):
        envs = wrap(HabitEnv(Habits(), (Row(0, 9), Row(1, 9))), autoreset_mode=mode, **options)
        envs.reset()
        envs.step(actions := actions_at(0, 2))
        return count_work(lambda: envs.step(actions)).operations

    assert operations(masked_resets=False) < operations()
