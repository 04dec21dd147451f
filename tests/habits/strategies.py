"""Hypothesis strategies for an env's habits, its rows, and the calls made on it."""

from dataclasses import replace

from hypothesis import Phase, settings
from hypothesis import strategies as st

from tests.habits.comparison import MaskedReset, Steps
from tests.habits.env import MOMENTS, PASS_CALLS, RESET_ARGUMENTS, RESET_CALLS, Habits, Row, State
from tests.habits.histories import PLACES, WRITES

MAX_ROWS = 5


def share_of_examples(share):
    """An example runs several envs, so take a part of what the loaded profile allows."""
    return settings(
        max_examples=int(share * settings().max_examples),
        phases=(Phase.generate, Phase.shrink),
        report_multiple_bugs=False,
    )


@st.composite
def _states(draw, outliving_moments):
    place, moment = draw(st.sampled_from(list(PLACES))), draw(st.sampled_from(MOMENTS))
    # A count of all pushes would show when another row began to push.
    first_step = 0 if place == "python_number" else draw(st.sampled_from([0, 0, 3, 7]))
    can_outlive = moment in outliving_moments and not PLACES[place].is_shared
    outlives_reset = can_outlive and draw(st.booleans())
    return State(place, draw(st.sampled_from(WRITES)), moment, first_step, outlives_reset)


@st.composite
def _rows(draw):
    endings = st.sampled_from([(False, True), (True, False), (True, True)])
    lengths = draw(st.lists(st.integers(1, 5), min_size=1, max_size=MAX_ROWS))
    return tuple(Row(label, length, *draw(endings)) for label, length in enumerate(lengths))


@st.composite
def envs(draw, *, refusable=False, outliving_moments=("before_reset",)):
    """Habits and rows. Only if ``refusable`` do they include habits that may be refused."""
    rows = draw(_rows())
    sizes = st.just(len(rows)) | st.integers(1, 4)
    states = st.lists(_states(outliving_moments), min_size=1, max_size=3)
    habits = Habits(
        states=tuple(draw(states)),
        frames=draw(sizes),
        features=draw(sizes),
        pass_call=draw(st.sampled_from(PASS_CALLS)),
        reset_argument=draw(st.sampled_from(RESET_ARGUMENTS)),
        reset_call=draw(st.sampled_from(RESET_CALLS)),
        inference_mode=draw(st.booleans()),
        reset_clears_outcome=draw(st.booleans()),
        reuses_observation=draw(st.booleans()),
        counts_resets=draw(st.booleans()),
    )
    if not refusable:
        return habits.remedied(), rows
    if not habits.may_be_refused:
        habits = replace(habits, states=(*habits.states, State(moment="before_pass")))
    return habits, rows


@st.composite
def stock_habits(draw):
    """Those that leave a simulator's own step as it is."""
    drawn, _ = draw(envs())
    moments = st.sampled_from(["before_reset", "in_pass"])
    states = tuple(
        state if state.moment == "before_reset" else replace(state, moment=draw(moments))
        for state in drawn.states
    )
    sizes = st.integers(1, 4)
    return Habits(
        states,
        frames=draw(sizes),
        features=draw(sizes),
        reset_clears_outcome=drawn.reset_clears_outcome,
        counts_resets=drawn.counts_resets,
    )


def calls(*, ended_rows_only=False):
    some_rows = st.frozensets(st.integers(0, MAX_ROWS - 1))
    resets = st.builds(MaskedReset, some_rows)
    if not ended_rows_only:
        resets = st.builds(MaskedReset, some_rows, some_rows, st.sampled_from([None, None, 7]))
    steps = st.builds(Steps, st.integers(1, 4))
    # The closing steps show what the last reset did to the state.
    return st.lists(steps | resets, min_size=2, max_size=7).map(lambda some: [*some, Steps(3)])


time_limits = st.none() | st.integers(1, 4)
