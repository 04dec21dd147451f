"""What one row must show: the bare env with that row alone. It uses nothing of the package."""

import copy
from dataclasses import replace

import torch

from tests.habits.env import HabitEnv


def take_log(env):
    """The entries that a bare env has logged since they were last taken."""
    log, env.extras["log"] = env.extras["log"], {}
    return log


def _with_time_limit(row, limit):
    if limit is None or limit > row.length:
        return row
    return replace(
        row, length=limit, terminates=row.terminates and limit == row.length, times_out=True
    )


class _OneRowEnv(HabitEnv):
    skips_reset = False
    keeps_neutral_action = False
    observes_aside = False

    def call_pass(self):
        return HabitEnv.call_pass(copy.deepcopy(self) if self.observes_aside else self)

    def reset_ended_rows(self):
        if not self.skips_reset:
            super().reset_ended_rows()

    def after_pass(self, actions, obs):
        super().after_pass(actions * (not self.keeps_neutral_action), obs)


class RowOracle:
    """``obs`` is what the row shows now. Each way to start an episode returns the reset's log."""

    def __init__(self, habits, row, max_episode_steps):
        self._env = _OneRowEnv(habits, [_with_time_limit(row, max_episode_steps)])
        self._last_step = None
        self.obs = self._env.reset()[0][0].clone()
        take_log(self._env)

    @property
    def has_ended(self):
        return self._last_step is not None

    def step(self, action):
        """The reward and flags. An episode's last step is taken by a copy that skips the reset."""
        env = self._env
        if env.episode_length_buf + 1 >= env.lengths:
            self._last_step = env, action
            env = self._env = copy.deepcopy(env)
            env.skips_reset = True
        obs, *outcome, _ = env.step(action[None])
        self.obs = obs[0].clone()
        return tuple(value.item() for value in outcome)

    def autoreset(self, in_filler_step=False):
        """Take the last step as the bare env does, with its reset."""
        (self._env, action), self._last_step = self._last_step, None
        self._env.keeps_neutral_action = in_filler_step
        self.obs = self._env.step(action[None])[0][0].clone()
        self._env.keeps_neutral_action = False
        return take_log(self._env)

    def reset_and_observe(self):
        """Start again as ``reset`` would, had the final observation left no trace."""
        if self.has_ended:
            (self._env, action), self._last_step = self._last_step, None
            self._env.skips_reset = self._env.observes_aside = True
            self._env.step(action[None])
        env = self._env
        env.skips_reset = env.observes_aside = False
        with torch.inference_mode(env.habits.inference_mode):
            env.call_reset(torch.tensor([True]))
            self.obs = env.call_pass()[0].clone()
        return take_log(env)
