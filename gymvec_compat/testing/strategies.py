"""Hypothesis strategies for the mock envs. Needs the ``hypothesis`` package."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from hypothesis import strategies as st

from gymvec_compat.testing.mocks import CounterTask

_Spaces = st.SearchStrategy[gym.Space[Any]]


def autoreset_modes() -> st.SearchStrategy[AutoresetMode]:
    """The three modes.

    Example:
        >>> from hypothesis import find
        >>> find(autoreset_modes(), lambda mode: mode.value == "Disabled")
        <AutoresetMode.DISABLED: 'Disabled'>
    """
    return st.sampled_from(AutoresetMode)


def observation_spaces() -> _Spaces:
    """Box, Discrete, MultiDiscrete and uint8 images, alone or in nested Dicts and Tuples.

    Example:
        >>> from hypothesis import find
        >>> find(observation_spaces(), lambda space: space.dtype == np.uint8)
        Box(0, 255, (2, 3, 3), uint8)
    """
    shapes = st.sampled_from([(), (1,), (3,), (2, 2)])
    dtypes = st.sampled_from([np.float32, np.float64])
    boxes = st.builds(spaces.Box, st.just(-np.inf), st.just(np.inf), shapes, dtypes)
    images = st.builds(lambda: spaces.Box(0, 255, (2, 3, 3), np.uint8))
    return _nested(boxes | images | _discrete_spaces())


def action_spaces() -> _Spaces:
    """Box, Discrete and MultiDiscrete, alone or in nested Dicts and Tuples.

    Example:
        >>> from hypothesis import find
        >>> find(action_spaces(), lambda space: space.shape == (3,))
        Box(-1.0, 1.0, (3,), float32)
    """
    shapes = st.sampled_from([(1,), (3,), (2, 2)])
    return _nested(st.builds(spaces.Box, st.just(-1.0), st.just(1.0), shapes) | _discrete_spaces())


@st.composite
def counter_tasks(draw: st.DrawFn, max_envs: int = 4, max_length: int = 4) -> CounterTask:
    """Tasks down to one row and one step, where rows end apart or all at once.

    Example:
        >>> from hypothesis import given, settings
        >>> @settings(max_examples=5, database=None)
        ... @given(counter_tasks(max_envs=2))
        ... def test_the_rows(task):
        ...     assert len(task.lengths) in (1, 2)
        >>> test_the_rows()
    """
    num_envs, length = draw(st.integers(1, max_envs)), st.integers(1, max_length)
    together = length.map(lambda each: [each] * num_envs)
    lengths = draw(st.lists(length, min_size=num_envs, max_size=num_envs) | together)
    ending = st.sampled_from(["terminated", "truncated", "both"])
    return CounterTask(
        lengths=tuple(lengths),
        endings=tuple(draw(st.lists(ending, min_size=1, max_size=3))),
        observation_space=draw(observation_spaces()),
        action_space=draw(action_spaces()),
        history=draw(st.integers(1, 3)),
        uses_actions=True,
    )


def _discrete_spaces() -> _Spaces:
    single = st.builds(spaces.Discrete, st.sampled_from([2, 97]), start=st.sampled_from([0, -1, 2]))
    return single | st.builds(spaces.MultiDiscrete, st.sampled_from([[97], [3, 97]]))


def _nested(leaves: _Spaces) -> _Spaces:
    def containers(children: _Spaces) -> _Spaces:
        keys = st.sampled_from(["policy", "critic", "camera"])
        dicts = st.dictionaries(keys, children, min_size=1, max_size=2).map(spaces.Dict)
        return dicts | st.lists(children, min_size=1, max_size=2).map(spaces.Tuple)

    return st.recursive(leaves, containers, max_leaves=4)
