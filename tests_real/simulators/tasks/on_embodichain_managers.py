"""EmbodiChain's real ``EmbodiedEnv``, with its event and observation managers, on the same fake."""

from tests_real.simulators.tasks.on_embodichain import (  # isort: split
    CartParts,
    autoreset,
    reset,
    reset_rows,
    step_on,
)

import torch
from embodichain.lab.gym.envs import EmbodiedEnv, EmbodiedEnvCfg
from embodichain.lab.gym.envs.managers import EventCfg, Functor, ObservationCfg

from tests_real.simulators.tasks import LIMIT, ROWS, Trail, start_of

__all__ = ["GROUP", "autoreset", "make", "reset", "reset_rows", "step_on"]

GROUP = None


class CartTask(CartParts, EmbodiedEnv):
    def _prepare_scene(self, **keywords):
        pass

    def compute_task_state(self, **keywords):
        position = self.robot.qpos[:, 0]
        return position > 0.15, position < -0.15, {"position": position}


def place(env, env_ids, noisy):
    env.robot.qpos[env_ids] = 0.05 * torch.rand(len(env_ids), 1) if noisy else start_of(env_ids)
    if not noisy:
        # EmbodiChain 0.3.2 never calls an observation functor's own reset.
        env.observation_manager.get_functor_cfg("extra").func.trail.clear(env_ids)


def nudge(env, env_ids):
    env.robot.qpos[env_ids] += 0.002


def add_noise(env, obs):
    return env.robot.qpos + 0.1 * torch.rand_like(env.robot.qpos)


class TrailFunctor(Functor):
    def __init__(self, cfg, env):
        super().__init__(cfg, env)
        self.trail = Trail(env.num_envs)

    def __call__(self, env, obs):
        return self.trail.push(env.robot.qpos)


def make(noisy=False, rows=ROWS):
    cfg = EmbodiedEnvCfg(num_envs=rows, max_episode_steps=LIMIT, enable_sensor=False)
    cfg.events = {
        "place": EventCfg(func=place, mode="reset", params={"noisy": noisy}),
        "nudge": EventCfg(func=nudge, mode="interval", interval_step=2),
    }
    extra = ObservationCfg(func=add_noise if noisy else TrailFunctor, mode="add", name="extra")
    cfg.observations = {"extra": extra}
    return CartTask(cfg)
