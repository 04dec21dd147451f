"""Three continuing tasks as pure functions of a state, whose last axis holds its numbers."""

import math
from typing import Protocol

import torch
from torch import Tensor


class Task(Protocol):
    state_size: int
    obs_size: int
    action_size: int

    def start(self, noise: Tensor) -> Tensor:
        """First states, from uniform noise between -1 and 1."""

    def observe(self, state: Tensor) -> Tensor: ...

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The next state, the reward and whether it terminated. Actions are from -1 to 1."""


class Pendulum:
    """Swing up a pendulum that the motor is too weak to lift. Costs only; never terminates."""

    state_size, obs_size, action_size = 2, 3, 1

    def start(self, noise: Tensor) -> Tensor:
        return torch.stack([math.pi * noise[..., 0], noise[..., 1]], dim=-1)

    def observe(self, state: Tensor) -> Tensor:
        angle, spin = state.unbind(-1)
        return torch.stack([angle.cos(), angle.sin(), spin / 4], dim=-1)

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (angle, spin), torque = state.unbind(-1), 2 * action[..., 0]
        cost = angle.square() + 0.1 * spin.square() + 0.001 * torque.square()
        spin = (spin + 0.05 * (15 * angle.sin() + 3 * torque)).clamp(-8, 8)
        angle = (angle + 0.05 * spin + math.pi) % (2 * math.pi) - math.pi
        never = torch.zeros_like(cost, dtype=torch.bool)
        return torch.stack([angle, spin], dim=-1), -cost / 10, never


class Cartpole:
    """Balance a pole near the middle of a rail. Terminates when it falls or leaves the rail."""

    state_size, obs_size, action_size = 4, 4, 1

    def start(self, noise: Tensor) -> Tensor:
        position, velocity, angle, spin = noise.unbind(-1)
        return torch.stack([1.5 * position, 0.5 * velocity, 0.2 * angle, 0.5 * spin], dim=-1)

    def observe(self, state: Tensor) -> Tensor:
        position, velocity, angle, spin = state.unbind(-1)
        return torch.stack([position, velocity, 4 * angle, spin], dim=-1)

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        _, velocity, angle, spin = state.unbind(-1)
        sin, cos = angle.sin(), angle.cos()
        push = (10 * action[..., 0] + 0.05 * spin.square() * sin) / 1.1
        spin_rate = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - cos.square() / 11))
        rates = torch.stack([velocity, push - spin_rate * cos / 22, spin, spin_rate], dim=-1)
        state = state + 0.02 * rates
        position, angle = state[..., 0] / 2.4, state[..., 2] / 0.6
        reward = 1 - 0.5 * position.square() - 0.5 * angle.square()
        return state, reward, (position.abs() > 1) | (angle.abs() > 1)


class Cruise:
    """Bring a heavy body from rest to a commanded velocity, and hold it against drag.

    As in locomotion, an episode starts far from the states in which it spends its time.
    """

    state_size, obs_size, action_size = 4, 4, 2

    def start(self, noise: Tensor) -> Tensor:
        return torch.cat([torch.zeros_like(noise[..., :2]), noise[..., 2:]], dim=-1)

    def observe(self, state: Tensor) -> Tensor:
        return state.clone()

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        velocity, command = state[..., :2], state[..., 2:]
        velocity = velocity + 0.03 * action - 0.01 * velocity
        tracking = (-4 * (velocity - command).square().sum(-1)).exp()
        reward = tracking - 0.2 * action.square().sum(-1)
        never = torch.zeros_like(reward, dtype=torch.bool)
        return torch.cat([velocity, command], dim=-1), reward, never


TASKS: dict[str, Task] = {"Pendulum": Pendulum(), "Cart-pole": Cartpole(), "Cruise": Cruise()}
