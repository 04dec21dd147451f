"""What ``wrappers=`` makes of Gymnasium's own classes."""

import functools
import inspect

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import vector

from gymvec_compat import UnsupportedError, wrappers
from gymvec_compat.testing import mocks
from tests.helpers import DISABLED, NEXT_STEP, SAME_STEP, assert_same, step_through
from tests.wrappers.helpers import ZEROS, counters, light_counters, sync

IMAGE = spaces.Box(0, 255, (2, 2, 3), np.uint8)
FLOATS = spaces.Box(0.0, 50.0, (2,))
single = gym.wrappers


def double(values):
    return values * 2


# For each vector class: its keywords, the observation space, and the single-env equivalent.
CASES = {
    "VectorizeTransformObservation": (
        {"wrapper": single.DtypeObservation, "dtype": np.float64},
        FLOATS,
        lambda env: single.DtypeObservation(env, np.float64),
    ),
    "VectorizeTransformAction": (
        {"wrapper": single.TransformAction, "func": np.negative, "action_space": None},
        FLOATS,
        lambda env: single.TransformAction(env, np.negative, None),
    ),
    "VectorizeTransformReward": (
        {"wrapper": single.ClipReward, "min_reward": 1.5},
        FLOATS,
        lambda env: single.ClipReward(env, 1.5),
    ),
    "TransformObservation": (
        {"func": double},
        FLOATS,
        lambda env: single.TransformObservation(env, double, None),
    ),
    "TransformAction": ({"func": abs}, FLOATS, lambda env: single.TransformAction(env, abs, None)),
    "TransformReward": ({"func": double}, FLOATS, None),
    "FilterObservation": ({"filter_keys": ["a"]}, spaces.Dict(a=FLOATS, b=IMAGE), None),
    "FlattenObservation": ({}, spaces.Dict(a=FLOATS, b=IMAGE), None),
    "GrayscaleObservation": ({}, IMAGE, None),
    "ReshapeObservation": ({"shape": (12,)}, IMAGE, None),
    "RescaleObservation": ({"min_obs": np.float32(-1), "max_obs": np.float32(1)}, FLOATS, None),
    "DtypeObservation": ({"dtype": np.float64}, FLOATS, None),
    "ClipAction": ({}, FLOATS, None),
    "RescaleAction": ({"min_action": np.float32(-9), "max_action": np.float32(1)}, FLOATS, None),
    "ClipReward": ({"max_reward": 1.5}, FLOATS, None),
    "RecordEpisodeStatistics": ({}, FLOATS, None),
    "DictInfoToList": ({}, FLOATS, lambda env: env),
}
ARGUMENTS_WITHOUT_AN_ORACLE = {
    "NormalizeObservation": {},
    "NormalizeReward": {},
    "RecordVideo": {"video_folder": "videos"},
    "HumanRendering": {},
    "ResizeObservation": {"shape": (4, 4)},
    "ArrayConversion": {"env_xp": np, "target_xp": torch},
    "JaxToNumpy": {},
    "JaxToTorch": {},
    "NumpyToTorch": {},
}


def vector_class(name):
    try:
        return getattr(vector, name)
    except (ImportError, gym.error.DependencyNotInstalled):
        # A stand-in for a class whose own dependencies are missing. Only its name is used.
        members = {"__module__": "gymnasium.wrappers.vector.absent"}
        members["__init__"] = lambda self, env, **kwargs: None
        return type(name, (gym.vector.VectorWrapper,), members)


def is_refused(name, mode, array_type):
    if name in wrappers.__all__:
        return False
    wrong_mode = {"Observation": SAME_STEP, "Reward": NEXT_STEP}
    return array_type == "torch" or any(
        name.endswith(k) and mode is m for k, m in wrong_mode.items()
    )


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize(
    "name", [n for n in vector.__all__ if n not in ARGUMENTS_WITHOUT_AN_ORACLE]
)
def test_each_vector_class_is_right_or_refused(name, mode, array_type):
    keywords, space, wrap_row = CASES[name]
    wrap_row = wrap_row or functools.partial(getattr(single, name), **keywords)
    task = mocks.CounterTask(observation_space=space, uses_actions=True)
    stack = [functools.partial(getattr(vector, name), **keywords)]
    if is_refused(name, mode, array_type):
        with pytest.raises(UnsupportedError, match=r"gymvec_compat\.wrappers\.Transform"):
            light_counters(mode, array_type, stack, task)
        return

    envs = light_counters(mode, array_type, stack, task)
    oracle = sync(lambda row: wrap_row(mocks.CounterEnv(task, row)), 3, mode)
    assert (type(envs) is getattr(wrappers, name, None)) == (name in wrappers.__all__)
    assert_same(envs.reset()[0], oracle.reset()[0])
    actions = np.array([[-2.0], [0.5], [2.0]], dtype=np.float32)
    for step in range(6):
        given = actions.copy()
        result, expected = envs.step(given), oracle.step(actions.copy())
        assert_same((result[:4], given), (expected[:4], actions))
        mask = (expected[2] | expected[3]) & (mode is DISABLED) | [False, step == 3, False]
        if mask.any():
            obs, info = envs.reset(options={"reset_mask": mask})
            assert_same(obs, oracle.reset(options={"reset_mask": mask})[0])
            if step == 3 and name not in ("DictInfoToList", "FilterObservation"):
                assert_same(info["final_obs"][1], expected[0][1])


