"""PPO in plain torch, in one process, or under torchrun with one simulator in each."""

import math
import os

import gymnasium as gym
import torch
from common import ShowProgress, parse_arguments
from torch import distributed, nn

import gymvec_compat

HORIZON, EPOCHS, MINIBATCHES = 32, 8, 4
DISCOUNT, TRACE_DECAY, CLIP = 0.99, 0.95, 0.2


class Agent(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.mean, self.value = network(inputs, outputs), network(inputs, 1)
        self.log_std = nn.Parameter(torch.zeros(outputs))

    def forward(self, obs):
        """The action's mean and spread, and the value."""
        return self.mean(obs), self.log_std.exp(), self.value(obs).squeeze(-1)


def network(inputs, outputs):
    return nn.Sequential(
        nn.Linear(inputs, 32), nn.ELU(), nn.Linear(32, 32), nn.ELU(), nn.Linear(32, outputs)
    )


def log_probability(actions, mean, std):
    return torch.distributions.Normal(mean, std).log_prob(actions).sum(-1)


@torch.no_grad()
def collect(envs, agent, obs):
    """One rollout as flat tensors, and the observation that the next one starts from."""
    steps = []
    for _ in range(HORIZON):
        mean, std, value = agent(obs)
        actions = mean + std * torch.randn_like(mean)
        next_obs, reward, terminated, truncated, info = envs.step(actions)
        # The true next observation: where a row ended, next_obs is of its next episode already.
        next_value = agent.value(info.get("final_obs", next_obs)).squeeze(-1)
        error = reward + DISCOUNT * next_value.where(~terminated, 0.0) - value
        log_prob = log_probability(actions, mean, std)
        steps.append((obs, actions, log_prob, value, error, terminated | truncated))
        obs = next_obs

    seen, actions, log_probs, values, advantages, ended = map(torch.stack, zip(*steps, strict=True))
    for step in reversed(range(HORIZON - 1)):
        advantages[step] += DISCOUNT * TRACE_DECAY * advantages[step + 1] * ~ended[step]
    returns = advantages + values
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    return [each.flatten(0, 1) for each in (seen, actions, log_probs, advantages, returns)], obs


def update(model, optimizer, rollout):
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(rollout[0]), device=rollout[0].device).chunk(MINIBATCHES):
            obs, actions, old_log_probs, advantages, returns = (each[rows] for each in rollout)
            mean, std, values = model(obs)
            ratio = (log_probability(actions, mean, std) - old_log_probs).exp()
            gain = torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
            optimizer.zero_grad()
            (0.5 * (values - returns).square().mean() - gain.mean()).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()


def join_processes(device):
    """This process's rank and device. Under torchrun, each process on a machine has its own GPU."""
    if "RANK" not in os.environ:
        return 0, device
    if device == "cpu" or not torch.cuda.is_available():
        distributed.init_process_group("gloo")
        return distributed.get_rank(), "cpu"
    device = f"cuda:{os.environ['LOCAL_RANK']}"
    torch.cuda.set_device(device)
    distributed.init_process_group("nccl")
    return distributed.get_rank(), device


def main(argv=None):
    args = parse_arguments(__doc__, argv, steps=3200)
    rank, device = join_processes(args.device)
    gymvec_compat.register(args.task)
    envs = gym.make_vec(
        args.task,
        args.num_envs,
        device=device,
        seed=args.seed + rank,
        obs_group="policy",
        action_bounds=(-1.0, 1.0),
        masked_resets=False,
    )
    with ShowProgress(envs, "torch", args, hidden=rank > 0) as envs:
        sizes = envs.single_observation_space.shape[0], envs.single_action_space.shape[0]
        agent = Agent(*sizes).to(envs.device)
        # DDP copies rank 0's weights to the others, and averages the gradients of all.
        model = (
            nn.parallel.DistributedDataParallel(agent) if distributed.is_initialized() else agent
        )
        optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
        obs, _ = envs.reset()
        for _ in range(math.ceil(args.steps / HORIZON)):
            rollout, obs = collect(envs, agent, obs)
            update(model, optimizer, rollout)

    if rank == 0:
        torch.save(agent.state_dict(), args.output / "torch.pt")
    if distributed.is_initialized():
        distributed.destroy_process_group()
    return agent, obs


if __name__ == "__main__":
    main()
