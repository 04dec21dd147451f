"""The wrappers keep data on the device, and wait for it only where the manual says so."""

import pytest

from benchmarks.measure import count_work
from gymvec_compat import wrappers
from tests.helpers import step_through
from tests.wrappers.helpers import gpu_code_paths
from tests.wrappers.stack import STEPS, assert_waits_of_wrappers, make


def work_on_cpu(mode, stack):
    with gpu_code_paths():
        envs, actions = make("cpu", mode, stack)
        return count_work(lambda: step_through(envs, actions, STEPS))


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_synchronisations_that_the_wrappers_add(mode):
    assert_waits_of_wrappers(lambda stack: work_on_cpu(mode, stack).waits)


@pytest.mark.parametrize(
    ("wrapper", "most_operations"),
    [
        (wrappers.RecordEpisodeStatistics, {"SameStep": 6, "NextStep": 6, "Disabled": 12}),
        (wrappers.NormalizeObservation, {"SameStep": 35, "NextStep": 28, "Disabled": 58}),
    ],
)
def test_the_work_that_the_usual_wrappers_add_to_a_step(mode, wrapper, most_operations):
    bare, wrapped = work_on_cpu(mode, []), work_on_cpu(mode, [wrapper])
    assert wrapped.waits == bare.waits
    assert (wrapped.operations - bare.operations) / STEPS <= most_operations[mode.value]
