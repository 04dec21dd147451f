"""What the trainers' divergence guard costs on a GPU."""

import functools

import torch

from gymvec_compat import wrappers
from gymvec_compat.testing.mocks import CounterTask, SameStepCounterEnv
from gymvec_compat.trainers.common import Source
from gymvec_compat.trainers.endings import DivergenceGuard
from tests.gpu.cases import case
from tests.gpu.counting import Allocations, count_waits


@case()
def the_guard_touches_ended_rows_only(device):
    def bytes_allocated(rows, width):
        first, guard = torch.zeros(rows, width, device=device), DivergenceGuard()
        last, ids = first + 1, torch.tensor([1, 3], device=device)
        last[2:4] = torch.nan  # Row 2 is running, so nothing may notice it.
        guard.see(first)
        with Allocations() as allocations:
            guard.see(first)
            sound, diverged = guard.replace(last, first, ids)
        assert diverged.nonzero().tolist() == [[3]]
        assert sound[:4, 0].nan_to_num(7).tolist() == [1, 1, 7, 0]
        return allocations.bytes

    def for_wider_rows(rows):
        return bytes_allocated(rows, 200) - bytes_allocated(rows, 100)

    assert for_wider_rows(400) == for_wider_rows(4)


class EndsRow2(wrappers.Wrapper):
    """A user's wrapper that has its own say in which rows have ended."""

    def __init__(self, env, in_place):
        super().__init__(env)
        self._in_place = in_place

    def step(self, actions):
        *values, info = super().step(actions)
        mask = info["_final_obs"] if self._in_place else info["_final_obs"].clone()
        return *values, info | {"_final_obs": mask.logical_or_(self.native.lengths == 5)}


#: Wrappers, the rows that end under them in the first step, and the waits to find those.
_STACKS = {
    "none": ([], [0], 0),
    "ours": (
        [wrappers.NormalizeObservation, functools.partial(wrappers.TimeLimit, max_episode_steps=1)],
        [0, 1, 2],
        0,
    ),
    "new_mask": ([functools.partial(EndsRow2, in_place=False)], [0, 2], 1),
    "changed_mask": ([functools.partial(EndsRow2, in_place=True)], [0, 2], 1),
}


@case(stack=_STACKS)
def a_trainer_knows_the_ended_rows(device, stack):
    layers, expected, waits = stack
    task = CounterTask((1, 3, 5))
    source = Source(SameStepCounterEnv(task, device), {"wrappers": layers})
    source.envs.reset()
    info = source.step([0, 0, 0])[4]
    assert source.ended_ids(info).tolist() == expected
    assert count_waits(lambda: source.ended_ids(info)) == waits
