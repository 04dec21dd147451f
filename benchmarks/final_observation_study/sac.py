"""SAC for all runs at once."""

import copy
import math

import torch
from torch import Tensor, nn

from benchmarks.final_observation_study.runs import DISCOUNT, Envs, Networks, Runs, adam
from benchmarks.final_observation_study.tasks import Task

_ROWS, _BATCH, _RANDOM_STEPS = 16, 128, 100
_RATE, _TRACKING, _FIRST_TEMPERATURE = 1e-3, 0.01, 0.1


class SAC:
    iterations = 12_000
    transitions_per_iteration = _ROWS

    def __init__(self, task: Task, runs: Runs, iterations: int) -> None:
        self._runs, self._envs, self._action_size = runs, Envs(task, runs, _ROWS), task.action_size
        self._actor = Networks(runs, task.obs_size, 2 * task.action_size)
        inputs = task.obs_size + task.action_size
        self._critics = nn.ModuleList(Networks(runs, inputs, 1) for _ in range(2))
        self._targets = copy.deepcopy(self._critics).requires_grad_(False)
        first = torch.full((runs.count, 1), math.log(_FIRST_TEMPERATURE), device=runs.device)
        self._log_temperature = nn.Parameter(first)
        self._actor_parameters = [*self._actor.parameters(), self._log_temperature]
        self._actor_optimizer = adam(self._actor_parameters, _RATE)
        self._critic_optimizer = adam(list(self._critics.parameters()), _RATE)

        # The replay buffer keeps every transition.
        self._columns = [task.obs_size, task.action_size, 1, task.obs_size, 1]
        size = (runs.count, (_RANDOM_STEPS + iterations) * _ROWS, sum(self._columns))
        self._buffer = torch.zeros(size, device=runs.device)
        self._next_slots = torch.arange(_ROWS, device=runs.device)
        for _ in range(_RANDOM_STEPS):
            self._act(2 * runs.rand(_ROWS, task.action_size) - 1)

    def policy(self, obs: Tensor) -> Tensor:
        return self._actor(obs)[..., : self._action_size].tanh()

    def iterate(self) -> None:
        with torch.no_grad():
            self._act(self._sample(self._envs.observe())[0])
        stored = self._next_slots[0]
        slots = (self._runs.rand(_BATCH) * stored).long().minimum(stored - 1)
        batch = self._buffer[self._runs.index, slots]
        obs, action, reward, next_obs, bootstraps = batch.split(self._columns, dim=-1)
        temperature = self._log_temperature.detach().exp()

        with torch.no_grad():
            next_action, log_prob = self._sample(next_obs)
            next_value = _values(self._targets, next_obs, next_action).amin(0)
            next_value -= temperature * log_prob
            target = reward[..., 0] + DISCOUNT * bootstraps[..., 0] * next_value
        self._critic_optimizer.zero_grad()
        (_values(self._critics, obs, action) - target).square().mean(-1).sum().backward()
        self._critic_optimizer.step()

        action, log_prob = self._sample(obs)
        loss = temperature * log_prob - _values(self._critics, obs, action).amin(0)
        loss = loss - self._log_temperature * (log_prob.detach() - self._action_size)
        self._actor_optimizer.zero_grad()
        loss.mean(-1).sum().backward(inputs=self._actor_parameters)
        self._actor_optimizer.step()

        for slow, fast in zip(self._targets.parameters(), self._critics.parameters(), strict=True):
            slow.lerp_(fast.detach(), _TRACKING)

    def _act(self, action: Tensor) -> None:
        obs = self._envs.observe()
        reward, next_obs, bootstraps, _ = self._envs.step(action)
        row = torch.cat([obs, action, reward[..., None], next_obs, bootstraps[..., None]], dim=-1)
        self._buffer.index_copy_(1, self._next_slots, row)
        self._next_slots += _ROWS

    def _sample(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self._actor(obs).chunk(2, dim=-1)
        log_std, noise = log_std.clamp(-5, 2), self._runs.randn(*mean.shape[1:])
        unbounded = mean + log_std.exp() * noise
        log_slope = 2 * (math.log(2) - unbounded - nn.functional.softplus(-2 * unbounded))
        log_density = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std
        return unbounded.tanh(), (log_density - log_slope).sum(-1)


def _values(critics: nn.ModuleList, obs: Tensor, action: Tensor) -> Tensor:
    inputs = torch.cat([obs, action], dim=-1)
    return torch.stack([critic(inputs)[..., 0] for critic in critics])
