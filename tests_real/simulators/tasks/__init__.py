"""One small task on each simulator: a cart is pushed along a rail until it leaves it or time is up.

By default a row always starts from the same place, and observing has state. With ``noisy``, starts
and observations are random, and observing has no state but the simulator's own.

Each module has ``make``, and the simulator's bare API under these names:

- ``reset(env, seed)`` gives the observation.
- ``step_on(env, actions)`` gives four values, and lets ended rows go on.
- ``reset_rows(env, ids)`` gives the observation.
- ``autoreset(env)`` gives a function that steps with the simulator's own autoreset.
"""

import torch

ROWS = 5
LIMIT = 6
#: How hard each row is pushed. The first terminates early, and the last reaches the time limit.
PUSH = torch.tensor([[1.0], [-0.6], [0.35], [-0.02], [0.01]])


def start_of(ids):
    return 0.001 * (ids[:, None].float() % ROWS + 1)


class Trail:
    """State that a second observation spoils: a sum, and a ring whose pointer all rows share."""

    def __init__(self, num_envs):
        self.ring, self.pointer = torch.zeros(3, num_envs, 1), 0
        self.total = torch.zeros(num_envs, 1)

    def push(self, position):
        self.pointer = (self.pointer + 1) % 3
        self.ring[self.pointer] = position
        self.total += position
        return torch.cat([*self.ring.roll(-self.pointer, 0), self.total], dim=1)

    def clear(self, ids):
        self.ring[:, ids] = 0
        self.total[ids] = 0
