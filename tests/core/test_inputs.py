"""Every form of good input, and a clear error for bad input before the simulator is touched."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from gymvec_compat import UnsupportedError, wrap
from gymvec_compat.core.reset_arguments import check_seed_limit
from gymvec_compat.testing.mocks import CounterTask, SameStepCounterEnv, counter_vector_env
from tests.helpers import MODES, NEXT_STEP, SAME_STEP, assert_same, step_through

ACTIONS = torch.zeros(3, 1)


class Spy(SameStepCounterEnv):
    """Keeps its actions, and then overwrites them as a careless task might."""

    received = None
    failure = None

    def step(self, action):
        if self.failure:
            raise self.failure
        self.received = action.clone() if isinstance(action, torch.Tensor) else action
        result = super().step(action)
        if isinstance(action, torch.Tensor):
            action.fill_(7)
        return result


def started(num_envs=3, action_space=None, **options):
    task = CounterTask((9,) * num_envs, action_space=action_space or spaces.Box(-1, 1))
    envs = wrap(Spy(task), **options)
    envs.reset()
    return envs


@pytest.mark.parametrize(
    "actions",
    [
        [[1], [0], [-1]],
        [1, 0, -1],
        (1.0, 0.0, -1.0),
        np.array([-1, 0, 1], dtype=np.int8)[::-1],
        np.array([1, 0, -1], dtype=">f8"),
        np.array([1, 0, -1], dtype=np.longdouble),
        np.broadcast_to(np.array([[1], [0], [-1]], dtype=np.float32), (3, 1)),
        torch.tensor([[1.0], [0.0], [-1.0]]),
        torch.tensor([1.0, 0.0, -1.0]),
        torch.tensor([[1], [0], [-1]], dtype=torch.float64),
        torch.tensor([1, 0, -1], dtype=torch.bfloat16),
        torch.tensor([1.0, 0.0, -1.0], dtype=torch.float64, requires_grad=True),
        [torch.tensor([1.0], requires_grad=True), np.zeros(1), [-1]],
    ],
)
def test_each_form_of_actions_arrives_as_float32_and_is_left_alone(actions):
    envs, before = started(), repr(actions)
    envs.step(actions)
    received = envs.native.received
    assert received.tolist() == [[1], [0], [-1]]
    assert received.dtype == torch.float32
    assert not received.requires_grad
    assert repr(actions) == before


@pytest.mark.parametrize(
    ("space", "actions", "expected"),
    [
        (spaces.Box(-1, 1), 0.5, [[0.5]]),
        (spaces.Box(-1, 1), np.float64(0.5), [[0.5]]),
        (spaces.Box(-1, 1, (2,)), [0.5, 1], [[0.5, 1]]),
        (spaces.Discrete(3), 2, [2]),
        (spaces.Discrete(3), [[2.0]], [2]),
        (spaces.MultiBinary(2), [True, False], [[1, 0]]),
    ],
)
def test_one_row_takes_unbatched_actions(space, actions, expected):
    envs = started(1, space)
    envs.step(actions)
    assert envs.native.received.tolist() == expected


@pytest.mark.parametrize(
    ("space", "actions", "error", "words"),
    [
        (spaces.Box(-1, 1), 0.0, ValueError, r"shape \(\), but \(3, 1\).*broadcast"),
        (spaces.Box(-1, 1), np.zeros((1, 3)), ValueError, r"\(1, 3\), but \(3, 1\)"),
        (spaces.Box(-1, 1, (3,)), np.zeros(3), ValueError, r"\(3,\), but \(3, 3\)"),
        (spaces.Box(-1, 1), [[0], [0, 1], [0]], ValueError, "ragged"),
        (spaces.Box(-1, 1), ["a", "b", "c"], TypeError, "real numbers"),
        (spaces.Box(-1, 1), {"cart": ACTIONS}, TypeError, "dict"),
        (spaces.Box(-1, 1), torch.zeros(3, dtype=torch.cfloat), TypeError, "complex"),
        (spaces.Box(-1, 1), torch.zeros(3, 2), ValueError, r"\(3, 2\), but \(3, 1\)"),
        (spaces.Box(-1, 1), torch.zeros(3, dtype=torch.bool), TypeError, "bool"),
        (spaces.Discrete(3), torch.tensor([0, 1, 3]), ValueError, "3 in row 2"),
        (spaces.MultiDiscrete([2, 5]), [[1, 4], [2, 0], [0, 0]], ValueError, "in row 1"),
        (spaces.Dict(a=spaces.Discrete(2)), [0, 0, 0], ValueError, r"\['a'\], not list"),
        (spaces.Tuple([spaces.Discrete(2)]), np.zeros((1, 3)), ValueError, "parts, not ndarray"),
        (spaces.Discrete(3), [0, 0.5, 1], ValueError, "0.5 in row 1"),
        (spaces.Discrete(3), [0, 1, 3], ValueError, "3 in row 2"),
        (spaces.Discrete(3), [0, np.nan, 1], ValueError, "nan in row 1"),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": [0, 0, 0]}, ValueError, r"\['a'\], not \['b'\]"),
        (spaces.Tuple([spaces.Discrete(2)]), [0, 0, 0], ValueError, "1 batched parts, not 3"),
    ],
)
def test_bad_actions_are_named_and_reach_nothing(space, actions, error, words):
    envs = started(3, space)
    with pytest.raises(error, match=words):
        envs.step(actions)
    assert envs.native.received is None
    assert envs.step(envs.action_space.sample())[0].tolist() == [[1]] * 3


@pytest.mark.parametrize(
    ("space", "ignored", "neutral"),
    [(spaces.Box(0.5, 1), np.nan, 0.5), (spaces.Discrete(2, start=3), -1, 3)],
)
def test_a_filler_rows_action_never_reaches_the_simulator(space, ignored, neutral):
    received = []

    class Env(SameStepCounterEnv):
        def step(self, action):
            received.append(action.flatten().tolist())
            return super().step(action)

    envs = wrap(Env(CounterTask((1, 5), action_space=space)), autoreset_mode=NEXT_STEP)
    envs.reset()
    envs.step(envs.action_space.sample())
    envs.step([ignored, neutral])
    assert received[1] == [neutral, neutral]


@pytest.mark.parametrize("bounds", [(-2, 3), ([-2, -2], np.array([3, 3])), torch.tensor([-2, 3])])
def test_action_bounds_are_declared_and_enforced(bounds):
    envs = started(2, spaces.Box(-np.inf, np.inf, (2,)), action_bounds=bounds)
    assert envs.single_action_space == spaces.Box(-2, 3, (2,))
    assert envs.action_space == spaces.Box(-2, 3, (2, 2))
    envs.step([[-5, 1], [2.5, 9]])
    assert envs.native.received.tolist() == [[-2, 1], [2.5, 3]]


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"options": {"reset_mask": [0, 2]}}, TypeError, "int64, not bool.*not indices"),
        ({"options": {"reset_mask": torch.ones(3)}}, TypeError, "float32, not bool"),
        ({"options": {"reset_mask": None}}, TypeError, "not bool"),
        ({"options": {"reset_mask": [True]}}, ValueError, r"\(1,\), not \(3,\)"),
        ({"options": {"reset_mask": [[True]] * 3}}, ValueError, r"\(3, 1\), not \(3,\)"),
        ({"options": {"Reset-Mask": [True] * 3}}, ValueError, "'reset_mask'"),
        ({"options": {"env_ids": [0]}}, ValueError, "'reset_mask'"),
        ({"options": {"reset_mask": [True] * 3, "level": 2}}, ValueError, "level"),
        ({"options": [True] * 3}, TypeError, "must be a dict"),
        ({"seed": [1, 2]}, ValueError, "2 seeds for 3 rows"),
        ({"seed": 1.5}, TypeError, "not an integer"),
        ({"seed": True}, TypeError, "not an integer"),
        ({"seed": -1}, ValueError, "out of range"),
    ],
)
def test_a_bad_reset_is_named_and_changes_nothing(arguments, error, words):
    envs = started()
    envs.step(ACTIONS)
    with pytest.raises(error, match=words):
        envs.reset(**arguments)
    assert envs.step(ACTIONS)[0].tolist() == [[2]] * 3


@pytest.mark.parametrize("given", ["NextStep", "next_step", "NEXT-STEP", " next step", NEXT_STEP])
def test_a_mode_may_be_spelt_in_any_case(given):
    envs = started(autoreset_mode=given)
    assert envs.metadata["autoreset_mode"] is envs.autoreset_mode is NEXT_STEP
    assert envs.unwrapped.autoreset_mode is NEXT_STEP
    assert envs.native.metadata["autoreset_mode"] is SAME_STEP


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"autoreset": "NextStep"}, TypeError, "Did you mean 'autoreset_mode'"),
        ({"autoreset_mode": "next"}, ValueError, "'NextStep'"),
        ({"autoreset_mode": 1}, ValueError, "'NextStep'"),
        ({"array_type": np}, ValueError, "'torch' or 'numpy'"),
        ({"obs_group": ["policy"]}, TypeError, "Name one group"),
        ({"max_episode_steps": True}, TypeError, "not an integer"),
        ({"wrappers": ["ClipAction"]}, TypeError, "list of callables"),
        ({"approximate": True}, ValueError, "'full_reset'"),
        ({"array_type": "jax"}, ValueError, "'torch' or 'numpy'"),
        ({"final_obs_format": "list"}, ValueError, "'dense' or 'object'"),
        ({"output_device": "gpu"}, ValueError, "not a torch device"),
        ({"output_device": "cuda:99"}, ValueError, "CUDA devices"),
        ({"output_device": "meta", "array_type": "numpy"}, ValueError, "NumPy"),
        ({"obs_group": "policy"}, ValueError, "needs a Dict"),
        ({"max_episode_steps": 0}, ValueError, "1 or more"),
        ({"max_episode_steps": 2.5}, TypeError, "not an integer"),
        ({"action_bounds": 1.0}, ValueError, r"\(low, high\)"),
        ({"action_bounds": (1, -1)}, ValueError, "low above high"),
        ({"action_bounds": ([0, 0], [1, 1])}, ValueError, r"has shape \(1,\)"),
        ({"wrappers": gym.wrappers.vector.ClipAction}, TypeError, "list of callables"),
        ({"approximate": ["everything"]}, ValueError, "'full_reset'"),
        ({"native_reset": "ids"}, ValueError, "'mask'"),
        ({"native_mode": "Disabled"}, ValueError, "contradicts"),
    ],
)
def test_a_bad_option_is_named(options, error, words):
    with pytest.raises(error, match=words):
        wrap(Spy(), **options)


def test_what_is_not_a_batched_env_of_arrays_is_refused():
    with pytest.raises(UnsupportedError, match="not a batched env"):
        wrap(gym.make("CartPole-v1"))
    with pytest.raises(UnsupportedError, match=r"env\.unwrapped"):
        wrap(gym.Wrapper(Spy()))
    texts = counter_vector_env(CounterTask(action_space=spaces.Text(3)), SAME_STEP)
    with pytest.raises(UnsupportedError, match="Text"):
        wrap(texts)


@pytest.mark.parametrize("final_obs_format", ["dense", "object"])
def test_obs_group_applies_to_space_observation_and_final_observation(final_obs_format):
    groups = spaces.Dict(policy=spaces.Box(0, 9), critic=spaces.Box(0, 9, (2,)))
    env = Spy(CounterTask(observation_space=groups))
    with pytest.raises(ValueError, match=r"\['critic', 'policy'\]|\['policy', 'critic'\]"):
        wrap(env, obs_group="Policy")
    envs = wrap(env, obs_group="critic", final_obs_format=final_obs_format)
    envs.reset()
    obs, *_, info = step_through(envs, ACTIONS, 2)[-1]
    assert envs.single_observation_space == groups["critic"]
    assert obs.tolist() == [[0, 0], [2, 2], [2, 2]]
    assert info["final_obs"][0].tolist() == [2, 2]


def test_calls_out_of_order_are_refused():
    envs = wrap(Spy())
    with pytest.raises(gym.error.ResetNeeded, match="not been reset"):
        envs.step(ACTIONS)
    with pytest.raises(gym.error.ResetNeeded, match="no mask"):
        envs.reset(options={"reset_mask": [True, False, False]})
    envs.reset()
    envs.close()
    envs.close()
    assert envs.native.is_closed
    for call in (lambda: envs.step(ACTIONS), envs.reset, envs.render):
        with pytest.raises(gym.error.ClosedEnvironmentError, match="after close"):
            call()
    assert envs.native.received is None


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("method", ["step", "_reset_idx", "_get_observations"])
def test_a_full_reset_recovers_from_a_failure_at_any_call(mode, failure, method):
    def make(fail_at):
        calls = []

        def failing(self, *args):
            calls.append(None)
            if len(calls) == fail_at[0]:
                raise failure
            return getattr(SameStepCounterEnv, method)(self, *args)

        task = CounterTask(observation_space=spaces.Box(0, 9, (3,)), history=3)
        envs = wrap(
            type("Env", (SameStepCounterEnv,), {method: failing})(task), autoreset_mode=mode
        )
        calls.clear()
        return envs, calls

    def run(envs):
        return envs.reset()[0], [result[:4] for result in step_through(envs, ACTIONS, 5)]

    envs, calls = make([None])
    expected = run(envs)
    for count in range(1, len(calls) + 1):
        fail_at = [None]
        envs, _ = make(fail_at)
        fail_at[0] = count
        with pytest.raises(failure):
            run(envs)
        assert not {"_reset_idx", "_get_observations"} & vars(envs.native).keys()
        with pytest.raises(gym.error.ResetNeeded, match="failed inside the simulator"):
            envs.step(ACTIONS)
        assert_same(run(envs), expected)


def test_task_attributes_are_offered_only_where_the_task_has_them():
    envs = started()
    assert not hasattr(envs, "cfg")
    assert not hasattr(envs, "finite_horizon")
    envs.episode_length_buf = np.array([8, 0, 0])
    assert envs.step(ACTIONS)[3].tolist() == [True, False, False]
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        envs.episode_length_buf = [1]


@pytest.mark.parametrize("outer_limit", [None, 9])
def test_a_finite_horizon_task_tells_our_cuts_from_its_own_time_outs(outer_limit):
    env = SameStepCounterEnv(CounterTask(lengths=(2, 3, 5)))
    env.finite_horizon = True
    envs = wrap(env, max_episode_steps=3)
    envs = wrap(envs, max_episode_steps=outer_limit) if outer_limit else envs
    envs.reset()
    *_, truncated, info = step_through(envs, ACTIONS, 3)[-1]
    assert truncated.tolist() == [False, True, True]
    assert info["cut_short"].tolist() == [False, False, True]


def test_a_masked_reset_restarts_the_time_limit_of_its_rows():
    envs = started(max_episode_steps=2)
    envs.step(ACTIONS)
    envs.reset(options={"reset_mask": [True, False, False]})
    assert envs.step(ACTIONS)[3].tolist() == [False, True, True]


def test_options_that_a_full_reset_cannot_take_are_refused():
    class Env(SameStepCounterEnv):
        def reset(self):
            return super().reset()

    with pytest.raises(ValueError, match=r"\['level'\] cannot be passed"):
        wrap(Env()).reset(options={"level": 2})


def test_a_full_reset_restarts_the_time_limit_and_a_filler_step_does_not_count():
    envs = started(autoreset_mode=NEXT_STEP, max_episode_steps=2)
    envs.step(ACTIONS)
    envs.reset()
    cuts = [result[3].all().item() for result in step_through(envs, ACTIONS, 5)]
    assert cuts == [False, True, False, False, True]


def test_a_mask_of_all_rows_may_be_the_first_reset():
    obs, _ = wrap(Spy()).reset(options={"reset_mask": [True] * 3})
    assert obs.tolist() == [[0]] * 3


def test_the_callers_mask_may_be_reused():
    envs, mask = started(), torch.tensor([True, False, False])
    info = envs.reset(options={"reset_mask": mask})[1]
    mask.fill_(True)
    assert info["_final_obs"].tolist() == [True, False, False]


def test_an_error_names_ten_rows_and_counts_the_others():
    for num_envs, ending in ((10, r"9\] have"), (12, r"9\] and 2 more have")):
        envs = started(num_envs, autoreset_mode="Disabled", max_episode_steps=1)
        envs.step(torch.zeros(num_envs))
        with pytest.raises(gym.error.ResetNeeded, match=ending):
            envs.step(torch.zeros(num_envs))


def test_action_bounds_leave_discrete_parts_as_they_are():
    space = spaces.Dict(force=spaces.Box(-9, 9), gear=spaces.Discrete(5))
    envs = started(1, space, action_bounds=([-1], 1))
    envs.step({"force": [[3]], "gear": [4]})
    assert_same(envs.native.received, {"force": np.array([[1]]), "gear": np.array([4])})
    with pytest.raises(ValueError, match="5 in row 0"):
        envs.step({"force": [[3]], "gear": [5]})
    with pytest.raises(ValueError, match="needs a Box"):
        started(1, space["gear"], action_bounds=(-1, 1))


def test_action_bounds_clip_a_box_of_integers_too():
    envs = started(1, spaces.Box(-9, 9, (1,), np.int64), action_bounds=(2, 2))
    envs.step([[7]])
    assert envs.native.received.tolist() == [[2]]


def test_a_device_may_be_spelt_in_any_case():
    assert started(output_device=" CPU:0", array_type="NumPy").output_device == torch.device("cpu")


@pytest.mark.parametrize(
    ("seed", "words"), [([1, 2], "2 seeds for 3 rows"), ([1, 2, -3], "out of range")]
)
def test_a_bad_list_of_seeds_is_named(seed, words):
    with pytest.raises(ValueError, match=words):
        wrap(counter_vector_env(CounterTask(), SAME_STEP)).reset(seed=seed)


@pytest.mark.parametrize(
    ("seed", "flaw"), [(8, "large"), ([7, 8], "large"), ([7, None], "missing")]
)
def test_a_seed_past_a_simulators_limit_is_named(seed, flaw):
    for good in (None, 7, [0, 7]):
        check_seed_limit("Sim", good, 8)
    with pytest.raises(ValueError, match=f"{flaw} for Sim.*below 8"):
        check_seed_limit("Sim", seed, 8)
