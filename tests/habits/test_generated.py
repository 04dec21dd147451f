"""Generated habits, in any combination, under generated orders of calls."""

import re
from contextlib import contextmanager
from dataclasses import replace

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from gymvec_compat import Profile, UnsupportedError
from tests.habits.comparison import (
    Comparison,
    MaskedReset,
    Steps,
    assert_default_run_is_bare,
)
from tests.habits.env import MOMENTS, NOISES, Habits, Row, State
from tests.habits.strategies import calls, envs, share_of_examples, time_limits
from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP

in_each_mode = pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)


@contextmanager
def or_told_what_to_declare():
    """Every value is compared as it is returned, so a refusal cannot hide a wrong one."""
    try:
        yield
    except UnsupportedError as refusal:
        if not re.search(r"Profile\((after_reset|observe)=", str(refusal)):
            raise


TWO_ROWS = (Row(0, 1), Row(1, 2))
KEEPS_ACTION = State(moment="keeps_action")
#: Combinations that only the long profile is likely to draw. Two rows make the axes ambiguous.
RARE = {
    "new data in inference mode": Habits((State(write="data_rebinding"),), inference_mode=True),
    "new data, and code after the pass": Habits((State(write="data_rebinding"), KEEPS_ACTION)),
    "a NumPy array, and code after the pass": Habits((KEEPS_ACTION, State("numpy_array"))),
    "no reset shows the axis": Habits((State(outlives_reset=True), KEEPS_ACTION)),
    "frames first, and no reset shows it": Habits(
        (State("frames_first", moment="before_reset", outlives_reset=True),), frames=1
    ),
    "frames first, which the reset reads before it clears them": Habits(
        (State("frames_first", moment="before_reset"),), frames=3
    ),
    "frames first, and written late": Habits(
        (State("frames_first", moment="before_reset", first_step=3),), frames=1
    ),
}


@in_each_mode
@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("name", RARE)
def test_a_rare_combination_is_exact(name, rows, mode):
    Comparison(RARE[name], TWO_ROWS[:rows], mode).run(Steps(8))


def test_rows_of_two_reset_calls_are_both_put_back_where_no_reset_shows_the_axis():
    state = State(write="slice", moment="before_reset", outlives_reset=True)
    habits = Habits((state,), frames=2, features=2, reset_call="twice")
    rows = (
        Row(0, 1, terminates=False, times_out=True),
        Row(1, 1, terminates=True, times_out=False),
    )
    Comparison(habits, rows, NEXT_STEP).run(Steps(5))


def test_a_masked_reset_spares_other_rows_of_a_numpy_array_whose_axes_are_alike():
    states = (KEEPS_ACTION, State("numpy_array", write="slice"), State(moment="before_pass"))
    comparison = Comparison(Habits(states, frames=2, features=2), (Row(0, 2), Row(1, 2)), NEXT_STEP)
    comparison.run(Steps(1), MaskedReset(running=frozenset({0})), Steps(3))


@pytest.mark.parametrize("frames", [2, 3])
def test_an_axis_that_a_reset_shows_too_late_has_to_be_declared(frames):
    habits = Habits((State("frames_first", moment="before_reset", first_step=3),), frames=frames)
    rows = (Row(0, 4), Row(1, 5))
    Comparison(habits, rows, DISABLED, profile=None).run(Steps(12))  # No filler step writes.
    with pytest.raises(UnsupportedError, match=r"Profile\(row_axes=\{'history_0': 1\}\)"):
        Comparison(habits, rows, NEXT_STEP, profile=None).run(Steps(12))
    Comparison(habits, rows, NEXT_STEP, profile=Profile(row_axes={"history_0": 1})).run(Steps(12))


def test_masked_resets_do_not_use_up_the_check_of_the_first_look():
    comparison = Comparison(
        Habits((State("python_number", moment="before_pass"),)), (Row(0, 2),), SAME_STEP
    )
    with pytest.raises(UnsupportedError, match=r"Profile\(after_reset="):
        comparison.run(*[MaskedReset(running=frozenset({0}))] * 2, Steps(2))


def test_a_reset_is_not_moved_past_a_number_that_it_reads():
    habits = Habits((State("python_number", moment="before_pass"),))
    with pytest.raises(UnsupportedError, match=r"Profile\(after_reset="):
        assert_default_run_is_bare(habits, TWO_ROWS[:1], steps=2)


@share_of_examples(0.4)
@given(envs(outliving_moments=MOMENTS), st.sampled_from(NOISES))
def test_the_default_run_is_the_bare_run(env, noise):
    habits, rows = env
    assert_default_run_is_bare(replace(habits, noise=noise), rows, steps=10)


@share_of_examples(0.15)
@given(envs(refusable=True, outliving_moments=MOMENTS), st.sampled_from(NOISES))
def test_the_default_run_of_a_hidden_pass_or_reset_is_bare_or_refused(env, noise):
    habits, rows = env
    with or_told_what_to_declare():
        assert_default_run_is_bare(replace(habits, noise=noise), rows, steps=10)


@in_each_mode
@share_of_examples(0.25)
@given(envs(), time_limits, calls())
def test_each_row_is_as_it_would_be_alone(mode, env, limit, calls):
    Comparison(*env, mode, limit).run(*calls)


@in_each_mode
@share_of_examples(0.1)
@given(envs(refusable=True), time_limits, calls())
def test_a_hidden_pass_or_reset_is_exact_or_refused(mode, env, limit, calls):
    habits, rows = env
    # A row that is cut before any has ended starts as in reset(), which the oracle does not model.
    runs_code_between = any(state.moment == "before_pass" for state in habits.states)
    assume(not runs_code_between or limit is None or limit >= min(row.length for row in rows))
    with or_told_what_to_declare():
        Comparison(habits, rows, mode, limit).run(*calls)


@in_each_mode
@share_of_examples(0.1)
@given(envs(outliving_moments=MOMENTS), time_limits, calls(ended_rows_only=True))
def test_state_that_outlives_a_reset_holds_no_trace_of_the_final_observation(
    mode, env, limit, calls
):
    # The bare env never resets a running row, so it cannot say what such state holds then.
    Comparison(*env, mode, limit).run(*calls)
