"""LeRobot's own evaluation loop, with an untrained ACT policy, on a batched cart-pole."""

import gymnasium as gym
import pytest
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.factory import make_pre_post_processors
from lerobot.processor import PolicyProcessorPipeline
from lerobot.scripts.lerobot_eval import eval_policy

from gymvec_compat import wrap, wrappers
from gymvec_compat.tasks.cartpole import CartpoleEnv

GROUPS = ("agent_pos", "environment_state")


class Task(CartpoleEnv):
    """Its episodes last 2, 3 and 5 steps. Success is a start to the right of the middle."""

    def __init__(self, num_envs):
        super().__init__(num_envs, "cpu", max_episode_length=5)
        box = self.single_observation_space["policy"]
        self.single_observation_space = gym.spaces.Dict(dict.fromkeys(GROUPS, box))
        self.observation_space = gym.vector.utils.batch_space(
            self.single_observation_space, num_envs
        )
        self.task = self.task_description = [f"task {row}" for row in range(num_envs)]
        self.extras["is_success"] = torch.zeros(num_envs, dtype=torch.bool)
        self.starts = torch.zeros(num_envs)

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        self.starts[env_ids] = self.state[env_ids, 0]
        self.episode_length_buf[env_ids] = torch.tensor([3, 2, 0])[env_ids]

    def _get_observations(self):
        self.extras["is_success"] = (self.starts > 0) & (self.episode_length_buf == 5)
        return dict.fromkeys(GROUPS, self.state)


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_each_episode_has_its_own_seed_text_return_and_success(mode):
    config = ACTConfig(
        input_features={
            "observation.state": PolicyFeature(FeatureType.STATE, (4,)),
            "observation.environment_state": PolicyFeature(FeatureType.ENV, (4,)),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (1,))},
        **{"chunk_size": 2, "n_action_steps": 1, "dim_model": 16, "dim_feedforward": 16},
        device="cpu",
    )
    policy, texts = ACTPolicy(config), []
    select_action = policy.select_action
    policy.select_action = lambda batch: texts.append(batch["task"]) or select_action(batch)
    envs = wrap(Task(3), autoreset_mode=mode, array_type="numpy", wrappers=[wrappers.ClipAction])
    as_it_is = PolicyProcessorPipeline(steps=[])
    processors = (as_it_is, as_it_is, *make_pre_post_processors(config))

    episodes = eval_policy(envs, policy, *processors, n_episodes=9, start_seed=4)["per_episode"]

    alone = [CartpoleEnv(1, "cpu").reset(seed=seed)[0]["policy"][0, 0] for seed in range(4, 13)]
    expected = [bool(start > 0) for start in alone]
    assert len(set(expected)) == 2
    assert [each["success"] for each in episodes] == expected
    # LeRobot sums one step past an ending, which only a filler step leaves harmless.
    returns = [2, 3, 5] if mode == "NextStep" else [3, 4, 5]
    assert [each["sum_reward"] for each in episodes] == returns * 3
    assert texts[0] == ["task 0", "task 1", "task 2"]
