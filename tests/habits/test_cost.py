"""What the layer spends does not grow with what the task keeps. Work is counted, not timed."""

import statistics
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gymvec_compat import wrap
from tests.habits.comparison import THREE_ROWS, Comparison, MaskedReset, Steps, actions_at
from tests.habits.env import HabitEnv, Habits, Row
from tests.helpers import MODES, assert_same, step_through

in_each_mode = pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)


class Recording(HabitEnv):
    def __init__(self):
        super().__init__(Habits(), (Row(0, 2), Row(1, 5)))
        self.records = []

    def record(self):
        self.records += [{"position": self.position.clone()} for _ in range(3)]


class RecordingInStep(Recording):
    def simulate(self, actions):
        super().simulate(actions)
        self.record()


class RecordingInPass(Recording):
    def _get_observations(self):
        self.record()
        return super()._get_observations()


def lines_run_by(call):
    """Lines, not calls, since a loop over a list need not call anything."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += event == "line"
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(previous)
    return count


@in_each_mode
@pytest.mark.parametrize("env_class", [RecordingInStep, RecordingInPass])
def test_a_growing_list_does_not_slow_a_step(env_class, mode):
    envs = wrap(env_class(), autoreset_mode=mode)

    def run_episodes():
        envs.reset(options={"reset_mask": [True, True]})
        step_through(envs, actions_at(0, 2), 6)

    def typical_cost():
        # The median lets the layer look through everything once in a while.
        return statistics.median(lines_run_by(run_episodes) for _ in range(3))

    envs.reset()
    early = typical_cost()
    for _ in range(12):
        run_episodes()
    assert typical_cost() < 1.25 * early


@pytest.mark.parametrize("env_class", [RecordingInStep, RecordingInPass])
def test_a_growing_list_holds_what_it_does_in_the_bare_run(env_class):
    bare, converted = env_class(), env_class()
    for env in (bare, wrap(converted)):
        env.reset()
        for step in range(6):
            env.step(actions_at(step, 2))
    assert_same(converted.records, bare.records)


MOTION_BYTES = 12 * 2**20


class LargeResults(TorchDispatchMode):
    """Names each operation that gives a tensor of the motion data's size, other than a view."""

    def __init__(self, motion):
        super().__init__()
        self.address, self.operations = motion.untyped_storage().data_ptr(), []

    @classmethod
    def _should_skip_dynamo(cls):
        """Otherwise torch spends seconds importing its compiler."""
        return False

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        for each in result if isinstance(result, tuple | list) else [result]:
            is_large = isinstance(each, torch.Tensor) and each.nbytes >= MOTION_BYTES // 4
            if is_large and each.untyped_storage().data_ptr() != self.address:
                self.operations.append(str(operation))
        return result


@in_each_mode
@pytest.mark.parametrize("width", [len(THREE_ROWS), 1024], ids=["as_wide_as_the_rows", "wider"])
def test_large_constant_tensors_are_never_copied(width, mode):
    motion = torch.zeros(MOTION_BYTES // 4).reshape(-1, width)

    class Tracking(HabitEnv):
        def __init__(self, habits, rows):
            super().__init__(habits, rows)
            self.motion = motion

        def _get_observations(self):
            return super()._get_observations() + self.motion[self.labels, :1]

    with LargeResults(motion) as large:
        # Torch may import much on a mode's first operation, which is not the layer's memory.
        torch.zeros(1)
        tracemalloc.start()
        try:
            comparison = Comparison(Habits(), THREE_ROWS, mode, env_class=Tracking)
            comparison.run(Steps(3), MaskedReset(running=frozenset({2})))
            _, peak_outside_torch = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert large.operations == []
    assert peak_outside_torch < MOTION_BYTES // 4


HELD = {
    "a mesh": lambda: np.ones((MOTION_BYTES // 12, 3), np.float32),
    "a view of one": lambda: np.ones(MOTION_BYTES // 4, np.float32).reshape(-1, 3),
    "a table of numbers": lambda: [(0.5, 1)] * (MOTION_BYTES // 32),
}


@in_each_mode
@pytest.mark.parametrize("name", HELD)
def test_what_a_task_merely_holds_is_not_copied_in_a_step(name, mode):
    class Holding(HabitEnv):
        def __init__(self, habits, rows):
            super().__init__(habits, rows)
            self.terrain, self.passes = HELD[name](), np.zeros(1)

        def _get_observations(self):
            self.passes += 1
            return super()._get_observations() + 0 * float(self.terrain[0][0])

    comparison = Comparison(Habits(), THREE_ROWS, mode, env_class=Holding)
    comparison.run(Steps(7))
    tracemalloc.start()
    try:
        comparison.run(Steps(7))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < MOTION_BYTES // 16
    assert comparison.envs.native.passes == 15


def test_an_array_that_is_first_written_late_is_written_once_and_stays_writable():
    class Counts(HabitEnv):
        def _get_observations(self):
            self.part = self.counts[1:]
            if self.episode_length_buf.max() > 4:
                self.counts += np.random.random(7)
            return super()._get_observations()

    def run(convert):
        np.random.seed(0)
        (env := Counts(Habits(), (Row(0, 5), Row(1, 20)))).counts = np.zeros(7)
        (envs := convert(env)).reset()
        for _ in range(12):
            envs.step(actions_at(0, 2))
            env.part += 1
        return env.counts

    assert_same(run(wrap), run(lambda env: env))


@in_each_mode
@pytest.mark.parametrize("has_state", [False, True])
def test_a_compiled_observation_stays_compiled(has_state, mode):
    runs = []

    def backend(graph, inputs):
        def run(*arguments):
            runs.append(None)
            with torch._C.DisableTorchFunction():  # as a fused kernel is out of Python's sight
                return graph.forward(*arguments)

        return run

    def features(total, position):
        return position + 0 * (total.add_(1) if has_state else total)

    class Compiled(HabitEnv):
        def __init__(self, habits, rows):
            super().__init__(habits, rows)
            self.total = torch.zeros(1)

        def _get_observations(self):
            return compiled(self.total, super()._get_observations())

    torch.compiler.reset()
    compiled = torch.compile(features, backend=backend, fullgraph=True)
    comparison = Comparison(Habits(), THREE_ROWS, mode, env_class=Compiled)
    comparison.run(Steps(12))
    assert len(runs) >= 13
    assert comparison.envs.native.total == 13 * has_state