@pytest.mark.parametrize("name", [n for n in vector.__all__ if n in ARGUMENTS_WITHOUT_AN_ORACLE])
def test_the_other_vector_classes_are_served_or_refused(name, mode, array_type):
    stack = [functools.partial(vector_class(name), **ARGUMENTS_WITHOUT_AN_ORACLE[name])]
    if name.startswith("Normalize"):
        assert type(counters(mode, array_type, stack)) is getattr(wrappers, name)
    else:
        with pytest.raises(UnsupportedError, match=r"array_type=|gymvec_compat\.|render_mode="):
            counters(mode, array_type, stack)


@pytest.mark.parametrize("name", wrappers.__all__)
def test_namesakes_take_gymnasiums_arguments(name):
    def parameters(cls):
        return {p.name: p.default for p in inspect.signature(cls.__init__).parameters.values()}

    ours = parameters(getattr(wrappers, name))
    originals = [getattr(module, name) for module in (vector, single) if hasattr(module, name)]
    for original in originals:
        assert parameters(original).keys() <= ours.keys()
    if originals and (name != "RecordVideo" or hasattr(vector, name)):
        theirs = parameters(originals[0])
        assert list(ours)[: len(theirs)] == list(theirs)
        assert all(ours[key] == value for key, value in theirs.items() if key != "gc_trigger")


def test_single_env_classes_are_served_by_their_namesakes(mode, array_type):
    stack = [
        functools.partial(single.TimeLimit, max_episode_steps=2),
        functools.partial(functools.partial(single.FrameStackObservation), stack_size=2),
        single.RecordEpisodeStatistics,
    ]
    envs = counters(mode, array_type, stack)
    assert envs.reset()[0].shape == (3, 2, 1)
    step_through(envs, ZEROS, 2)
    assert list(envs.length_queue) == [2, 2, 2]


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_a_single_env_class_without_a_namesake_gets_its_vector_form():
    stack = [functools.partial(single.DtypeObservation, dtype=np.float64)]
    task = mocks.CounterTask(observation_space=FLOATS)
    envs = counters(NEXT_STEP, "numpy", stack, task, final_obs_format="dense")
    assert isinstance(envs, vector.DtypeObservation)
    envs.reset()
    envs.step(ZEROS)
    final_obs = envs.reset(options={"reset_mask": [True, False, False]})[1]["final_obs"]
    assert (final_obs.dtype, final_obs[:, 0].tolist()) == (np.float64, [1, 1, 1])


class Mine(gym.Wrapper):
    pass


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        (functools.partial(single.TransformReward, func=abs), r"vector\.TransformReward"),
        (single.TransformObservation, r"vector\.TransformObservation"),
        (single.Autoreset, "autoreset_mode="),
        (single.StickyAction, "single env only"),
        (single.TimeLimit, r"functools\.partial\(TimeLimit, name=value\)"),
        (functools.partial(single.RecordEpisodeStatistics, deque_size=5), "buffer_length"),
        (
            functools.partial(vector.VectorizeTransformReward, wrapper=single.NormalizeReward),
            "by itself",
        ),
        (
            functools.partial(
                vector.VectorizeTransformObservation,
                wrapper=single.TransformObservation,
                func=lambda obs: np.tile(obs, 2),
                observation_space=None,
            ),
            "does not accept this env",
        ),
        (Mine, "VectorWrapper"),
        (lambda envs: None, "must return a VectorEnv"),
    ],
)
def test_what_cannot_work_names_the_remedy(wrapper, message):
    with pytest.raises((TypeError, UnsupportedError), match=message):
        counters(DISABLED, "numpy", [wrapper])


def test_subclasses_and_callables_run_as_given():
    class Subclass(vector.RecordEpisodeStatistics):
        pass

    envs = counters(NEXT_STEP, "numpy", [Subclass, lambda envs: vector.DictInfoToList(envs)])
    assert (type(envs), type(envs.env)) == (vector.DictInfoToList, Subclass)
