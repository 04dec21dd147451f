"""No false alarms, and nothing passed that was not exercised."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import vector as gym_wrappers
from hypothesis import given, settings
from hypothesis import strategies as st

from gymvec_compat import testing, wrap, wrappers
from gymvec_compat.tasks.cartpole import CartpoleEnv
from gymvec_compat.testing import CounterTask, Status, check_vector_env, counter_vector_env
from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP
from tests.testing.toy import STYLES, Toy, report_of

NO_ORACLE = {"oracle", "same_as_bare"}


def not_passed(make_env, **settings):
    report = check_vector_env(make_env, **settings)
    return {result.rule for result in report.results if result.status is not Status.PASSED}


def sync(env_id, mode, kind="sync", **keywords):
    return gym.make_vec(env_id, 3, kind, {"autoreset_mode": mode}, **keywords)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("style", STYLES)
def test_the_toy_passes_when_it_has_no_fault(mode, style):
    assert not_passed(lambda: Toy(mode, style), steps=24) == NO_ORACLE


@pytest.mark.parametrize("mode", MODES)
def test_sync_cartpole_exercises_every_general_rule(mode):
    assert not_passed(lambda: sync("CartPole-v1", mode)) == NO_ORACLE


@pytest.mark.parametrize(
    ("mode", "env_id"),
    list(zip(MODES, ["FrozenLake-v1", "Blackjack-v1", "Pendulum-v1"], strict=True)),
)
def test_stochastic_sync_envs(mode, env_id):
    missed = not_passed(lambda: sync(env_id, mode, max_episode_steps=6), steps=20)
    assert not missed & {"final_obs", "isolation", "seeding", "ownership"}


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_async_vector_env():
    assert not_passed(lambda: sync("CartPole-v1", NEXT_STEP, "async")) == NO_ORACLE


@pytest.mark.parametrize("mode", MODES)
def test_converted_cartpole_exercises_every_rule(mode):
    array_type = "numpy" if mode is NEXT_STEP else "torch"

    def make_env():
        return wrap(CartpoleEnv(4, "cpu"), autoreset_mode=mode, array_type=array_type)

    assert not_passed(make_env) == set()


@settings(max_examples=settings().max_examples // 25)
@given(
    task=testing.strategies.counter_tasks(),
    mode=testing.strategies.autoreset_modes(),
    source=st.sampled_from(
        [None, testing.SameStepCounterEnv, testing.IdResetCounterEnv, testing.DisabledCounterEnv]
    ),
    form=st.sampled_from(["dense", "object"]),
    limit=st.none() | st.integers(1, 3),
)
def test_counter_tasks_of_any_space(task, mode, source, form, limit):
    def make_env():
        if source is None:
            return counter_vector_env(task, mode)
        return wrap(
            source(task), autoreset_mode=mode, final_obs_format=form, max_episode_steps=limit
        )

    assert "final_obs" not in not_passed(make_env, steps=9)


class Centring(VectorWrapper):
    """Running statistics with no switch to freeze them."""

    mean = 0.0

    def reset(self, **keywords):
        obs, info = self.env.reset(**keywords)
        return obs - self.mean, info

    def step(self, actions):
        obs, *rest = self.env.step(actions)
        self.mean += 0.1 * (float(obs.mean()) - self.mean)
        return obs - self.mean, *rest


@pytest.mark.parametrize(
    "wrapper",
    [
        gym_wrappers.NormalizeReward,
        gym_wrappers.DictInfoToList,
        gym_wrappers.FlattenObservation,
        gym_wrappers.ClipAction,
        lambda envs: gym_wrappers.TransformObservation(envs, lambda obs: obs.clip(-3, 3)),
        Centring,
    ],
)
def test_wrappers(wrapper):
    assert "final_obs" not in not_passed(lambda: wrapper(Toy(NEXT_STEP, "walk")), steps=16)


def test_episode_statistics_over_sync():
    assert (
        not_passed(lambda: gym_wrappers.RecordEpisodeStatistics(sync("CartPole-v1", NEXT_STEP)))
        == NO_ORACLE
    )


def test_info_as_a_list_in_same_step():
    def make_env():
        return gym_wrappers.DictInfoToList(counter_vector_env(CounterTask(), SAME_STEP))

    assert not_passed(make_env, steps=20) == NO_ORACLE


class Speller(gym.Env):
    observation_space = spaces.Dict(word=spaces.Text(9, min_length=0), size=spaces.Discrete(9))
    action_space = spaces.Text(1)

    def reset(self, *, seed=None, options=None):
        self.word = ""
        return {"word": self.word, "size": 0}, {}

    def step(self, action):
        self.word += action
        return {"word": self.word, "size": len(self.word)}, 1.0, len(self.word) == 3, False, {}


@pytest.mark.parametrize("mode", MODES)
def test_text_spaces(mode):
    assert (
        not_passed(lambda: SyncVectorEnv([Speller] * 2, autoreset_mode=mode), steps=14) == NO_ORACLE
    )


def test_a_shared_generator_out_of_reach_is_not_called_a_leak():
    class Hidden(Toy):
        generator = property(
            lambda self: self.read(), lambda self, new: setattr(self, "read", lambda: new)
        )

    report = check_vector_env(lambda: Hidden(DISABLED, "noisy"), steps=20)
    assert report["isolation"].status is Status.NOT_EXERCISED


class Shoved(Toy):
    """Draws for just the rows whose timers are due, as an interval event does.

    After two steps, rows 0 and 1 are due. Once rows 0 and 2 are reset, rows 1 and 2 are.
    """

    def step(self, actions):
        due = self.clock == np.array([2, 2, 0, 9])
        self.speed[due] += self.draw(due.sum())
        return super().step(actions)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fault", [None, "mask stops all rows"])
def test_as_many_draws_for_other_rows_are_no_leak_and_hide_none(mode, fault):
    report = report_of(lambda: Shoved(mode, "walk", fault), steps=16, rules=["isolation"])
    assert bool(report.failures) == bool(fault)


def test_episodes_that_never_end_exercise_no_rule_on_endings():
    missed = not_passed(lambda: Toy(NEXT_STEP, limits=(99, 99)), steps=10)
    assert missed >= {"final_obs", "first_obs", "reset_step", "filler_action", "pending_reset"}


def test_one_row_exercises_no_isolation():
    assert "isolation" in not_passed(lambda: Toy(SAME_STEP, limits=(3,)), steps=20)


def test_a_constant_observation_tells_nothing():
    class Blind(Toy):
        def observe(self):
            return np.zeros((self.num_envs, 3), dtype=np.float32)

    assert not_passed(lambda: Blind(SAME_STEP)) >= {"final_obs", "first_obs", "masked_reset"}


def test_a_refused_masked_reset_is_not_exercised():
    def make_env():
        return wrap(gym.make_vec("CartPole-v1", 3), autoreset_mode=NEXT_STEP)

    assert not_passed(make_env, steps=40) >= {"masked_reset", "isolation"}


def test_an_env_without_masked_resets_is_told_the_option():
    def make_env():
        return wrap(testing.SameStepCounterEnv(), autoreset_mode=NEXT_STEP, masked_resets=False)

    rules = ["masked_reset", "pending_reset", "isolation"]
    report = check_vector_env(make_env, steps=4, rules=[*rules, "reset_step"])
    assert report["reset_step"].status is Status.PASSED
    for rule in rules:
        assert report[rule].status is Status.NOT_EXERCISED
        assert "masked_resets=False" in report[rule].detail


def test_full_reset_is_reported_as_approximate():
    def make_env():
        return wrap(gym.make_vec("CartPole-v1", 3), approximate="full_reset")

    report = check_vector_env(make_env, steps=40, rules=["final_obs", "isolation"])
    assert report.approximations == ("full_reset",)
    assert report["isolation"].status is Status.APPROXIMATE


@pytest.mark.parametrize("mode", MODES)
def test_a_clock_of_all_rows_that_only_a_full_reset_restarts(mode):
    class Windy(Toy):
        time = 0

        def reset(self, *, seed=None, options=None):
            self.time *= bool(options)
            return super().reset(seed=seed, options=options)

        def step(self, actions):
            self.time += 1
            self.speed += 0.01 * self.time
            return super().step(actions)

    assert not_passed(lambda: Windy(mode, "walk"), steps=16) == NO_ORACLE


@pytest.mark.parametrize("mode", [SAME_STEP, DISABLED])
def test_state_that_outlives_every_reset(mode):
    class Coasting(Toy):
        def restart(self, rows):
            speed = self.speed
            super().restart(rows)
            self.position[rows] += 0.1 * speed[rows]

    assert "masked_reset" in not_passed(lambda: Coasting(mode, "walk"), steps=16)


def test_physics_that_does_not_repeat_itself_fails_no_rule():
    rounding = np.random.default_rng(0)

    class Unsteady(Toy):
        def step(self, actions):
            self.speed += 1e-3 * rounding.random()
            return super().step(actions)

    assert "seeding" in not_passed(lambda: Unsteady(SAME_STEP, "walk"), steps=16)


def test_physics_that_drifts_sooner_from_another_start_does_not_fail_seeding():
    """As where one seed starts a robot on the ground, and another in the air."""
    rounding = np.random.default_rng(0)

    class Landing(Toy):
        def reset(self, *, seed=None, options=None):
            self.starts_in_contact = bool(seed)
            return super().reset(seed=seed, options=options)

        def observe(self):
            in_contact = self.starts_in_contact | (self.clock > 7)
            return super().observe() + np.float32(1e-3 * rounding.random() * in_contact[:, None])

    report = report_of(lambda: Landing(SAME_STEP, "walk", limits=(3, 9)), rules=["seeding"])
    assert report["seeding"].detail.startswith("Two equal runs already differ")


def test_a_generator_that_ignores_the_seed_and_is_never_used():
    assert not not_passed(lambda: Toy(SAME_STEP, fault="always seeds 0"), rules=["seeding"])


def test_a_wrapper_that_adds_noise_does_not_fail_final_obs():
    def make_env():
        envs = wrap(testing.SameStepCounterEnv())
        return wrappers.TransformObservation(envs, lambda obs: obs + torch.rand(obs.shape))

    assert "random draws" in report_of(make_env, rules=["final_obs"], steps=6)["final_obs"].detail
