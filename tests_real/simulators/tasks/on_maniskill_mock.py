"""Several rows under ManiSkill's real ``reset`` and ``step``. The scene and agent are mocks.

ManiSkill batches only on a GPU. The mocks follow its source: a write to the robot, and a reset of
the controller's target, reach the rows of ``scene._reset_mask``.
"""

from types import SimpleNamespace

import gymnasium as gym
import torch
from mani_skill.envs.utils.observations import parse_obs_mode_to_struct
from mani_skill.utils.registration import TimeLimitWrapper

from tests_real.simulators.tasks import LIMIT, ROWS
from tests_real.simulators.tasks.on_maniskill import (
    CartTask,
    autoreset,
    reset,
    step_on,
)

__all__ = ["GROUP", "autoreset", "make", "reset", "reset_rows", "step_on"]

GROUP = None


class Scene:
    def __init__(self, rows):
        self.actors, self.articulations = {}, {}
        self._reset_mask = torch.ones(rows, dtype=torch.bool)
        self.qpos, self.target = torch.zeros(rows, 1), torch.zeros(rows, 1)

    def step(self):
        self.qpos += 0.7 * (self.target - self.qpos)

    def get_qpos(self):
        return self.qpos

    def set_qpos(self, qpos):
        self.qpos[self._reset_mask] = qpos

    def reset_target(self):
        self.target[self._reset_mask] = self.qpos[self._reset_mask]


class MockCartTask(CartTask):
    gpu_sim_enabled = False

    def __init__(self, rows, noisy):
        self.num_envs, self.noisy, self.device = rows, noisy, torch.device("cpu")
        self.reconfiguration_freq = self._reconfig_counter = 0
        self._enhanced_determinism, self._main_seed, self._viewer = False, None, None
        self._obs_mode, self._reward_mode = "state_dict", "normalized_dense"
        self.obs_mode_struct = parse_obs_mode_to_struct("state_dict")
        self._sim_device, self._sim_steps_per_control = SimpleNamespace(is_cuda=lambda: False), 1
        self._elapsed_steps = torch.zeros(rows, dtype=torch.int32)
        scene = self.scene = Scene(rows)
        self.agent = SimpleNamespace(
            robot=scene,
            controller=SimpleNamespace(reset=scene.reset_target),
            reset=lambda: None,
            before_simulation_step=lambda: None,
            set_action=lambda action: scene.target.add_(0.1 * action),
            get_proprioception=lambda: {"qpos": scene.qpos},
        )
        self.single_action_space = self._orig_single_action_space = gym.spaces.Box(-1, 1, (1,))
        self.action_space = gym.vector.utils.batch_space(self.single_action_space, rows)
        self._init_raw_obs = self.reset(seed=2022)[0]
        assert self.observation_space


def make(noisy=False, rows=ROWS):
    return TimeLimitWrapper(MockCartTask(rows, noisy), LIMIT)


def reset_rows(env, ids):
    """ManiSkill's own, but that the other rows keep the controller targets which it would drop."""
    scene = env.unwrapped.scene
    targets = scene.target.clone()
    obs = env.reset(options={"env_idx": ids})[0]
    scene.target.copy_(targets.index_copy(0, ids, scene.target[ids]))
    return obs
