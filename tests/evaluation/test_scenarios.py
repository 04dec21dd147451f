"""Seeds, options and hooks."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv

from gymvec_compat import Scenario, UnsupportedError, evaluate, wrap, wrappers
from gymvec_compat.tasks.cartpole import CartpoleEnv
from gymvec_compat.testing.mocks import SameStepCounterEnv
from tests.evaluation.helpers import (
    cartpoles,
    idle,
    lean,
    outcomes,
    play_alone,
    push,
    sync_cartpoles,
)
from tests.helpers import MODES

WIDE = {"low": -0.15, "high": 0.15}
SCENARIOS = [Scenario("narrow", seed=10), Scenario("wide", seed=12, options=WIDE)]


@functools.cache
def gymnasiums_own():
    env = gym.make("CartPole-v1")
    starts = [(10 + r, None) for r in range(4)] + [(12 + r, WIDE) for r in range(4)]
    return [play_alone(env, push, seed=seed, options=options) for seed, options in starts]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("num_envs", [1, 3, 11])
@pytest.mark.parametrize("convert", [False, True])
def test_on_gymnasiums_envs_replica_r_is_reset_with_seed_plus_r(mode, num_envs, convert):
    envs = sync_cartpoles(num_envs, mode)
    report = evaluate(wrap(envs) if convert else envs, push, scenarios=SCENARIOS, replicas=4)
    assert outcomes(report) == gymnasiums_own()
    assert [each.seed for each in report.episodes] == [10, 11, 12, 13, 12, 13, 14, 15]


def test_the_same_in_other_processes():
    envs = AsyncVectorEnv([lambda: gym.make("CartPole-v1")] * 2)
    try:
        assert outcomes(evaluate(envs, push, scenarios=SCENARIOS, replicas=4)) == gymnasiums_own()
    finally:
        envs.close()


def test_the_same_under_a_wrapper_that_rejects_masks():
    envs = gym.wrappers.vector.RecordEpisodeStatistics(sync_cartpoles(3))
    assert outcomes(evaluate(envs, push, scenarios=SCENARIOS, replicas=4)) == gymnasiums_own()


@functools.cache
def bare_lengths():
    bare = CartpoleEnv(1, "cpu", max_episode_length=60)
    return [play_alone(bare, lambda o: lean(o["policy"]), seed=5 + r)[1] for r in range(7)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("num_envs", [1, 4, 64])
def test_rows_that_share_a_generator_get_the_draws_of_a_bare_env_with_one_row(mode, num_envs):
    lengths = bare_lengths()
    assert len(set(lengths)) > 3
    report = evaluate(cartpoles(num_envs, mode), lean, scenarios=[Scenario("a", 5)], replicas=7)
    assert [each.length for each in report.episodes] == lengths


def test_unseeded_episodes_do_not_inherit_a_seed_that_rows_shared():
    class Starts(list):
        def reset(self, mask):
            self.mask = mask

        def __call__(self, obs):
            self.extend(map(tuple, obs[self.mask]))
            self.mask = np.zeros(2, bool)
            return push(obs)

    starts = Starts()
    scenarios = [Scenario("a", 0), Scenario("b", 0), Scenario("c"), Scenario("d")]
    evaluate(sync_cartpoles(2), starts, scenarios=scenarios)
    assert starts[0] == starts[1]
    assert starts[2] != starts[3]


@pytest.mark.parametrize(("make", "policy"), [(cartpoles, lean), (sync_cartpoles, "random")])
def test_a_seed_makes_a_run_repeatable(make, policy):
    first, again, other = (evaluate(make(3), policy, 8, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("mode", MODES)
def test_a_simulator_observes_what_a_hook_sets_and_so_do_its_wrappers(mode):
    def tilt(envs, rows):
        envs.native.state[rows] = torch.tensor([0.0, 0.0, 0.2, 1.0])

    class Witness(list):
        def reset(self, mask):
            self.mask = mask

        def __call__(self, obs):
            self.append(obs[self.mask])
            self.mask = torch.zeros(2, dtype=torch.bool)
            return torch.zeros(2, 1)

    envs, witness = wrappers.FrameStackObservation(cartpoles(2, mode), 2), Witness()
    report = evaluate(envs, witness, scenarios=[Scenario("a", setup=tilt)], replicas=4)
    assert [each.length for each in report.episodes] == [1] * 4
    assert torch.cat(witness).tolist() == [[pytest.approx([0, 0, 0.2, 1])] * 2] * 4
    assert "_reset_idx" not in vars(envs.native)


@pytest.mark.parametrize("mode", MODES[:2])
def test_without_masked_resets_rows_wait_for_each_other(mode):
    def tilt(envs, rows):
        envs.native.state[rows] = torch.tensor([0.0, 0.0, 0.2, 1.0])

    envs = cartpoles(3, mode, masked_resets=False)
    scenarios = [Scenario("plain"), Scenario("tilted", setup=tilt)]
    report = evaluate(envs, lean, scenarios=scenarios, replicas=4, max_steps=3)
    assert [each.length for each in report.episodes] == [3] * 4 + [1] * 4

    envs = wrap(sync_cartpoles(3, mode), autoreset_mode=mode, masked_resets=False)
    assert outcomes(evaluate(envs, push, scenarios=SCENARIOS, replicas=4)) == gymnasiums_own()


def test_without_masked_resets_seeds_on_a_shared_generator_are_refused_at_once():
    env = SameStepCounterEnv()
    envs = wrap(env, masked_resets=False)
    env.step = env.reset = lambda *_, **__: pytest.fail("The simulator ran.")
    with pytest.raises(UnsupportedError, match="masked_resets=False"):
        evaluate(envs, idle, scenarios=[Scenario("a", seed=0)])


def test_elsewhere_a_hook_returns_the_observation():
    def place(envs, rows):
        for row in rows:
            envs.envs[row].unwrapped.state = np.array([2.39, 1.0, 0.0, 0.0])
        return np.tile([2.39, 1.0, 0.0, 0.0], (len(rows), 1))

    seen = []
    scenarios = [Scenario("plain"), Scenario("edge", setup=place)]
    report = evaluate(sync_cartpoles(2), lambda o: seen.append(o) or push(o), scenarios=scenarios)
    assert report.episodes[1].length == 1
    assert seen[0][:, 0] == pytest.approx([0, 2.39], abs=0.05)

    with pytest.raises(UnsupportedError, match="cannot observe again"):
        evaluate(sync_cartpoles(2), push, scenarios=[Scenario("a", setup=lambda *_: None)])
    with pytest.raises(ValueError, match=r"shape \(1, 4\)"):
        evaluate(sync_cartpoles(2), push, scenarios=[Scenario("a", setup=lambda *_: np.ones(4))])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, ValueError, "episodes=K"),
        ({"episodes": 0}, ValueError, "episodes=0"),
        ({"episodes": 2.5}, TypeError, "episodes=2.5"),
        ({"scenarios": []}, ValueError, "no episodes"),
        ({"scenarios": ["a"]}, TypeError, "Scenario"),
        ({"scenarios": [Scenario("a"), Scenario("a", 1)]}, ValueError, "2 scenarios are named 'a'"),
        ({"scenarios": [Scenario("a")], "episodes": 1}, ValueError, "replicas=K"),
        ({"scenarios": [Scenario("a")], "replicas": 0}, ValueError, "replicas=0"),
        ({"scenarios": [Scenario("a"), Scenario("b", options={"x": 1})]}, ValueError, "'x'"),
        ({"episodes": 1, "replicas": 2}, ValueError, "episodes= alone"),
        ({"episodes": 1, "max_steps": 0}, ValueError, "max_steps=0"),
        ({"episodes": 1, "seed": -1}, ValueError, "seed=-1"),
        ({"episodes": 1, "success": 1}, TypeError, "success=1"),
        ({"episodes": 1, "info_keys": [1]}, TypeError, "info_keys"),
        ({"episodes": 1, "out": "no/such/folder/report.json"}, OSError, "no folder"),
        ({"episodes": 1, "out": "."}, OSError, "is a folder"),
        ({"episodes": 1, "out": "x" * 300}, OSError, "too long"),
    ],
)
def test_bad_input_is_refused_before_any_simulation(arguments, error, message):
    env = SameStepCounterEnv()
    envs = wrap(env)
    env.step = env.reset = lambda *_, **__: pytest.fail("The simulator ran.")
    with pytest.raises(error, match=message):
        evaluate(envs, idle, **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": ""}, "cannot name"),
        ({"name": 3}, "cannot name"),
        ({"name": "a", "seed": 1.5}, "seed=1.5"),
        ({"name": "a", "options": {"reset_mask": [True]}}, "chooses the rows"),
        ({"name": "a", "options": 4}, "not a dict"),
        ({"name": "a", "setup": 4}, "not callable"),
    ],
)
def test_bad_scenarios(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Scenario(**arguments)
