"""Comparisons that several test files share."""

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

SAME_STEP, NEXT_STEP, DISABLED = MODES = (
    AutoresetMode.SAME_STEP,
    AutoresetMode.NEXT_STEP,
    AutoresetMode.DISABLED,
)


def as_numpy(value):
    """Any nest of tensors and arrays, with NumPy copies in their place."""
    if isinstance(value, dict):
        return {key: as_numpy(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return tuple(map(as_numpy, value))
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().numpy().copy()
    if isinstance(value, np.ndarray) and value.dtype == object:
        return tuple(map(as_numpy, value))
    return None if value is None else np.array(value)


def assert_same(actual, expected, path="value", atol=0.0):
    """The same structure, shapes and values, whatever the array library."""
    _compare(as_numpy(actual), as_numpy(expected), path, atol)


def _compare(actual, expected, path, atol):
    assert type(actual) is type(expected), f"{path}: {actual!r} is not like {expected!r}"
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), f"{path}: {list(actual)} != {list(expected)}"
        for key in expected:
            _compare(actual[key], expected[key], f"{path}[{key!r}]", atol)
    elif isinstance(expected, tuple):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            _compare(*pair, f"{path}[{index}]", atol)
    elif expected is not None:
        assert actual.shape == expected.shape, f"{path}: {actual.shape} != {expected.shape}"
        if atol:
            np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, err_msg=path)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=path)


def rows_of(value, rows):
    """``value[rows]`` of each array in a nest."""
    if isinstance(value, dict):
        return {key: rows_of(each, rows) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return tuple(rows_of(each, rows) for each in value)
    return value[rows]


def change_method(owner, name, change):
    """Replace a method on the instance, as a script does. ``change`` gets each of its results."""
    method = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: change(method(*args, **kwargs)))


def step_through(envs, actions, steps):
    """The results of some steps. In Disabled, ended rows are reset before the next one."""
    results = []
    for _ in range(steps):
        if results and envs.metadata["autoreset_mode"] is DISABLED:
            envs.reset(options={"reset_mask": results[-1][2] | results[-1][3]})
        results.append(envs.step(actions))
    return results
