"""PPO for all runs at once."""

import torch
from torch import Tensor, nn

from benchmarks.final_observation_study.runs import DISCOUNT, Envs, Networks, Runs, adam
from benchmarks.final_observation_study.tasks import Task

_ROWS, _HORIZON, _EPOCHS, _MINIBATCHES = 64, 32, 5, 4
_TRACE_DECAY, _CLIP, _RATE = 0.95, 0.2, 1e-3
# Keeps values within a range that the network reaches quickly.
_REWARD_SCALE = 0.1


class PPO:
    iterations = 300
    transitions_per_iteration = _ROWS * _HORIZON

    def __init__(self, task: Task, runs: Runs, iterations: int) -> None:
        self._runs, self._envs = runs, Envs(task, runs, _ROWS)
        self.policy = Networks(runs, task.obs_size, task.action_size)
        self._value = Networks(runs, task.obs_size, 1)
        self._log_std = nn.Parameter(
            torch.zeros(runs.count, 1, task.action_size, device=runs.device)
        )
        parameters = [*self.policy.parameters(), *self._value.parameters(), self._log_std]
        self._optimizer = adam(parameters, _RATE)

    def iterate(self) -> None:
        rollout = self._collect()
        for _ in range(_EPOCHS):
            for rows in self._runs.rand(_ROWS * _HORIZON).argsort(1).chunk(_MINIBATCHES, 1):
                self._update(*(each[self._runs.index, rows] for each in rollout))

    @torch.no_grad()
    def _collect(self) -> list[Tensor]:
        steps = []
        for _ in range(_HORIZON):
            obs = self._envs.observe()
            mean = self.policy(obs)
            action = mean + self._log_std.exp() * self._runs.randn(*mean.shape[1:])
            steps.append((obs, action, self._log_prob(action, mean), *self._envs.step(action)))
        obs, actions, log_probs, rewards, next_obs, bootstraps, ended = (
            torch.cat(each, dim=1) for each in zip(*steps, strict=True)
        )
        values, next_values = self._value(obs)[..., 0], self._value(next_obs)[..., 0]
        advantages = _REWARD_SCALE * rewards + DISCOUNT * bootstraps * next_values - values
        # For every target, the trace stops where an episode ends.
        by_step, goes_on = advantages.split(_ROWS, dim=1), (~ended).split(_ROWS, dim=1)
        for step in reversed(range(_HORIZON - 1)):
            by_step[step].add_(DISCOUNT * _TRACE_DECAY * goes_on[step] * by_step[step + 1])
        centred = advantages - advantages.mean(1, keepdim=True)
        scaled = centred / (advantages.std(1, keepdim=True) + 1e-8)
        return [obs, actions, log_probs, scaled, advantages + values]

    def _update(
        self, obs: Tensor, actions: Tensor, log_probs: Tensor, advantages: Tensor, returns: Tensor
    ) -> None:
        ratio = (self._log_prob(actions, self.policy(obs)) - log_probs).exp()
        gain = torch.minimum(ratio * advantages, ratio.clamp(1 - _CLIP, 1 + _CLIP) * advantages)
        loss = (self._value(obs)[..., 0] - returns).square() - gain
        self._optimizer.zero_grad()
        loss.mean(1).sum().backward()
        self._optimizer.step()

    def _log_prob(self, action: Tensor, mean: Tensor) -> Tensor:
        """Without the constant, which cancels in the ratio."""
        return (-0.5 * ((action - mean) / self._log_std.exp()).square() - self._log_std).sum(-1)
