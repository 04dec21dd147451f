"""Isaac-style envs whose observing has state or draws random numbers, and those we refuse."""

import collections
import random
import types

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from gymvec_compat import UnsupportedError, wrap
from gymvec_compat.arrays.trees import copy_tree
from gymvec_compat.tasks.cartpole import CartpoleEnv
from gymvec_compat.testing.mocks import CounterTask, DisabledCounterEnv, SameStepCounterEnv
from tests.helpers import (
    DISABLED,
    MODES,
    NEXT_STEP,
    SAME_STEP,
    assert_same,
    change_method,
    step_through,
)

ACTIONS = torch.zeros(3, 1)
ROW_0 = {"reset_mask": [True, False, False]}


class Stateful(SameStepCounterEnv):
    """Observes through every kind of Python state and generator. Rows start at random."""

    def __init__(self, lengths=(2, 3, 5), width=1):
        super().__init__(CounterTask(lengths))
        self.passes, self.frames = 0, collections.deque(maxlen=2)
        self.filter = types.SimpleNamespace(total=torch.zeros(3, width), array=np.zeros(1))
        self.untracked, self.offset = torch.zeros(3, width), torch.zeros(3)
        self.generators = np.random.default_rng(0), random.Random(0), torch.Generator()

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            torch.manual_seed(seed)
            np.random.seed(seed)
            random.seed(seed)
        return super().reset()

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        self.filter.total[env_ids] = 0
        self.offset[env_ids] = torch.rand(len(env_ids))

    def _get_observations(self):
        count = super()._get_observations()
        self.passes += 1
        self.frames.append(self.passes)
        self.filter.total += count
        self.filter.array += 1
        self.untracked.data += 1
        self.lazy = getattr(self, "lazy", 0) + 1
        numpy, python, own = self.generators
        shared = [self.passes, sum(self.frames), self.filter.array[0], self.lazy]
        draws = [numpy.random(), python.random(), np.random.rand(), random.random()]
        return {
            "state": torch.cat([count, self.filter.total[:, :1], self.untracked[:, :1]], 1),
            "shared": torch.tensor([shared] * 3),
            "noise": torch.rand(3, 4) + torch.rand(3, 4, generator=own) + torch.tensor(draws),
            "offset": self.offset,
        }


def bare_run(env, steps):
    env.reset(seed=0)
    return [copy_tree(env.step(ACTIONS)[0]) for _ in range(steps)]


def started(env, **options):
    envs = wrap(env, **options)
    envs.reset(seed=0)
    return envs


@pytest.mark.parametrize("width", [1, 30_000])
def test_same_step_is_bit_identical_to_the_bare_env(width):
    results = step_through(started(Stateful(width=width)), ACTIONS, 60)
    assert_same([result[0] for result in results], bare_run(Stateful(width=width), 60))


@pytest.mark.parametrize("mode", MODES)
def test_the_final_observation_is_what_an_endless_episode_shows(mode):
    obs, *_, info = step_through(started(Stateful((4, 9, 9)), autoreset_mode=mode), ACTIONS, 4)[-1]
    expected = bare_run(Stateful((9, 9, 9)), 4)[-1]
    for key, value in info.get("final_obs", obs).items():
        assert_same(value[0], expected[key][0], key)


@pytest.mark.parametrize("mode", MODES)
def test_masked_resets_leave_the_other_rows_and_with_a_seed_the_generators_alone(mode):
    envs = started(Stateful((9, 9, 9)), autoreset_mode=mode)
    seen, starts = [], []
    for _ in range(4):
        envs.step(ACTIONS)
        for seed in (1, 2, 1):
            obs, _ = envs.reset(seed=seed, options=ROW_0)
            starts.append(obs["offset"][0].item())
        seen.append({key: value[1:] for key, value in obs.items()})
    expected = bare_run(Stateful((9, 9, 9)), 4)
    assert_same(seen, [{key: value[1:] for key, value in obs.items()} for obs in expected])
    draw = lambda seed: torch.rand(1, generator=torch.Generator().manual_seed(seed)).item()  # noqa: E731
    assert starts == [draw(1), draw(2), draw(1)] * 4


def test_unseeded_masked_resets_draw_new_starts():
    envs = started(Stateful((9, 9, 9)))
    assert len({envs.reset(options=ROW_0)[0]["offset"][0].item() for _ in range(4)}) == 4


