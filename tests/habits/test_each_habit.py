"""Each habit alone, so that every one is covered and a failure names its cause."""

from contextlib import nullcontext
from dataclasses import replace

import pytest

from gymvec_compat import UnsupportedError
from tests.habits.comparison import (
    THREE_ROWS,
    Comparison,
    MaskedReset,
    Steps,
    assert_default_run_is_bare,
)
from tests.habits.env import (
    MOMENTS,
    NOISES,
    PASS_CALLS,
    RESET_ARGUMENTS,
    RESET_CALLS,
    Habits,
    State,
)
from tests.habits.histories import PLACES, WRITES
from tests.helpers import MODES


def _keeping(**state):
    return Habits(states=(State(**state),))


HABITS = {
    "plain": Habits(),
    **{f"kept_in_{place}": _keeping(place=place) for place in list(PLACES)[1:]},
    **{f"written_by_{write}": _keeping(write=write) for write in WRITES[1:]},
    **{moment: _keeping(moment=moment) for moment in MOMENTS if moment != "in_pass"},
    **{f"pass_by_{call}": Habits(pass_call=call) for call in PASS_CALLS[1:]},
    **{f"reset_by_{form}": Habits(reset_argument=form) for form in RESET_ARGUMENTS[1:]},
    **{f"reset_{call}": Habits(reset_call=call) for call in RESET_CALLS[1:]},
    "first_written_late": _keeping(first_step=5),
    "outlives_reset": _keeping(moment="before_reset", outlives_reset=True),
    "history_of_last_actions": Habits(states=(State(moment="keeps_action"), State())),
    "as_many_frames_as_rows": Habits(
        states=(State("frames_first"), State("frames_first", moment="before_reset")),
        frames=len(THREE_ROWS),
        features=len(THREE_ROWS),
    ),
    "inference_mode": replace(_keeping(write="rebinding"), inference_mode=True),
    "reset_clears_outcome": Habits(reset_clears_outcome=True),
    "reuses_observation": Habits(reuses_observation=True),
    "counts_resets": Habits(counts_resets=True),
}
CALLS = (
    Steps(6),
    MaskedReset(ended=frozenset({0})),
    Steps(2),
    MaskedReset(running=frozenset({2})),
    Steps(1),
    MaskedReset(ended=frozenset({0, 1}), running=frozenset({0}), seed=7),
    Steps(2),
)

REFUSALS = {"before_pass": r"Profile\(after_reset=", "pass_by_class": r"Profile\(observe="}


def expected_refusal(name):
    """Every other habit has to be exact."""
    return (
        pytest.raises(UnsupportedError, match=REFUSALS[name]) if name in REFUSALS else nullcontext()
    )


in_each_mode = pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)


@pytest.mark.parametrize("name", HABITS)
def test_the_default_run_is_the_bare_run(name):
    with expected_refusal(name):
        assert_default_run_is_bare(replace(HABITS[name], noise="torch"), THREE_ROWS, steps=7)


@pytest.mark.parametrize("noise", NOISES)
def test_the_default_run_draws_what_the_bare_run_draws(noise):
    assert_default_run_is_bare(Habits(noise=noise), THREE_ROWS, steps=7)


@in_each_mode
@pytest.mark.parametrize("name", HABITS)
def test_each_row_is_as_it_would_be_alone(name, mode):
    with expected_refusal(name):
        Comparison(HABITS[name], THREE_ROWS, mode).run(*CALLS)


@in_each_mode
@pytest.mark.parametrize("name", ["plain", "keeps_action", "reset_by_keywords", "reset_twice"])
def test_a_time_limit_ends_a_row_as_the_tasks_own_would(name, mode):
    # The limit falls on steps with and without one of the task's own endings.
    Comparison(HABITS[name], THREE_ROWS[1:], mode, max_episode_steps=4).run(Steps(13))


@in_each_mode
@pytest.mark.parametrize("name", REFUSALS)
def test_the_remedy_for_a_refusal_works(name, mode):
    Comparison(HABITS[name].remedied(), THREE_ROWS, mode).run(*CALLS)
