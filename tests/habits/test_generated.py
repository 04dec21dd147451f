"""Generated habits, in any combination, under generated orders of calls."""

from dataclasses import replace

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.habits.comparison import Comparison, assert_default_run_is_bare, refusal_allowed_for
from tests.habits.env import MOMENTS, NOISES, Habits, Row, State
from tests.habits.strategies import calls, envs, time_limits
from tests.helpers import MODES

in_each_mode = pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)


def share_of_examples(share):
    """An example runs several envs, so take a part of what the loaded profile allows."""
    return settings(
        max_examples=int(share * settings().max_examples),
        phases=(Phase.generate, Phase.shrink),
        report_multiple_bugs=False,
    )


def test_a_pass_may_give_a_tensor_the_data_of_an_inference_tensor():
    habits = Habits(states=(State(write="data_rebinding"),), inference_mode=True)
    assert_default_run_is_bare(habits, (Row(0, 1), Row(1, 3)), steps=10)


@share_of_examples(0.4)
@given(envs(outliving_moments=MOMENTS), st.sampled_from(NOISES))
def test_the_default_run_is_the_bare_run(env, noise):
    habits, rows = env
    assert_default_run_is_bare(replace(habits, noise=noise), rows, steps=10)


@share_of_examples(0.15)
@given(envs(refusable=True, outliving_moments=MOMENTS), st.sampled_from(NOISES))
def test_the_default_run_of_a_hidden_pass_or_reset_is_bare_or_refused(env, noise):
    habits, rows = env
    with refusal_allowed_for(habits):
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
    with refusal_allowed_for(habits):
        Comparison(habits, rows, mode, limit).run(*calls)


@in_each_mode
@share_of_examples(0.1)
@given(envs(outliving_moments=MOMENTS), time_limits, calls(ended_rows_only=True))
def test_state_that_outlives_a_reset_holds_no_trace_of_the_final_observation(
    mode, env, limit, calls
):
    # The bare env never resets a running row, so it cannot say what such state holds then.
    Comparison(*env, mode, limit).run(*calls)
