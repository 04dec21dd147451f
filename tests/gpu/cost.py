"""The layer's cost on a mock with a quadruped's sizes and no physics."""

import gymnasium as gym
import numpy as np
import torch

from benchmarks.measure import seconds_per_call
from gymvec_compat import wrap
from tests.gpu.counting import count_waits
from tests.helpers import DISABLED, MODES

JOINTS, IMAGE = 12, (64, 64, 3)
#: Time-outs are spread evenly, so that with this many rows one ends in every step.
EPISODE = 1000
_REWARD_TERMS = 10


class Robot(gym.Env):
    """As Isaac Lab's direct tasks: four substeps, reward terms with logs, 48 noisy values."""

    def __init__(self, rows, device, has_camera):
        self.num_envs, self.device, self.extras = rows, device, {}
        self.max_episode_length = min(rows, EPISODE)
        shapes = {"policy": (4 * JOINTS,)} | ({"camera": IMAGE} if has_camera else {})
        boxes = {name: gym.spaces.Box(-np.inf, np.inf, shape) for name, shape in shapes.items()}
        self.single_observation_space = gym.spaces.Dict(boxes)
        self.single_action_space = gym.spaces.Box(-1.0, 1.0, (JOINTS,))
        with torch.device(device):
            self.joints, self.speeds, self.actions, self.base = (
                torch.zeros(rows, JOINTS) for _ in range(4)
            )
            self.sums = {f"term_{index}": torch.zeros(rows) for index in range(_REWARD_TERMS)}
            self.episode_length_buf = torch.zeros(rows, dtype=torch.long)
            self.reward_buf = torch.zeros(rows)
            self.reset_terminated = torch.zeros(rows, dtype=torch.bool)
            self.reset_time_outs = torch.zeros(rows, dtype=torch.bool)
            self.pixels = torch.zeros(rows, *IMAGE, dtype=torch.uint8) if has_camera else None

    def reset(self, *, seed=None, options=None):
        ids = torch.arange(self.num_envs, device=self.device)
        self._reset_idx(ids)
        self.episode_length_buf[:] = ids % self.max_episode_length
        return self._get_observations(), self.extras

    def step(self, actions):
        self.actions[:] = actions
        for _ in range(4):
            self.speeds += 0.1 * (self.actions - self.joints - self.speeds)
            self.joints += 0.1 * self.speeds
        self.base.lerp_(self.speeds, 0.1)
        self.episode_length_buf += 1
        self.reward_buf.zero_()
        for weight, total in enumerate(self.sums.values()):
            term = (-weight * self.joints.square().sum(1)).exp()
            total += term
            self.reward_buf += term
        self.reset_terminated[:] = self.base[:, 0].abs() > 10
        self.reset_time_outs[:] = self.episode_length_buf >= self.max_episode_length
        if len(ids := (self.reset_terminated | self.reset_time_outs).nonzero()[:, 0]):
            self._reset_idx(ids)
        obs = self._get_observations()
        return obs, self.reward_buf, self.reset_terminated, self.reset_time_outs, self.extras

    def _reset_idx(self, env_ids):
        self.extras["log"] = {name: total[env_ids].mean() for name, total in self.sums.items()}
        self.joints[env_ids] = torch.rand(len(env_ids), JOINTS, device=self.device)
        for each in (self.speeds, self.base, self.episode_length_buf, *self.sums.values()):
            each.index_fill_(0, env_ids, 0)

    def _get_observations(self):
        state = torch.cat([self.base, self.joints, self.speeds, self.actions], dim=1)
        obs = {"policy": state + 0.01 * torch.rand_like(state)}
        return obs if self.pixels is None else obs | {"camera": self.pixels / 255}


def _stepper(envs, actions):
    def step():
        _, _, terminated, truncated, _ = envs.step(actions)
        if getattr(envs, "autoreset_mode", None) is DISABLED:
            envs.reset(options={"reset_mask": terminated | truncated})

    envs.reset()
    return step


def costs(device, rows, rounds):
    """For each task and mode: bare seconds, the ratio to those, and waits bare and converted."""
    actions = torch.zeros(rows, JOINTS, device=device)
    for name, has_camera in (("state", False), ("images", True)):
        bare = _stepper(Robot(rows, device, has_camera), actions)
        for mode in MODES:
            ours = _stepper(wrap(Robot(rows, device, has_camera), autoreset_mode=mode), actions)
            seconds = seconds_per_call({"bare": bare, "ours": ours}, rounds, batch=rounds)
            # The least is that of a usual step, in which the layer does not check itself.
            waits = (min(count_waits(step) for _ in range(3)) for step in (bare, ours))
            yield name, mode.value, seconds["bare"], seconds["ours"] / seconds["bare"], *waits
