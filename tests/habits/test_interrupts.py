"""Ctrl-C at any line leaves nothing behind, and a full reset recovers from it."""

import random
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import gymvec_compat
from tests.habits import env as env_module
from tests.habits.comparison import actions_at
from tests.habits.env import HabitEnv, Habits, Row
from tests.helpers import DISABLED, NEXT_STEP, SAME_STEP

TRACED = (str(Path(gymvec_compat.__file__).parent), env_module.__file__)
ROWS = (Row(0, 1), Row(1, 2), Row(2, 9))
ACTIONS = actions_at(0, len(ROWS))
CALLS = {
    "step": lambda envs: envs.step(ACTIONS),
    "masked_reset": lambda envs: envs.reset(options={"reset_mask": [True, False, True]}),
}


@contextmanager
def tracing_lines(interrupt_at=None):
    """Counts the visits to each line, and interrupts at a ``(line, visit)``."""
    visits = Counter()

    def trace(frame, event, argument):
        if event == "call":
            return trace if frame.f_code.co_filename.startswith(TRACED) else None
        if event == "line":
            line = frame.f_code.co_filename, frame.f_lineno
            visits[line] += 1
            if (line, visits[line]) == interrupt_at:
                raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield visits
    finally:
        sys.settrace(previous)


def take_leftovers(env):
    """Modes are removed as they are found, so that they cannot spoil other tests."""
    leftovers = [name for name, value in vars(env).items() if callable(value)]
    if type(env) is not HabitEnv:
        leftovers.append(type(env))
    while torch._C._len_torch_function_stack():
        leftovers.append(torch._C._pop_torch_function_stack())
    while torch._C._len_torch_dispatch_stack():
        leftovers.append(torch._C._pop_torch_dispatch_stack(None))
    if not torch.is_grad_enabled():
        leftovers.append("gradients are off")
        torch.set_grad_enabled(True)
    return leftovers


def restart(envs):
    """What a full reset and a step show. Row 0 ends in that step."""
    first_obs, _ = envs.reset()
    *values, info = envs.step(ACTIONS)
    return [each.tolist() for each in (first_obs, *values, info.get("final_obs", values[0]))]


@pytest.mark.parametrize(
    ("mode", "call"),
    [
        (SAME_STEP, "step"),
        (NEXT_STEP, "step"),
        (DISABLED, "step"),
        (SAME_STEP, "masked_reset"),
        (DISABLED, "masked_reset"),
    ],
    ids=lambda value: getattr(value, "value", value),
)
def test_an_interrupt_at_any_line_leaves_nothing_behind(mode, call):
    env = HabitEnv(Habits(), ROWS)
    envs = gymvec_compat.wrap(env, autoreset_mode=mode)
    expected = restart(envs)

    def run(interrupt_at=None):
        if (mode, call) == (DISABLED, "step"):
            envs.reset()
        with tracing_lines(interrupt_at) as visits:
            CALLS[call](envs)
        return visits

    # The first calls may do work that later ones do not, so count on a later one.
    run()
    restart(envs)
    visits = run()
    restart(envs)

    points = sorted({(line, visit) for line, last in visits.items() for visit in (1, last)})
    # Like a property test, this takes as many examples as the profile allows.
    points = random.Random(0).sample(points, min(len(points), settings().max_examples))
    interrupted = 0
    for point in points:
        try:
            visits = run(point)
        except KeyboardInterrupt:
            interrupted += 1
            # Look while the traceback is alive, or the collector might do the cleaning.
            leftovers = take_leftovers(env)
            assert not leftovers, f"after an interrupt at {point}"
        else:
            line, visit = point
            assert visits[line] < visit, f"the interrupt at {point} was swallowed"
        assert restart(envs) == expected, f"after an interrupt at {point}"
    assert interrupted > len(points) / 2
