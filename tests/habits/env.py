"""An Isaac-style env that can be written in many ways. It uses nothing of the package.

Without noise its values are small whole numbers, so a row is the same in a batch and alone.
"""

import random
from dataclasses import dataclass, replace

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from tests.habits.histories import PLACES

MOMENTS = ("before_reset", "before_pass", "in_pass", "keeps_action", "keeps_observation")
AFTER_PASS = ("keeps_action", "keeps_observation")
PASS_CALLS = ("method", "keyword", "alias", "class")
RESET_ARGUMENTS = ("ids", "list", "keywords", "extra_argument", "mask")
RESET_CALLS = ("once", "even_if_empty", "twice")
GLOBAL_DRAWS = {
    "torch": lambda count: torch.rand(count, dtype=torch.float64),
    "numpy": lambda count: np.random.random(count),
    "python": lambda count: [random.random() for _ in range(count)],
}
NOISES = (*GLOBAL_DRAWS, "torch_generator", "numpy_generator")


@dataclass(frozen=True)
class Row:
    #: Tells the row's values and log entries from those of other rows.
    label: int
    length: int
    terminates: bool = False
    times_out: bool = True


@dataclass(frozen=True)
class State:
    """A history that the env keeps for each row, and shows in its observation."""

    place: str = "attribute"
    write: str = "slice"
    moment: str = "in_pass"
    #: It is not written until a row has taken this many steps, over all its episodes.
    first_step: int = 0
    outlives_reset: bool = False


@dataclass(frozen=True)
class Habits:
    states: tuple[State, ...] = (State(),)
    frames: int = 2
    features: int = 2
    pass_call: str = "method"
    reset_argument: str = "ids"
    reset_call: str = "once"
    inference_mode: bool = False
    reset_clears_outcome: bool = False
    reuses_observation: bool = False
    #: As in a curriculum, a row's start depends on how often it was reset.
    counts_resets: bool = False
    noise: str | None = None

    @property
    def may_be_refused(self):
        return self != self.remedied()

    def remedied(self):
        """The same env, rewritten as a refusal asks."""
        return replace(
            self,
            states=tuple(
                replace(state, moment="in_pass") if state.moment == "before_pass" else state
                for state in self.states
            ),
            pass_call="method" if self.pass_call == "class" else self.pass_call,
        )


def seed_global_generators(seed):
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


