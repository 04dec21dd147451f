"""A toy simulator that resets inside its step unless it is told not to."""

import torch


class Rockets:
    """Each rocket climbs by its thrust. A flight ends at a height of 3, or after 8 ticks."""

    def __init__(self, count):
        self.count, self.relaunch = count, True
        self.random = torch.Generator()
        self.height = torch.zeros(count, 1)
        self.ticks = torch.zeros(count, dtype=torch.long)

    def launch(self, rows):
        self.height[rows] = torch.rand(len(rows), 1, generator=self.random)
        self.ticks[rows] = 0

    def tick(self, thrust):
        self.height += thrust
        self.ticks += 1
        arrived, out_of_time = self.height[:, 0] >= 3, self.ticks >= 8
        if self.relaunch:
            self.launch((arrived | out_of_time).nonzero()[:, 0])
        return arrived, out_of_time
