"""A keyword that nobody reads is an error, however the constructor takes its keywords."""

import pickle

import gymnasium as gym
import pytest

import gymvec_compat
from gymvec_compat.testing import SameStepCounterEnv

MADE = []


class Swallows(SameStepCounterEnv):
    def __init__(self, num_envs=3, **kwargs):
        super().__init__()
        MADE.append(self)


class Names(Swallows):
    def __init__(self, wind=0, **kwargs):
        super().__init__(**kwargs)
        self.wind = wind


class Forwards(Names):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)


class LooksUp(Swallows):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.wind = kwargs.get("wind")


class SetsAll(Swallows):
    def __init__(self, **kwargs):
        super().__init__()
        for name, value in kwargs.items():
            setattr(self, name, value)


class Keeps(Swallows):
    wind = property(lambda self: pickle.loads(pickle.dumps(self.kwargs))["wind"])

    def __init__(self, **kwargs):
        super().__init__()
        self.kwargs = kwargs


def make(task_id, creator, **keywords):
    gym.register(task_id, creator, kwargs={"unread_but_registered": 1})
    gymvec_compat.register(task_id)
    return gym.make_vec(task_id, 3, **keywords)


@pytest.mark.parametrize(
    "creator", [Names, Forwards, LooksUp, SetsAll, Keeps, lambda **kwargs: Forwards(**kwargs)]
)
def test_a_keyword_that_is_read_reaches_the_task(task_id, creator):
    envs = make(task_id, creator, wind=2)
    assert envs.native.wind == gym.make_vec(envs.spec).native.wind == 2


@pytest.mark.parametrize("creator", [Swallows, Forwards, LooksUp, lambda **kwargs: Names(**kwargs)])
def test_a_swallowed_keyword_is_refused_and_the_task_closed(task_id, creator):
    with pytest.raises(TypeError, match=r"reads the keywords \['windy'\]"):
        make(task_id, creator, windy=2)
    assert MADE[-1].is_closed
