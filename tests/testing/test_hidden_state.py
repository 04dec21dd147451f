"""What no run of a conversion can notice, the checker does. The state is plain Python."""

import random
import threading

import numpy as np
import pytest
import torch

from gymvec_compat import Profile, UnsupportedError, wrap
from tests.helpers import DISABLED, NEXT_STEP, SAME_STEP
from tests.testing.tally import ROWS, Tally, assert_passes, checked, failure
from tests.testing.toy import report_of

#: Long after the first steps, in which a conversion repeats its looks.
LATE = 20


def out_of_reach(value):
    return lambda: value


class WithEngine(Tally):
    """Its engine is a list that neither torch nor the task's attributes show."""

    def __init__(self):
        super().__init__()
        self.engine = out_of_reach([0.0] * ROWS)

    def earn(self):
        return torch.tensor(self.engine())


class WritesAsItObserves(WithEngine):
    def _get_observations(self):
        self.engine()[:] = [each + 1 for each in self.engine()]
        return super()._get_observations()


class WritesAfterItsReset(WithEngine):
    def _reset_idx(self, ids):
        super()._reset_idx(ids)
        for row in ids.tolist():
            self.engine()[row] = 0.0

    def after_reset(self, ids):
        for row in ids.tolist():
            self.engine()[row] = 5.0

    def _get_observations(self):
        return super()._get_observations() + torch.tensor(self.engine())[:, None]


class SendsLate(WithEngine):
    """A reset only notes its rows. They restart in the engine when ``after_reset`` sends them."""

    def __init__(self):
        super().__init__()
        self.unsent = out_of_reach([])

    def earn(self):
        self.engine()[:] = [each + 1 for each in self.engine()]
        return torch.ones(ROWS)

    def _reset_idx(self, ids):
        super()._reset_idx(ids)
        self.unsent().extend(ids.tolist())

    def after_reset(self, ids):
        while self.unsent():
            self.engine()[self.unsent().pop()] = 0.0

    def reset(self, *, seed=None, options=None):
        self._reset_idx(torch.arange(ROWS))
        self.after_reset(None)
        return self._get_observations(), self.extras

    def _get_observations(self):
        return torch.tensor(self.engine())[:, None]


class SharedTable(Tally):
    """The table has as many bins as there are rows."""

    def __init__(self):
        super().__init__()
        self.bins = torch.zeros(ROWS)

    def earn(self):
        self.bins += 1
        return self.bins.sum().repeat(ROWS)


PASSES = [0]


class LateGlobal(Tally):
    def __init__(self):
        super().__init__()
        PASSES[0] = 0

    def _get_observations(self):
        PASSES[0] += self.clock > LATE
        return super()._get_observations() + PASSES[0]


class LateIterator(Tally):
    def __init__(self):
        super().__init__()
        self.ticks = out_of_reach(iter(range(10**6)))

    def _get_observations(self):
        tick = next(self.ticks()) if self.clock > LATE else 0
        return super()._get_observations() + tick


class Cache(Tally):
    """It observes once in a step, so a look before the reset would stand for after it too."""

    def __init__(self):
        super().__init__()
        self.cache = out_of_reach({})

    def _get_observations(self):
        values = self.count.tolist()
        return torch.tensor(self.cache().setdefault(self.clock, values))[:, None]


class Sums(Tally):
    def __init__(self):
        super().__init__()
        self.sums = out_of_reach([0.0] * ROWS)

    def earn(self):
        self.sums()[:] = [each + 1 for each in self.sums()]
        return super().earn()

    def _reset_idx(self, ids):
        self.extras["log"] = {"return": np.mean([self.sums()[row] for row in ids.tolist()])}
        for row in ids.tolist():
            self.sums()[row] = 0.0
        super()._reset_idx(ids)


class Reports(Tally):
    """Each pass appends to a file, whose length the task logs."""

    def __init__(self, path):
        super().__init__()
        self.path = str(path)
        path.write_text("")

    def _get_observations(self):
        with open(self.path, "a") as file:
            file.write(".")
            self.written = out_of_reach(file.tell())
        return super()._get_observations()

    def earn(self):
        self.extras["log"] = {"lines": self.written()}
        return super().earn()


class Prefetches(Tally):
    """During each pass, another thread draws a reward for later."""

    def __init__(self):
        super().__init__()
        self.queue = out_of_reach([])

    def _get_observations(self):
        worker = threading.Thread(target=lambda: self.queue().append(random.random()))
        worker.start()
        worker.join()
        return super()._get_observations()

    def earn(self):
        return torch.full((ROWS,), sum(self.queue()))


@pytest.mark.parametrize(
    ("task", "mode", "entry"),
    [
        (WritesAsItObserves, SAME_STEP, "reward"),
        (WritesAsItObserves, DISABLED, "reward"),
        (SharedTable, NEXT_STEP, "reward"),
        (LateGlobal, SAME_STEP, "obs[0]"),
        (LateIterator, SAME_STEP, "obs[0]"),
        (Cache, SAME_STEP, "obs[0] (step 3, row 0, expected 0.0, got 3.0)"),
        (Cache, DISABLED, "obs[0] (step 3, row 0, expected 0.0, got 3.0)"),
        (Sums, NEXT_STEP, "info['log']['return'] (step 4, expected 3.0, got 4.0)"),
        (Prefetches, SAME_STEP, "reward"),
    ],
)
def test_the_checker_names_the_value_that_is_wrong(task, mode, entry):
    assert entry in failure(task, mode, steps=LATE + 6)


def test_a_write_to_the_engine_by_the_resets_ids_is_exact_or_refused():
    assert_passes(WritesAfterItsReset, SAME_STEP)
    with pytest.raises(UnsupportedError, match=r"first step did not.*Profile\(after_reset="):
        checked(WritesAfterItsReset, DISABLED)
    profile = Profile(after_reset=lambda env: env.after_reset((env.count == 0).nonzero()[:, 0]))
    assert_passes(WritesAfterItsReset, DISABLED, profile=profile)
    with pytest.raises(UnsupportedError, match="out of torch's sight for the rows that ended"):
        checked(WritesAfterItsReset, NEXT_STEP)


def test_a_write_to_the_engine_that_a_masked_reset_leaves_out():
    report = report_of(lambda: wrap(SendsLate()), rules=["masked_reset"])
    assert [each.rule for each in report.failures] == ["masked_reset"]


def test_a_side_effect_that_happens_twice(tmp_path):
    assert "info['log']['lines']" in failure(lambda: Reports(tmp_path / "passes"), SAME_STEP)


@pytest.mark.parametrize(
    ("task", "mode"), [(Sums, SAME_STEP), (Sums, DISABLED), (Cache, NEXT_STEP)]
)
def test_a_mode_that_the_state_does_not_upset_passes(task, mode):
    assert not checked(task, mode).failures