class HabitEnv(gym.Env):
    def __init__(self, habits, rows):
        self.habits, self.num_envs = habits, len(rows)
        width = habits.features + habits.frames * len(habits.states)
        self.single_observation_space = spaces.Box(-np.inf, np.inf, (width,))
        self.single_action_space = spaces.Box(-9.0, 9.0, (1,))

        self.labels = torch.tensor([row.label for row in rows])
        self.device = str(self.labels.device)  # Make it within torch.device() to choose one.
        self.lengths = torch.tensor([row.length for row in rows])
        self.terminates = torch.tensor([row.terminates for row in rows])
        self.times_out = torch.tensor([row.times_out for row in rows])
        self.gains = torch.arange(1.0, habits.features + 1)
        self.position = torch.zeros(self.num_envs, habits.features)
        self.episode_length_buf = torch.zeros_like(self.labels)
        self.lifetime = torch.zeros_like(self.labels)
        self.reset_count = torch.zeros_like(self.labels)
        self.episode_sum = torch.zeros(self.num_envs)
        self.reward_buf = torch.zeros(self.num_envs)
        self.reset_terminated = torch.zeros_like(self.terminates)
        self.reset_time_outs = torch.zeros_like(self.terminates)
        self.obs_buf = torch.zeros(self.num_envs, width)
        self.extras = {"log": {}}
        self.histories = [
            (state, PLACES[state.place](self, f"history_{index}", habits.frames, state.write))
            for index, state in enumerate(habits.states)
        ]
        if habits.noise == "torch_generator":
            self.generator = torch.Generator().manual_seed(0)
        if habits.noise == "numpy_generator":
            self.generator = np.random.default_rng(0)
        if habits.pass_call == "alias":
            self.observe = self._get_observations

    def reset(self, *, seed=None, options=None):
        self.call_reset(torch.ones_like(self.terminates))
        return self.call_pass(), self.extras

    def step(self, actions):
        if not self.habits.inference_mode:
            return self._step(actions)
        with torch.inference_mode():
            return self._step(actions)

    def _step(self, actions):
        self.simulate(actions)
        self.reset_ended_rows()
        self._push("before_pass", self.position[:, 0])
        obs = self.call_pass()
        self.after_pass(actions, obs)
        return obs, self.reward_buf, self.reset_terminated, self.reset_time_outs, self.extras

    def simulate(self, actions):
        self.position += (1 + actions) * self.gains + self._noise(self.num_envs)[:, None]
        self.episode_length_buf += 1
        if any(state.first_step for state in self.habits.states):
            self.lifetime += 1
        self.reward_buf[:] = self.position[:, 0] + 1
        self.episode_sum += self.reward_buf
        self._push("before_reset", self.reward_buf)
        ended = self.episode_length_buf >= self.lengths
        self.reset_terminated[:] = ended & self.terminates
        self.reset_time_outs[:] = ended & self.times_out

    def reset_ended_rows(self):
        terminated, timed_out = self.reset_terminated, self.reset_time_outs
        masks = [terminated | timed_out]
        if self.habits.reset_call == "twice":
            masks = [terminated.clone(), timed_out & ~terminated]
        for mask in masks:
            if mask.any() or self.habits.reset_call == "even_if_empty":
                self.call_reset(mask)

    def after_pass(self, actions, obs):
        self._push("keeps_action", actions[:, 0])
        self._push("keeps_observation", obs[:, 0])

    def call_reset(self, mask):
        ids = mask.nonzero().squeeze(1)
        match self.habits.reset_argument:
            case "ids":
                self._reset_idx(ids)
            case "list":
                self._reset_idx(ids.tolist())
            case "keywords":
                self._reset_idx(ids=ids, raised=True)
            case "extra_argument":
                self._reset_idx(ids, True)
            case "mask":
                self._reset_idx(mask)

    def call_pass(self):
        match self.habits.pass_call:
            case "method":
                return self._get_observations()
            case "keyword":
                return self._get_observations(scale=2)
            case "alias":
                return self.observe()
            case "class":
                return type(self)._get_observations(self)

    def _reset_idx(self, ids, raised=False):
        if self.habits.reset_argument == "mask":
            ids = ids.nonzero().squeeze(1)
        if len(ids) == 0:
            return
        ids = torch.as_tensor(ids, device=self.device)
        self._log(ids)
        if self.habits.counts_resets:
            self.reset_count[ids] += 1
        start = 10 * self.labels[ids] + self.reset_count[ids] + 100 * raised + 1
        self.position[ids] = (start + self._noise(len(ids)))[:, None]
        self.episode_length_buf[ids] = 0
        self.episode_sum[ids] = 0
        for state, history in self.histories:
            # Until its first step, nothing at all writes to a late history.
            if not state.outlives_reset and self.lifetime.max() >= state.first_step:
                history.clear(ids)
        if self.habits.reset_clears_outcome:
            self.reward_buf[ids] = 0
            self.reset_terminated[ids] = self.reset_time_outs[ids] = False

    def _get_observations(self, scale=1):
        sensed = scale * self.position + self._noise(self.num_envs)[:, None]
        # What step keeps feeds the pass's own state, as last actions feed a history.
        kept = sum(each.read()[:, -1] for at, each in self.histories if at.moment in AFTER_PASS)
        self._push("in_pass", sensed[:, 0] + kept)
        parts = [sensed, *(history.read() for _, history in self.histories)]
        return torch.cat(parts, dim=1, out=self.obs_buf if self.habits.reuses_observation else None)

    def _push(self, moment, values):
        for state, history in self.histories:
            if state.moment != moment:
                continue
            if not state.first_step:
                history.push(values)
            elif (is_due := self.lifetime >= state.first_step).any():
                history.push(values * is_due)

    def _log(self, ids):
        totals = self.episode_sum.double()
        for state, history in self.histories:
            if state.moment == "before_reset" and not history.is_shared:
                totals = totals + history.read().sum(1)
        labels = self.labels[ids]
        for label in labels.unique().tolist():
            self.extras["log"][f"total/{label}"] = totals[ids][labels == label].mean()

    def _noise(self, count):
        match self.habits.noise:
            case None:
                return torch.zeros(count, device=self.device)
            case "torch_generator":
                draws = torch.rand(count, generator=self.generator)
            case "numpy_generator":
                draws = self.generator.random(count)
            case source:
                draws = GLOBAL_DRAWS[source](count)
        return torch.as_tensor(draws, dtype=torch.float32, device=self.device)
