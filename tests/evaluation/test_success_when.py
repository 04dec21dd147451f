"""Success at any step of an episode."""

import numpy as np
import pytest

from gymvec_compat import Report, evaluate, wrap
from gymvec_compat.testing import CounterTask, SameStepCounterEnv
from tests.evaluation.helpers import COUNTER_ENVS, idle
from tests.helpers import MODES


def successes(*args, **keywords):
    return [each.success for each in evaluate(*args, **keywords).episodes]


class TouchesOnce(SameStepCounterEnv):
    """A row succeeds on its third step, in its first episode alone."""

    steps = 0

    def step(self, action):
        self.steps += 1
        self.extras["touches"] = (self.count == 2) & (self.steps == 3)
        return super().step(action)


@pytest.mark.parametrize("mode", MODES)
def test_a_key_counts_on_any_step_of_its_own_episode(mode):
    for when, expected in (("any", [False, True, True]), ("end", [False, True, False])):
        envs = wrap(TouchesOnce(), autoreset_mode=mode)
        assert successes(envs, idle, 6, success="touches", success_when=when) == [
            *expected,
            *[False] * 3,
        ]


@pytest.mark.parametrize("kind", COUNTER_ENVS)
@pytest.mark.parametrize(("count", "expected"), [(0, [0, 0, 0]), (3, [0, 1, 1]), (5, [0, 0, 0])])
def test_a_function_sees_every_step_but_no_reset_and_nothing_past_max_steps(kind, count, expected):
    def reached(end):
        assert (np.asarray(end.length) >= np.asarray(end.obs)[:, 0]).any()
        return np.asarray(end.obs)[:, 0] == count

    envs = COUNTER_ENVS[kind](CounterTask())
    found = successes(envs, idle, 6, success=reached, success_when="any", max_steps=4)
    assert found == expected * 2


def test_bad_requests():
    envs = wrap(SameStepCounterEnv())
    with pytest.raises(ValueError, match="'end' or 'any'"):
        evaluate(envs, idle, 1, success="count", success_when="always")
    with pytest.raises(ValueError, match="needs success="):
        evaluate(envs, idle, 1, success_when="any")


@pytest.mark.parametrize("how", [{"success_when": "any"}, {"max_steps": 1}])
def test_a_key_that_never_shows_is_no_success_rate_of_zero(how, tmp_path):
    with pytest.raises(ValueError, match="Did you mean 'count'") as caught:
        evaluate(SameStepCounterEnv(), idle, 3, success="cuont", out=tmp_path / "r", **how)
    assert [each.success for each in caught.value.report.episodes] == [None] * 3
    assert Report.load(tmp_path / "r") == caught.value.report