def test_what_the_user_changes_between_calls_survives_a_masked_reset():
    envs = started(Stateful((9, 9, 9)))
    envs.step(ACTIONS)
    envs.episode_length_buf = [0, 8, 0]
    envs.native.passes = 100
    envs.reset(options=ROW_0)
    obs, _, _, truncated, _ = envs.step(ACTIONS)
    assert truncated.tolist() == [False, True, False]
    assert obs["shared"][0, 0] == 102


def test_a_large_tensor_that_observing_first_writes_late_is_written_once():
    class Env(Stateful):
        def _get_observations(self):
            if self.passes == 100:
                self.table += 1
            return super()._get_observations()

    env = Env((1, 1, 1))
    env.table = torch.zeros(3, 30_000)
    step_through(started(env), ACTIONS, 110)
    assert (env.table == 1).all()


def test_state_out_of_reach_is_refused():
    passes = []

    class Env(SameStepCounterEnv):
        def _get_observations(self):
            passes.append(None)
            return super()._get_observations() + len(passes)

    with pytest.raises(UnsupportedError, match="out of reach"):
        wrap(Env())


def test_an_observation_that_trains_a_network_is_refused():
    class Env(SameStepCounterEnv):
        def _get_observations(self):
            self.encoder.weight.data += 1
            return super()._get_observations()

    env = Env()
    env.encoder = torch.nn.Linear(1, 1)
    weight = env.encoder.weight.item()
    with pytest.raises(UnsupportedError, match="trains a network"):
        wrap(env)
    assert env.encoder.weight.item() == weight


def test_an_observation_changed_after_the_pass_is_refused():
    class Env(SameStepCounterEnv):
        def step(self, action):
            obs, *rest = super().step(action)
            return obs * 2, *rest

    with pytest.raises(UnsupportedError, match=r"Profile\(postprocess="):
        started(Env()).step(ACTIONS)


@pytest.mark.parametrize("mode", MODES)
def test_a_reset_that_bypasses_the_hook_is_refused(mode):
    class Env(DisabledCounterEnv):
        def step(self, action):
            result = super().step(action)
            self.count[self.reset_time_outs] = 0
            return result

    env = Env()
    env.metadata = {}
    words = r"rows \[0\], which ended.*native_mode='Disabled'"
    with pytest.raises(
        UnsupportedError, match="Move it into _reset_idx" if mode is NEXT_STEP else words
    ):
        step_through(started(env, autoreset_mode=mode), ACTIONS, 2)


def test_a_reset_of_rows_that_did_not_end_is_refused():
    class Env(SameStepCounterEnv):
        def step(self, action):
            self._reset_idx(torch.tensor([1]))
            return super().step(action)

    with pytest.raises(UnsupportedError, match=r"resets rows \[1\] without reporting"):
        started(Env()).step(ACTIONS)


class Minimal:
    """No base class, batched spaces only, and nothing to observe before its first reset."""

    num_envs, device = 3, "cpu"
    observation_space = spaces.Box(0, 9, (3, 1))
    action_space = spaces.MultiDiscrete([2, 2, 2])

    def __init__(self):
        self.calls, self.resets = [], 0

    def reset(self, seed=None, options=None):
        self.count, self.resets = torch.zeros(3, 1), self.resets + 1
        return self.count, {}

    def step(self, actions):
        self.count += 1
        ended = self.count >= torch.tensor([[2], [3], [5]])
        return self.count, torch.ones(3, 1), ended.long(), torch.zeros(3, 1), {}


class ByIds(Minimal):
    def reset(self, seed=None, options=None, env_ids=None):
        if env_ids is None:
            return super().reset()
        self.calls.append("env_ids")
        self.count[env_ids] = 0
        return self.count, {}


class ByMaskToo(ByIds):
    def reset(self, seed=None, options=None, env_ids=None):
        if options is None:
            return super().reset(env_ids=env_ids)
        self.calls.append("reset_mask")
        self.count[options["reset_mask"]] = 0
        return self.count, {}


@pytest.mark.parametrize(("cls", "way"), [(ByIds, "env_ids"), (ByMaskToo, "reset_mask")])
def test_a_disabled_env_is_reset_the_preferred_way(cls, way):
    envs = started(cls(), native_mode=DISABLED)
    obs, reward, terminated, truncated, _ = step_through(envs, [0, 0, 0], 2)[-1]
    assert envs.native.calls == [way]
    assert envs.native.resets == 1
    assert envs.single_action_space == spaces.Discrete(2)
    assert obs[:, 0].tolist() == [0, 2, 2]
    assert (reward.shape, truncated.dtype) == ((3,), torch.bool)
    assert terminated.tolist() == [True, False, False]


