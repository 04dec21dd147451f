"""The replay oracle on Isaac-style envs, converted and bare."""

import pytest
import torch

from gymvec_compat import wrap
from gymvec_compat.tasks.cartpole import CartpoleEnv
from gymvec_compat.testing import CounterTask, SameStepCounterEnv, Status
from tests.helpers import MODES, SAME_STEP
from tests.testing.toy import report_of

TASK = CounterTask(lengths=(3, 4, 5), endings=("terminated", "truncated"), history=3)
ORACLE = {"rules": ["oracle", "same_as_bare"], "steps": 6}


def statuses(make_env):
    report = report_of(make_env, **ORACLE)
    return report["oracle"].status, report["same_as_bare"].status


class Noisy(SameStepCounterEnv):
    def _get_observations(self):
        return super()._get_observations() + torch.rand(self.num_envs, 1)

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        self.count[env_ids] += torch.randint(9, (len(env_ids),))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("limit", [None, 2])
def test_a_noisy_conversion_is_exact(mode, limit):
    def make_env():
        return wrap(Noisy(TASK), autoreset_mode=mode, max_episode_steps=limit)

    assert statuses(make_env) == (Status.PASSED, Status.PASSED)


@pytest.mark.parametrize("mode", MODES)
def test_a_final_observation_that_is_slightly_off(mode):
    def make_env():
        envs = wrap(SameStepCounterEnv(TASK), autoreset_mode=mode)
        step = envs.step

        def spoilt_step(actions):
            obs, reward, terminated, truncated, info = step(actions)
            (info.get("final_obs", obs) if mode is SAME_STEP else obs)[truncated] += 0.5
            return obs, reward, terminated, truncated, info

        envs.step = spoilt_step
        return envs

    result = report_of(make_env, **ORACLE)["oracle"]
    assert (result.step, result.row, result.expected, result.got) == (4, 1, "4.0", "4.5")


class Bare(SameStepCounterEnv):
    """Keeps its reward and flags through a reset, as Isaac Lab does."""

    def _reset_idx(self, env_ids):
        buffers = self.reward_buf, self.reset_terminated, self.reset_time_outs
        kept = [buffer.clone() for buffer in buffers]
        super()._reset_idx(env_ids)
        for buffer, values in zip(buffers, kept, strict=True):
            buffer.copy_(values)


def test_the_bare_env_loses_its_final_observation():
    result = report_of(lambda: Bare(TASK), **ORACLE)["oracle"]
    assert (result.status, result.step, result.row) == (Status.FAILED, 3, 0)


def test_a_capture_that_disturbs_running_rows_is_seen():
    def make_env():
        envs = wrap(SameStepCounterEnv(TASK))
        step = envs.step

        def step_and_disturb(actions):
            result = step(actions)
            envs.native.count += int("final_obs" in result[4])
            return result

        envs.step = step_and_disturb
        return envs

    assert statuses(make_env)[1] is Status.FAILED


class OwnGenerator(SameStepCounterEnv):
    def __init__(self, also_shared):
        super().__init__(TASK)
        self.generator, self.also_shared = torch.Generator().manual_seed(3), also_shared

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            torch.manual_seed(seed)
        return super().reset()

    def _get_observations(self):
        noise = torch.rand(1, generator=self.generator) + self.also_shared * torch.rand(1)
        return super()._get_observations() + noise


@pytest.mark.parametrize(("also_shared", "status"), [(0, Status.FAILED), (1, Status.NOT_EXERCISED)])
def test_a_task_whose_own_generator_escapes_the_seed_never_passes(also_shared, status):
    report = report_of(lambda: wrap(OwnGenerator(also_shared)), rules=["seeding"], steps=5)
    assert report["seeding"].status is status


def test_one_observation_group():
    def make_env():
        return wrap(CartpoleEnv(2, "cpu", 4), obs_group="policy", action_bounds=(-0.1, 0.1))

    assert statuses(make_env) == (Status.PASSED, Status.PASSED)
