import gymnasium as gym
import torch

from gymvec_compat import register
from tests.helpers import step_through


def test_a_vector_source_that_takes_the_specs_limit_applies_it_itself(task_id):
    source = "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv"
    gym.register(task_id, vector_entry_point=source, max_episode_steps=3)
    register(task_id)
    envs = gym.make_vec(task_id, 2, autoreset_mode="NextStep")
    envs.reset(seed=0)
    results = step_through(envs, torch.tensor([0, 1]), 4)
    assert [bool(result[3].all()) for result in results] == [False, False, True, False]
