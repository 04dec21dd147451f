"""A small Isaac-style task to derive from, and ways to spoil its conversion."""

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat import wrap
from tests.testing.toy import report_of

ROWS = 4


class Tally:
    """Each row counts its steps, earns 1 for each, and times out at its limit."""

    num_envs, device = ROWS, "cpu"
    single_observation_space = spaces.Box(-np.inf, np.inf, (1,))
    single_action_space = spaces.Box(-1.0, 1.0, (1,))

    def __init__(self):
        self.count, self.limits = torch.zeros(ROWS), torch.tensor([3, 4, 6, 7])
        self.extras, self.clock = {}, 0

    def earn(self):
        return torch.ones(ROWS)

    def has_fallen(self, actions):
        return torch.zeros(ROWS, dtype=torch.bool)

    def after_reset(self, ids):
        pass

    def _reset_idx(self, ids):
        self.count[ids] = 0

    def _get_observations(self):
        return self.count[:, None].clone()

    def reset(self, *, seed=None, options=None):
        self._reset_idx(torch.arange(ROWS))
        return self._get_observations(), self.extras

    def step(self, actions):
        self.count += 1
        self.clock += 1
        reward, fell, timed_out = self.earn(), self.has_fallen(actions), self.count >= self.limits
        if len(ids := (fell | timed_out).nonzero()[:, 0]):
            self._reset_idx(ids)
            self.after_reset(ids)
        return self._get_observations(), reward, fell, timed_out, self.extras


def checked(task, mode, spoil=None, steps=14, **options):
    """The report of the oracle's rules. ``spoil`` changes each result of ``step`` and ``reset``."""

    def spoilt(call):
        def spoilt_call(*args, **keywords):
            result = call(*args, **keywords)
            spoil(*result)
            return result

        return spoilt_call

    def make_env():
        envs = wrap(task(), autoreset_mode=mode, **options)
        if spoil:
            envs.step, envs.reset = spoilt(envs.step), spoilt(envs.reset)
        return envs

    return report_of(make_env, rules=["oracle", "same_as_bare"], steps=steps)


def failure(*args, **keywords):
    """What the first failure says."""
    report = checked(*args, **keywords)
    assert report.failures, report
    return report.failures[0].describe()


def assert_passes(*args, **keywords):
    report = checked(*args, **keywords)
    assert {result.status for result in report.results} == {"passed"}, report