def test_a_disabled_env_that_ignores_its_options_is_refused():
    with pytest.raises(UnsupportedError, match="cannot reset some rows alone"):
        wrap(Minimal(), native_mode=DISABLED)
    with pytest.raises(UnsupportedError, match="native_mode="):
        wrap(Minimal())
    with pytest.raises(UnsupportedError, match="reset_rows="):
        wrap(Minimal(), native_mode=SAME_STEP)


def test_the_built_in_cartpole_has_gymnasiums_dynamics():
    envs, reference = wrap(CartpoleEnv(1, "cpu"), obs_group="policy"), gym.make("CartPole-v1")
    reference.reset(seed=0)
    reference.unwrapped.state = envs.reset(seed=0)[0][0].double().numpy()
    for action in [1, 0, 0, 1] + [1] * 20:
        obs, reward, terminated, _, info = envs.step(2.0 * action - 1)
        expected = reference.step(action)
        assert_same(info.get("final_obs", obs)[0], expected[0], atol=1e-5)
        assert (reward.item(), terminated.item()) == expected[1:3]
        if terminated:
            break
    assert terminated


@pytest.mark.parametrize("draw", [np.random.normal, lambda: random.gauss(0, 1)])
def test_a_spare_normal_variate_is_part_of_a_generators_state(draw):
    class Env(Stateful):
        def _get_observations(self):
            return SameStepCounterEnv._get_observations(self) + draw()

    results = step_through(started(Env()), ACTIONS, 12)
    assert_same([result[0] for result in results], bare_run(Env(), 12))


@pytest.mark.parametrize("rows", [(), (3,)])
def test_spaces_without_the_single_prefix_may_be_of_one_row_or_of_all(rows):
    env = SameStepCounterEnv(CounterTask(observation_space=spaces.Box(0, 9, (3,))))
    env.observation_space = spaces.Box(0, 9, (*rows, 3))
    env.action_space = spaces.Box(-1, 1, (*rows, 3))
    single = env.single_observation_space
    env._encode_history = lambda: env.history[:, -1:].float().repeat(1, 3)
    del env.single_observation_space, env.single_action_space
    envs = wrap(env)
    assert envs.single_observation_space == single
    assert envs.single_action_space == spaces.Box(-1, 1, (3,))


def test_observing_may_draw_from_gymnasiums_own_generator():
    class Env(SameStepCounterEnv):
        def reset(self, *, seed=None, options=None):
            gym.Env.reset(self, seed=seed)
            return super().reset()

        def _get_observations(self):
            return super()._get_observations() + self.np_random.random()

    global_state = torch.get_rng_state()
    results = step_through(started(Env()), ACTIONS, 6)
    assert_same([result[0] for result in results], bare_run(Env(), 6))
    assert torch.equal(torch.get_rng_state(), global_state)


def test_an_observation_of_numpy_arrays_is_refused():
    class Env(ByIds):
        def reset(self, seed=None, options=None, env_ids=None):
            return np.zeros((3, 1)), {}

    with pytest.raises(UnsupportedError, match="ndarray, not a tensor"):
        wrap(Env(), native_mode=DISABLED)


def test_an_env_may_observe_only_the_rows_that_it_resets():
    class Env(ByIds):
        def reset(self, seed=None, options=None, env_ids=None):
            super().reset(env_ids=env_ids)
            return self._get_observations(env_ids), {}

        def _get_observations(self, env_ids):
            return self.count

    obs = step_through(started(Env(), native_mode=DISABLED), [0, 0, 0], 3)[-1][0]
    assert obs[:, 0].tolist() == [1, 0, 3]


def test_leaving_a_with_block_closes_the_simulator():
    with wrap(SameStepCounterEnv()) as envs:
        assert not envs.native.is_closed
    assert envs.native.is_closed


def test_a_time_limit_does_not_hide_a_reset_that_bypasses_the_hook():
    env = DisabledCounterEnv()
    env.metadata = {}
    with pytest.raises(UnsupportedError, match=r"rows \[0\], which ended"):
        step_through(started(env, max_episode_steps=4), ACTIONS, 2)


@pytest.mark.parametrize("mode", MODES)
def test_a_pass_that_is_replaced_after_conversion_is_the_one_that_runs(mode):
    def run(shift):
        envs = wrap(SameStepCounterEnv(), autoreset_mode=mode)
        envs.reset()
        envs.step(ACTIONS)
        change_method(envs.native, "_get_observations", lambda obs: obs + shift)
        results = step_through(envs, ACTIONS, 4)
        return torch.stack(
            [torch.cat([obs, info.get("final_obs", obs)]) for obs, *_, info in results]
        )

    assert_same(run(100), run(0) + 100)
