"""A keyword reaches the task, unless its signature rules it out or it is a slip for ours."""

import json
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
    def __init__(self, wind=0, seeds=None, **kwargs):
        super().__init__(**kwargs)
        self.wind, self.seeds = wind, seeds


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


class ReadsACopy(Swallows):
    def __init__(self, **kwargs):
        super().__init__()
        self.wind = json.loads(json.dumps(kwargs))["wind"]


class Closed(Names):
    def __init__(self, num_envs, wind=0, unread_but_registered=0):
        super().__init__(wind)


def make(task_id, creator, **keywords):
    gym.register(task_id, creator, kwargs={"unread_but_registered": 1})
    gymvec_compat.register(task_id)
    return gym.make_vec(task_id, 3, **keywords)


@pytest.mark.parametrize(
    "creator",
    [Names, Forwards, LooksUp, SetsAll, Keeps, ReadsACopy, Closed, lambda **kw: Forwards(**kw)],
)
def test_a_keyword_that_is_read_reaches_the_task(task_id, creator):
    envs = make(task_id, creator, wind=2)
    assert envs.native.wind == gym.make_vec(envs.spec).native.wind == 2


def test_a_base_class_may_name_a_keyword_that_is_close_to_ours(task_id):
    assert make(task_id, Forwards, seeds=[4]).native.seeds == [4]


@pytest.mark.parametrize(
    ("creator", "keyword", "words"),
    [
        (Closed, "windy", r"reads the keywords \['windy'\]. Did you mean 'wind'"),
        (Closed, "seeds", "Did you mean 'seed'"),
        (Swallows, "seeds", "Did you mean 'seed'"),
    ],
)
def test_a_bad_keyword_is_refused_before_the_task_is_built(task_id, creator, keyword, words):
    MADE.clear()
    with pytest.raises(TypeError, match=words):
        make(task_id, creator, **{keyword: 2})
    assert not MADE
