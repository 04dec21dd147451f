"""What holds for a few rows and steps holds for many."""

import pytest

from tests.habits.comparison import Comparison, MaskedReset, Steps
from tests.habits.env import Habits, Row, State
from tests.helpers import MODES

# In each mode, a row restarts in steps 45 and 90, where the first writes fall.
ROWS = (Row(0, 13), Row(1, 44, terminates=True, times_out=False), Row(2, 45), Row(3, 200))


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)
def test_20000_rows_with_state_that_the_pass_first_writes_late(mode):
    habits = Habits(
        states=(State(first_step=45), State("dict", "numpy", first_step=90)), frames=4, features=1
    )
    comparison = Comparison(habits, ROWS, mode, repeats=20_000 // len(ROWS))
    comparison.run(Steps(90), MaskedReset(running=frozenset({3})), Steps(15))
    assert all(history.read().any() for _, history in comparison.envs.native.histories)
