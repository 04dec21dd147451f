"""What every episode of each row must look like, from one run of the bare env with no reset."""

import functools

import torch

from tests.helpers import DISABLED, NEXT_STEP, SAME_STEP, as_numpy, assert_same, rows_of
from tests_real.simulators.tasks import LIMIT, PUSH


def actions_at(ages):
    """A row's action depends on how old its episode is."""
    return PUSH[: len(ages)] * (1 - 0.05 * ages[:, None])


def shielded(task):
    """Options under which a row is not disturbed by the resets of others.

    UniLab's and EmbodiChain's own autoresets observe every row again, and the default follows them.
    """
    is_disturbed = "unilab" in task.__name__ or "embodichain" in task.__name__
    return {"max_episode_steps": 99} if is_disturbed else {}


@functools.cache
def episodes_of(task):
    """At each age: the observation, reward and flags of all rows."""
    env = task.make()
    rows = env.unwrapped.num_envs if hasattr(env, "unwrapped") else env.num_envs
    table = [(as_numpy(task.reset(env, 0)),)]
    for age in range(LIMIT):
        table.append(as_numpy(task.step_on(env, actions_at(torch.full((rows,), age)))))
    return table


class Follower:
    """Drives a converted env, and holds each value that it returns against the oracle."""

    def __init__(self, task, envs, limit=LIMIT):
        self.envs, self.table, self.limit = envs, episodes_of(task), limit
        self.mode = envs.metadata["autoreset_mode"]
        self.ages = torch.zeros(envs.num_envs, dtype=torch.long)
        self.waiting = torch.zeros(envs.num_envs, dtype=torch.bool)
        #: The row, the length and the two flags of each episode that ended.
        self.episodes = []
        self.infos = []
        self.check(envs.reset(seed=0)[0])

    def check(self, obs):
        for row, age in enumerate(self.ages.tolist()):
            assert_same(rows_of(obs, row), rows_of(self.table[age][0], row), f"row {row} at {age}")

    def run(self, steps):
        for _ in range(steps):
            self.step()
            if self.mode is DISABLED and self.waiting.any():
                self.reset(self.waiting.clone())
        return self

    def step(self):
        filler = self.waiting if self.mode is NEXT_STEP else torch.zeros_like(self.waiting)
        actions = actions_at(self.ages).masked_fill(filler[:, None], float("nan"))
        obs, *outcome, info = self.envs.step(actions)
        self.infos.append(info)
        self.ages = (self.ages + 1).masked_fill(filler, 0)
        for row, age in enumerate(self.ages.tolist()):
            expected = rows_of(self.table[age][1:], row) if age else (0.0, False, False)
            expected = (*expected[:2], expected[2] or age == self.limit)
            assert_same(rows_of(outcome, row), expected, f"outcome of row {row} at {age}")
            if any(expected[1:]):
                self.episodes.append((row, age, *map(bool, expected[1:])))
        self.waiting = outcome[1] | outcome[2]
        assert ("final_obs" in info) == (self.mode is SAME_STEP and bool(self.waiting.any()))
        if "final_obs" in info:
            self.check(info["final_obs"])
            assert_same(info["_final_obs"], self.waiting)
            self.restart(self.waiting)
        self.check(obs)
        return info

    def reset(self, mask, seed=None):
        obs, info = self.envs.reset(seed=seed, options={"reset_mask": mask})
        self.infos.append(info)
        self.check(info["final_obs"])
        self.restart(mask)
        self.check(obs)

    def restart(self, mask):
        self.ages, self.waiting = self.ages.masked_fill(mask, 0), self.waiting & ~mask
