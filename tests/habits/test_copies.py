"""A copy of a converted env runs alone, or is refused."""

import copy
import pickle

import pytest

from gymvec_compat import UnsupportedError
from tests.habits.comparison import THREE_ROWS, Comparison, MaskedReset, Steps
from tests.habits.env import Habits
from tests.helpers import MODES

COPIES = {"deepcopy": copy.deepcopy, "pickle": lambda envs: pickle.loads(pickle.dumps(envs))}
CALLS = (MaskedReset(running=frozenset({2})), Steps(5))


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)
@pytest.mark.parametrize("way", COPIES)
def test_a_copy_runs_alone_or_is_refused(way, mode):
    original = Comparison(Habits(), THREE_ROWS, mode)
    original.run(Steps(2))
    twin = copy.copy(original)
    twin.oracles = copy.deepcopy(original.oracles)
    try:
        twin.envs = COPIES[way](original.envs)
    except UnsupportedError:
        pass
    else:
        twin.run(*CALLS)
    original.run(*CALLS)
