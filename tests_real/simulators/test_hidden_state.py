"""Observation state that no snapshot reaches would advance twice in a reset of some rows."""

import itertools

import pytest
import torch

from gymvec_compat import ApproximationWarning, UnsupportedError
from tests.helpers import step_through
from tests_real.simulators.conftest import task_on
from tests_real.simulators.tasks import LIMIT, ROWS

STILL = torch.zeros(ROWS, 1)
ROW_0 = {"reset_mask": torch.arange(ROWS) == 0}


def add_term(group, name):
    def change(env, count):
        term = env.observation_manager.get_term_cfg(group, name)
        term.func = lambda env, observe=term.func, **params: observe(env, **params) + count()

    return change


def add_extra(method):
    def change(env, count):
        observe = getattr(env, method)

        def counted(*args, **kwargs):
            obs = observe(*args, **kwargs)
            for key in ("extra", "noisy"):
                if key in obs:
                    obs[key] = obs[key] + count()
            return obs

        setattr(env, method, counted)

    return change


CHANGES = {
    "mjlab": add_term("actor", "history"),
    "unilab": add_term("critic", "action"),
    "maniskill_mock": add_extra("_get_obs_extra"),
    "embodichain": add_extra("_extend_obs"),
}


@pytest.fixture(params=CHANGES)
def counting(request):
    """A noisy task that adds a count, which a closure keeps, to an observation."""
    env, passes = task_on(request.param).make(noisy=True), itertools.count()
    CHANGES[request.param](env.unwrapped, lambda: next(passes))
    return env, passes


def test_it_is_refused_when_it_first_matters_and_not_disturbed_before(counting, convert):
    env, passes = counting
    envs = convert(env)
    envs.reset(seed=0)
    before = next(passes)
    step_through(envs, STILL, LIMIT - 1)
    assert next(passes) == before + LIMIT
    with pytest.raises(UnsupportedError, match=r"out of reach.*all rows are reset together"):
        envs.reset(options=ROW_0)


def test_once_it_is_known_full_resets_can_stand_in(counting, convert):
    envs = convert(counting[0], approximate=["full_reset"])
    envs.reset(seed=0)
    with pytest.raises(UnsupportedError, match="out of reach"):
        envs.reset(options=ROW_0)
    envs.reset(seed=0)
    with pytest.warns(ApproximationWarning, match="full_reset"):
        assert envs.reset(options=ROW_0)[1]["_final_obs"].all()
