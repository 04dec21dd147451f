"""Independent runs along the first axis of every tensor: their envs, networks and scores."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from benchmarks.final_observation_study.tasks import Task

TARGETS = ("no bootstrap", "reset observation", "previous observation", "final observation")
TIME_LIMITS = (25, 250)
DISCOUNT = 0.99
_WIDTH = 64
_TEST_EPISODES, _TEST_STEPS = 64, 500


class Runs:
    """Every time limit, target and seed, in that order. Runs of one seed share random numbers."""

    def __init__(self, seeds: int, device: str) -> None:
        self.seeds, self.device = seeds, device
        self.shape = (len(TIME_LIMITS), len(TARGETS), seeds)
        limit, target, _ = torch.meshgrid(
            torch.tensor(TIME_LIMITS), *map(torch.arange, self.shape[1:]), indexing="ij"
        )
        self.limit, self.target = (each.reshape(-1, 1).to(device) for each in (limit, target))
        self.count = len(self.limit)
        self.index = torch.arange(self.count, device=device)[:, None]

    def rand(self, *shape: int) -> Tensor:
        return self._shared(torch.rand(self.seeds, *shape, device=self.device))

    def randn(self, *shape: int) -> Tensor:
        return self._shared(torch.randn(self.seeds, *shape, device=self.device))

    def _shared(self, draws: Tensor) -> Tensor:
        return draws.expand(*self.shape, *draws.shape[1:]).flatten(0, 2)


class Transition(NamedTuple):
    reward: Tensor
    #: What the run's target takes for the next observation, and whether it bootstraps from it.
    next_obs: Tensor
    bootstraps: Tensor
    ended: Tensor


class Envs:
    """``rows`` envs for each run. All state changes in place, so a CUDA graph can replay a step."""

    def __init__(self, task: Task, runs: Runs, rows: int) -> None:
        self._task, self._runs, self._rows = task, runs, rows
        self.state = self._start()
        # Staggered, so that the rows do not all time out together.
        self.elapsed = (runs.rand(rows) * runs.limit).long()

    def observe(self) -> Tensor:
        return self._task.observe(self.state)

    def step(self, action: Tensor) -> Transition:
        previous = self.observe()
        state, reward, terminated = self._task.step(self.state, action.clamp(-1, 1))
        timed_out = (self.elapsed.add_(1) >= self._runs.limit) & ~terminated
        ended = terminated | timed_out
        self.state.copy_(self._start().where(ended[..., None], state))
        self.elapsed.masked_fill_(ended, 0)

        def uses(target: str) -> Tensor:
            return timed_out & (self._runs.target == TARGETS.index(target))

        next_obs = self._task.observe(state)
        next_obs = self.observe().where(uses("reset observation")[..., None], next_obs)
        next_obs = previous.where(uses("previous observation")[..., None], next_obs)
        return Transition(reward, next_obs, ~(terminated | uses("no bootstrap")), ended)

    def _start(self) -> Tensor:
        return self._task.start(2 * self._runs.rand(self._rows, self._task.state_size) - 1)


class Networks(nn.Module):
    """One perceptron with two hidden layers for each run."""

    def __init__(self, runs: Runs, inputs: int, outputs: int) -> None:
        super().__init__()
        sizes = [(inputs, _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, outputs)]
        self.weights = nn.ParameterList((2 * runs.rand(i, o) - 1) / i**0.5 for i, o in sizes)
        self.biases = nn.ParameterList((2 * runs.rand(1, o) - 1) / i**0.5 for i, o in sizes)

    def forward(self, values: Tensor) -> Tensor:
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = torch.baddbmm(bias, nn.functional.elu(values) if layer else values, weight)
        return values


def adam(parameters: list[nn.Parameter], rate: float) -> torch.optim.Adam:
    """Adam works on each number alone, so runs stay independent if their losses are summed."""
    on_gpu = parameters[0].is_cuda
    return torch.optim.Adam(parameters, rate, capturable=on_gpu, fused=on_gpu)


def replayable(function: Callable[[], None], device: str) -> Callable[[], None]:
    """``function``, as a CUDA graph on a GPU. It has been called three times on return."""
    if torch.device(device).type != "cuda":
        for _ in range(3):
            function()
        return function
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            function()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        function()
    return graph.replay


@torch.no_grad()
def score(task: Task, runs: Runs, policy: Callable[[Tensor], Tensor]) -> Tensor:
    """Each run's mean reward for a step, with no time limit, from the same first states."""
    generator = torch.Generator().manual_seed(0)
    noise = 2 * torch.rand(_TEST_EPISODES, task.state_size, generator=generator) - 1
    state = task.start(noise.to(runs.device).expand(runs.count, -1, -1))
    total = torch.zeros(state.shape[:2], device=runs.device)
    running = torch.ones_like(total, dtype=torch.bool)
    for _ in range(_TEST_STEPS):
        state, reward, terminated = task.step(state, policy(task.observe(state)).clamp(-1, 1))
        total += reward.where(running, 0.0)
        running &= ~terminated
    return total.mean(1) / _TEST_STEPS
