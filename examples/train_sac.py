"""SAC in plain torch, with a replay buffer on the simulator's device, n-step returns, and a critic
that sees the task's ``critic`` group. For any id with Box actions and flat observations."""

import copy
import math

import torch
from common import ShowProgress, parse_arguments
from torch import nn

import gymvec_compat

BUFFER_STEPS, BATCH, WARM_UP, UPDATES = 512, 256, 10, 2
N_STEPS, DISCOUNT, POLYAK, REWARD_SCALE = 3, 0.99, 0.1, 10.0
#: What an action of 1 becomes. A legged robot's position targets need about 4.
ACTION_SCALE = 1.0


class ReplayBuffer:
    """A ring of the latest steps of all rows. Each stores its own next observation."""

    def __init__(self, capacity):
        self.capacity, self.count, self.data = capacity, 0, {}

    def add(self, **step):
        for name, value in step.items():
            if name not in self.data:
                self.data[name] = value.new_zeros(self.capacity, *value.shape)
            self.data[name][self.count % self.capacity] = value
        self.count += 1

    def sample(self, size, n_steps=N_STEPS):
        """Up to ``n_steps`` in a row. They stop at an episode's end, and at the newest step."""
        data, device = self.data, self.data["reward"].device
        start = torch.randint(
            max(0, self.count - self.capacity), self.count, (size,), device=device
        )
        rows = torch.randint(data["reward"].shape[1], (size,), device=device)

        def at(name, step):
            return data[name][step % self.capacity, rows]

        last, reward = start, at("reward", start)
        for age in range(1, n_steps):
            goes_on = ~at("ended", last) & (last + 1 < self.count)
            last = last + goes_on
            reward = reward + (DISCOUNT**age * at("reward", last)).where(goes_on, 0.0)
        # Only a termination has no future. After a time-out, the final observation is valued.
        discount = DISCOUNT ** (last - start + 1) * ~at("terminated", last)
        batch = {name: at(name, start) for name in ("obs", "state", "action")}
        batch |= {name: at(name, last) for name in ("next_obs", "next_state")}
        return batch | {"reward": reward, "discount": discount}


def network(inputs, outputs):
    def hidden(size):
        return nn.Linear(size, 128), nn.LayerNorm(128), nn.SiLU()

    return nn.Sequential(*hidden(inputs), *hidden(128), nn.Linear(128, outputs))


class Agent(nn.Module):
    def __init__(self, obs_size, state_size, action_size):
        super().__init__()
        self.actor = network(obs_size, 2 * action_size)
        self.critics = nn.ModuleList(network(state_size + action_size, 1) for _ in range(2))
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(0.01)))
        self.optimizer = torch.optim.Adam(self.parameters(), lr=1e-3)

    def act(self, obs):
        """An action between -1 and 1, and its log-probability."""
        mean, log_std = self.actor(obs).chunk(2, dim=1)
        normal = torch.distributions.Normal(mean, log_std.clamp(-5, 0).exp(), validate_args=False)
        action = (sample := normal.rsample()).tanh()
        return action, (normal.log_prob(sample) - torch.log(1 + 1e-6 - action.square())).sum(1)

    def learn(self, batch):
        def values(critics, state, action):
            return torch.cat([critic(torch.cat([state, action], 1)) for critic in critics], 1)

        def descend(loss, parameters):
            self.optimizer.zero_grad()
            loss.backward(inputs=list(parameters))
            self.optimizer.step()

        temperature = self.log_temperature.detach().exp()
        with torch.no_grad():
            action, log_prob = self.act(batch["next_obs"])
            future = values(self.targets, batch["next_state"], action).amin(1)
            target = batch["reward"] + batch["discount"] * (future - temperature * log_prob)
        error = values(self.critics, batch["state"], batch["action"]) - target[:, None]
        descend(error.square().mean(), self.critics.parameters())

        action, log_prob = self.act(batch["obs"])
        loss = temperature * log_prob - values(self.critics, batch["state"], action).amin(1)
        loss += self.log_temperature * (action.shape[1] - log_prob.detach())
        descend(loss.mean(), [*self.actor.parameters(), self.log_temperature])
        for old, new in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
            old.lerp_(new.detach(), POLYAK)


def inputs(obs):
    """What the actor sees, and what the critic sees. mjlab calls the first ``actor``."""
    if not isinstance(obs, dict):
        return obs, obs
    seen = obs["policy"] if "policy" in obs else obs["actor"]
    return seen, obs.get("critic", seen)


def collect(envs, agent, buffer, obs):
    """Takes one step and stores it. Returns the observation to act on next."""
    seen, state = inputs(obs)
    with torch.no_grad():
        action, _ = agent.act(seen)
    obs, reward, terminated, truncated, info = envs.step(ACTION_SCALE * action)
    # Where a row ended, obs is of its next episode already. final_obs is right for every row.
    next_obs, next_state = inputs(info.get("final_obs", obs))
    buffer.add(
        obs=seen,
        state=state,
        action=action,
        reward=REWARD_SCALE * reward,
        next_obs=next_obs,
        next_state=next_state,
        terminated=terminated | (truncated & getattr(envs.unwrapped, "finite_horizon", False)),
        ended=terminated | truncated,
    )
    return obs


def main(argv=None):
    args = parse_arguments(__doc__, argv, steps=1000)
    options = {"device": args.device, "seed": args.seed, "masked_resets": False}
    envs = gymvec_compat.make_vec(args.task, args.num_envs, **options)
    with ShowProgress(envs, "sac", args) as envs:
        obs, _ = envs.reset()
        sizes = *(each.shape[1] for each in inputs(obs)), envs.single_action_space.shape[0]
        agent, buffer = Agent(*sizes).to(envs.device), ReplayBuffer(BUFFER_STEPS)
        for step in range(args.steps):
            obs = collect(envs, agent, buffer, obs)
            for _ in range(UPDATES if step >= WARM_UP else 0):
                agent.learn(buffer.sample(max(BATCH, args.num_envs)))
    torch.save(agent.state_dict(), args.output / "sac.pt")
    return agent


if __name__ == "__main__":
    main()
