"""Each deliberate fault breaks the rule that names it."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorWrapper

from gymvec_compat import wrap
from gymvec_compat.testing import CounterEnv, CounterTask, SameStepCounterEnv, counter_vector_env
from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP
from tests.testing.toy import STYLES, Toy, report_of

RANDOM = STYLES[1:]
SAME, NEXT, DEFERRED = [SAME_STEP], [NEXT_STEP], [NEXT_STEP, DISABLED]
ONE = STYLES[:1]
ROW_IDS = np.arange(4, dtype=np.float32)[:, None]
NEED_MANY_ENDINGS = ("final_obs", "first_obs", "masked_reset", "isolation")

FAULTS = [
    ("four values", "calls", SAME, ONE),
    ("float64 observations", "observations", NEXT, ONE),
    ("final is float64", "observations", SAME, ONE),
    ("column reward", "rewards_and_flags", SAME, ONE),
    ("integer flags", "rewards_and_flags", NEXT, ONE),
    ("scalar truncated", "rewards_and_flags", NEXT, ONE),
    ("stale final keys", "final_masks", SAME, ONE),
    ("mask misses time-outs", "final_masks", SAME, ONE),
    ("no final keys", "final_masks", SAME, ONE),
    ("no final keys", "final_obs", SAME, ONE),
    ("final has the wrong shape", "final_obs", SAME, ONE),
    ("final is the reset observation", "final_obs", SAME, STYLES),
    ("final is the previous observation", "final_obs", SAME, STYLES),
    ("final is wrong on time-outs", "final_obs", SAME, STYLES),
    ("final is zeros", "final_obs", SAME, STYLES),
    ("shows the previous step at the end", "final_obs", DEFERRED, STYLES),
    ("returns the final observation", "first_obs", SAME, STYLES),
    ("autoreset keeps the history", "first_obs", SAME, STYLES),
    ("rewards the reset step", "reset_step", NEXT, ONE),
    ("flags the reset step", "reset_step", NEXT, ONE),
    ("filler leaks at once", "filler_action", NEXT, STYLES),
    ("filler leaks later", "filler_action", NEXT, STYLES),
    ("mask skips running rows", "masked_reset", MODES, STYLES),
    ("mask keeps the clock", "masked_reset", MODES, STYLES),
    ("pending survives a mask", "pending_reset", NEXT, STYLES),
    ("pending survives a full reset", "pending_reset", NEXT, STYLES),
    ("mask resets all", "isolation", MODES, STYLES),
    ("mask pushes all histories", "isolation", MODES, ONE),
    ("mask stops all rows", "isolation", MODES, STYLES),
    ("mask restarts all clocks", "isolation", MODES, STYLES),
    ("mask cancels all pending", "isolation", NEXT, STYLES),
    ("autoreset stops all rows", "isolation", SAME, STYLES[:2]),
    ("ignores the seed", "seeding", SAME, RANDOM),
    ("seeds once", "seeding", NEXT, RANDOM),
    ("always seeds 0", "seeding", [DISABLED], RANDOM),
    ("draws from the global generator", "seeding", SAME, RANDOM),
    ("reuses its observation", "ownership", NEXT, ONE),
    ("reuses its reward", "ownership", SAME, ONE),
    ("clips the actions", "ownership", SAME, ONE),
    ("hands out its state", "ownership", NEXT, ONE),
]


def broken_rules(make_env, **settings):
    return {failure.rule for failure in report_of(make_env, **settings).failures}


@pytest.mark.parametrize(
    ("fault", "rule", "mode", "style"),
    [
        (fault, rule, modes[index % len(modes)], styles[index % len(styles)])
        for fault, rule, modes, styles in FAULTS
        for index in range(max(len(modes), len(styles)))
    ],
)
def test_a_fault_breaks_its_rule(fault, rule, mode, style):
    steps = 20 if rule in NEED_MANY_ENDINGS else 8
    assert rule in broken_rules(lambda: Toy(mode, style, fault), rules=[rule], steps=steps)


@pytest.mark.parametrize(
    ("fault", "rule", "seen", "place"),
    [
        ("final skips a step", "final_obs", "obs[2] changes by 1 on other", (4, 0, "4", "5")),
        ("mask keeps the clock", "masked_reset", "reset(): obs[2]", (2, 0, "0.0", "2.0")),
    ],
)
def test_a_failure_says_what_was_seen_and_where(fault, rule, seen, place):
    result = report_of(lambda: Toy(SAME_STEP, fault=fault), rules=[rule], steps=12)[rule]
    assert seen in result.detail
    assert (result.step, result.row, result.expected, result.got) == place


def test_a_final_observation_from_another_row():
    class Swapping(Toy):
        def observe(self):
            return super().observe() * np.float32([1, 1, 0]) + np.float32([0, 0, 1]) * ROW_IDS

        def step(self, actions):
            *values, info = super().step(actions)
            return *values, {k: v[::-1] if k == "final_obs" else v for k, v in info.items()}

    result = report_of(lambda: Swapping(SAME_STEP), rules=["final_obs"], steps=8)["final_obs"]
    assert (result.step, result.row, result.expected, result.got) == (4, 0, "0", "3")


@pytest.mark.parametrize(("real", "declared"), [(a, b) for a in MODES for b in MODES if a != b])
def test_a_declared_mode_that_is_not_the_real_one(real, declared):
    rules = ["final_masks", "reset_step", "no_autoreset"]
    assert broken_rules(lambda: Toy(real, "walk", declared=declared), rules=rules, steps=12)


@pytest.mark.parametrize("declared", [NEXT_STEP, DISABLED])
def test_same_step_in_disguise_without_final_keys(declared):
    assert "final_obs" in broken_rules(
        lambda: Toy(SAME_STEP, "walk", "no final keys", declared), rules=["final_obs"], steps=20
    )


def test_disabled_that_resets_on_the_next_step():
    assert "no_autoreset" in broken_rules(
        lambda: Toy(NEXT_STEP, "counter", declared=DISABLED), rules=["no_autoreset"], steps=12
    )


@pytest.mark.parametrize(
    ("attribute", "value", "rule"),
    [
        ("metadata", {}, "mode"),
        ("metadata", {"autoreset_mode": "NextStep"}, "mode"),
        ("metadata", {"autoreset_mode": "Later"}, "mode"),
        ("autoreset_mode", SAME_STEP, "mode"),
        ("action_space", spaces.Box(0.0, 1.0, (1,)), "spaces"),
        ("observation_space", spaces.Box(-1.0, 1.0, (3, 3)), "spaces"),
        ("single_action_space", None, "spaces"),
        ("observation_space", spaces.Box(-1.0, 1.0, (4, 3)), "observations"),
        ("step", lambda actions: 1 / 0, "calls"),
    ],
)
def test_a_wrong_declaration(attribute, value, rule):
    def make_env():
        envs = Toy(NEXT_STEP)
        setattr(envs, attribute, value)
        return envs

    assert rule in broken_rules(make_env, rules=[], steps=12)


class Doubling(VectorWrapper):
    """Forgets the final observation."""

    def reset(self, **keywords):
        obs, info = self.env.reset(**keywords)
        return 2 * obs, info

    def step(self, actions):
        obs, *rest = self.env.step(actions)
        return 2 * obs, *rest


class Nudging(VectorWrapper):
    def step(self, actions):
        *values, info = self.env.step(actions)
        if "final_obs" in info:
            info["final_obs"] = info["final_obs"] + 0.01
        return *values, info


@pytest.mark.parametrize("wrapper", [Doubling, Nudging])
@pytest.mark.parametrize(
    "make_env", [lambda: Toy(SAME_STEP, "noisy"), lambda: wrap(SameStepCounterEnv())]
)
def test_a_wrapper_that_mistreats_the_final_observation(wrapper, make_env):
    assert broken_rules(lambda: wrapper(make_env()), rules=["final_obs"], steps=12) == {"final_obs"}


class HidingTimeOuts(VectorWrapper):
    def step(self, actions):
        obs, reward, terminated, truncated, info = self.env.step(actions)
        return obs, reward, terminated, np.zeros_like(truncated), info


class ShiftingAutoresets(VectorWrapper):
    def step(self, actions):
        waiting = self.env.waiting.copy()
        obs, *rest = self.env.step(actions)
        obs[waiting, 0] *= -1
        return obs, *rest


@pytest.mark.parametrize("wrapper", [HidingTimeOuts, ShiftingAutoresets])
def test_a_wrapper_that_mistreats_an_autoreset(wrapper):
    assert broken_rules(lambda: wrapper(Toy(NEXT_STEP, "walk")), rules=["first_obs"], steps=16)


def test_a_sub_env_whose_reset_overwrites_its_final_observation():
    class Reusing(gym.ObservationWrapper):
        buffer = None

        def observation(self, obs):
            self.buffer = np.zeros_like(obs) if self.buffer is None else self.buffer
            self.buffer[:] = obs
            return self.buffer

    rows = [lambda: Reusing(CounterEnv(CounterTask(), 1))] * 2
    failure = report_of(lambda: SyncVectorEnv(rows, autoreset_mode=SAME_STEP), steps=4)["final_obs"]
    assert (failure.step, failure.row, failure.expected, failure.got) == (3, 0, "3.0", "0.0")


def test_sync_without_copies_does_not_hand_over_its_observations():
    def make_env():
        return SyncVectorEnv(counter_vector_env(CounterTask(), NEXT_STEP).env_fns, copy=False)

    assert broken_rules(make_env, steps=12) == {"ownership"}


def test_gymnasiums_vectorised_cartpole_ignores_the_mask():
    assert broken_rules(lambda: gym.make_vec("CartPole-v1", 4)) == {"isolation"}


def test_an_autoreset_that_misses_a_fixed_start_whatever_the_actions():
    class Passive(Toy):
        def step(self, actions):
            return super().step(np.zeros_like(actions))

    def make_env():
        return Passive(SAME_STEP, fault="autoreset keeps the history")

    assert broken_rules(make_env, rules=["first_obs"], steps=12) == {"first_obs"}


def test_a_masked_reset_that_keeps_the_speed():
    class Rolling(Toy):
        def reset(self, *, seed=None, options=None):
            speed, result = self.speed, super().reset(seed=seed, options=options)
            self.speed = speed if options else self.speed
            return result

    assert broken_rules(lambda: Rolling(NEXT_STEP, "noisy"), rules=["masked_reset"], steps=12)


def test_a_sub_env_that_always_seeds_its_generator_alike_is_named():
    class SameSeed(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed and 7, options=options)

    rows = [lambda: SameSeed(gym.make("CartPole-v1"))] * 2
    result = report_of(lambda: SyncVectorEnv(rows), rules=["seeding"], steps=4, seed=1)["seeding"]
    assert result.status == "failed"
    assert "_np_random" in result.detail
