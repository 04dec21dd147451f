"""One real ManiSkill env on PhysX's CPU backend. It has no visuals, so it needs no Vulkan."""

import gymnasium as gym
import sapien
import torch
from mani_skill.agents.base_agent import BaseAgent
from mani_skill.agents.controllers import PDJointPosControllerConfig
from mani_skill.envs.sapien_env import BaseEnv
from mani_skill.utils.registration import register_env
from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

from tests_real.simulators.tasks import LIMIT, Trail, start_of

TASK_ID = "TestCart-v1"
GROUP = None
ROWS = 1


class Cart(BaseAgent):
    uid = "test_cart"

    @property
    def _controller_configs(self):
        slider = PDJointPosControllerConfig(
            ["slider"], -0.1, 0.1, stiffness=2000, damping=50, use_delta=True, use_target=True
        )
        return {"pd_joint_target_delta_pos": {"slider": slider, "balance_passive_force": False}}

    def _load_articulation(self, initial_pose=None):
        builder = self.scene.create_articulation_builder()
        builder.set_name(self.uid)
        rail = builder.create_link_builder()
        rail.set_name("rail")
        cart = builder.create_link_builder(rail)
        cart.set_name("cart")
        cart.set_joint_name("slider")
        cart.set_joint_properties("prismatic", [[-2, 2]], sapien.Pose(), sapien.Pose())
        cart.add_box_collision(half_size=[0.05] * 3)
        builder.initial_pose = sapien.Pose()
        self.robot = builder.build(fix_root_link=True)
        self.robot_link_names = [link.name for link in self.robot.get_links()]


class CartTask(BaseEnv):
    """The task, given an agent whose robot has ``get_qpos`` and ``set_qpos``."""

    def _initialize_episode(self, env_idx, options):
        start = 0.05 * torch.rand(len(env_idx), 1) if self.noisy else start_of(env_idx)
        self.agent.robot.set_qpos(start + options.get("offset", 0.0))
        if not hasattr(self, "trail"):
            self.trail, self.evaluations = Trail(self.num_envs), torch.zeros(self.num_envs)
        self.trail.clear(env_idx)
        self.evaluations[env_idx] = 0

    def evaluate(self):
        position = self.agent.robot.get_qpos()[:, 0]
        self.evaluations += 1
        return {"success": position > 0.15, "fail": position < -0.15, "position": position}

    def _get_obs_extra(self, info):
        position = self.agent.robot.get_qpos()
        if self.noisy:
            return {"noisy": position + 0.1 * torch.rand_like(position)}
        return {"trail": self.trail.push(position), "evaluations": self.evaluations[:, None] + 0}

    def compute_normalized_dense_reward(self, obs, action, info):
        return 1 + info["position"]


@register_env(TASK_ID, max_episode_steps=LIMIT, obs_mode="state_dict", render_backend="none")
class RealCartTask(CartTask):
    def __init__(self, noisy=True, **keywords):
        self.noisy = noisy
        super().__init__(robot_uids=Cart, **keywords)

    def _load_scene(self, options):
        pass


def make(noisy=False, rows=ROWS):
    return gym.make(TASK_ID, noisy=noisy, num_envs=rows)


def reset(env, seed):
    # ManiSkill seeds a fork of torch's generator, and later resets draw from the real one.
    torch.manual_seed(seed)
    return env.reset(seed=seed)[0]


def step_on(env, actions):
    return env.step(actions)[:4]


def reset_rows(env, ids):
    return env.reset(options={"env_idx": ids})[0]


def autoreset(env):
    vector = ManiSkillVectorEnv(env)
    return lambda actions: vector.step(actions)[:4]
