"""Isaac Lab's Cartpole, which notes what it really goes through."""

from contextlib import contextmanager

import torch
from isaaclab_tasks.core.cartpole.cartpole_direct_env import CartpoleEnv
from isaaclab_tasks.utils import parse_env_cfg

from tests.trainers.counters import STEPS, Truth

NUM_ENVS, EPISODE_STEPS = 16, 4


class Witness(CartpoleEnv):
    """Of every four rows, one also terminates as it times out, and one a step earlier."""

    latest = None

    def __init__(self, cfg, **kwargs):
        cfg.episode_length_s = (EPISODE_STEPS - 0.5) * cfg.sim.dt * cfg.decimation
        self.starts, self.ends = [], []
        super().__init__(cfg, **kwargs)
        Witness.latest = self

    def truth(self):
        final, reward, terminated, timed_out = map(torch.stack, zip(*self.ends, strict=True))
        assert len(final) == STEPS
        starts = torch.stack([*self.starts, self._observe()])
        return Truth(starts[:-1], final, starts[1:], reward, terminated, timed_out & ~terminated)

    def _observe(self):
        return CartpoleEnv._get_observations(self)["policy"]

    def _pre_physics_step(self, actions):
        self.starts.append(self._observe())
        super()._pre_physics_step(actions)

    def _get_dones(self):
        terminated, timed_out = super()._get_dones()
        kind, is_late = torch.arange(NUM_ENVS) % 4, self.episode_length_buf >= EPISODE_STEPS - 1
        return terminated | (timed_out & (kind == 2)) | (is_late & (kind == 3)), timed_out

    def _get_rewards(self):
        reward = super()._get_rewards()
        flags = self.reset_terminated.clone(), self.reset_time_outs.clone()
        self.ends.append((self._observe(), reward.clone(), *flags))
        return reward


class Diverging(Witness):
    """Half of the ended rows have blown up, which the bare env hides by its reset."""

    def _get_observations(self):
        obs = super()._get_observations()["policy"]
        row = torch.arange(NUM_ENVS)
        has_ended = self.reset_buf & (self.episode_length_buf > 0) & (row < NUM_ENVS // 2)
        blown_up = torch.tensor([torch.nan, torch.inf, -1e30])[row % 3, None]
        return {"policy": blown_up.where(has_ended[:, None], obs)}


@contextmanager
def witnessed_cartpole(kind=Witness, **settings):
    """The env, and a function that gives its truth."""
    cfg = parse_env_cfg("Isaac-Cartpole-Direct", device="cpu", num_envs=NUM_ENVS)
    cfg.seed = 0
    for name, value in settings.items():
        setattr(cfg, name, value)
    env = kind(cfg)
    try:
        yield env, env.truth
    finally:
        env.close()
