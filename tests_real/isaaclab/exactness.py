"""The tests that every task feature must pass, on either version of Isaac Lab."""

import numpy as np
import pytest

import gymvec_compat
from tests.helpers import DISABLED, MODES, SAME_STEP, assert_same, rows_of
from tests_real.isaaclab.replay import forked, run_bare, run_converted, run_oracle

STEPS = 9
each_mode = pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)


def converted_run(env, mode, steps=STEPS, **keywords):
    """The results of a run of the converted env, in a fork."""

    def run():
        envs = gymvec_compat.wrap(env, autoreset_mode=mode)
        return run_converted(envs, steps, **keywords)

    return forked(run)


class ExactnessTests:
    """A subclass provides the fixtures ``case`` and ``env``, its bare env."""

    def test_the_defaults_are_bit_identical_to_the_bare_env(self, env):
        results = converted_run(env, SAME_STEP)
        assert_same([result[:4] for result in results], forked(run_bare, env, STEPS))
        assert sum((result[2] | result[3]).sum() for result in results) >= 5

    @each_mode
    def test_every_step_and_final_observation_is_the_oracles(self, case, env, mode):
        results = converted_run(env, mode)
        finals = [step for step, result in enumerate(results) if (result[2] | result[3]).any()]
        expected = forked(lambda: run_oracle(env, mode, STEPS, finals=finals))
        for step, (ours, oracle) in enumerate(zip(results, expected, strict=True)):
            obs, reward, terminated, truncated, info, next_obs = ours
            ended = terminated | truncated
            assert_same((reward, terminated, truncated), oracle[1:4], f"step {step}")
            final = rows_of(info.get("final_obs", obs), ended)
            assert_same(final, rows_of(oracle[4], ended), f"final_obs of step {step}")
            if mode is DISABLED and ended.any() and case.disabled_departs:
                break
            assert_same(next_obs, oracle[0], f"obs after step {step}")

    @each_mode
    def test_a_masked_reset_of_running_rows_is_the_oracles(self, case, env, mode):
        interrupt = {0: [False, False, True, False], 1: [True, False, True, False]}
        results = converted_run(env, mode, 3, interrupt=interrupt)
        if case.updates_after_reset:
            # The oracle's reset is followed by those updates, so it judges only the other rows.
            rows, expected = np.array([1, 3]), forked(run_bare, env, 2)
        else:
            rows = slice(None)
            expected = forked(lambda: run_oracle(env, mode, 3, interrupt=interrupt))
        for ours, oracle in zip(results, expected, strict=False):
            assert_same(rows_of((ours[5], *ours[1:4]), rows), rows_of(oracle[:4], rows))
