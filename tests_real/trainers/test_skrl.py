import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from skrl.agents.torch.a2c import A2C_RNN
from skrl.agents.torch.ppo import PPO, PPO_RNN
from skrl.agents.torch.rpo import RPO_RNN
from skrl.agents.torch.sac import SAC
from skrl.agents.torch.trpo import TRPO_RNN
from skrl.envs.wrappers.torch import Wrapper, wrap_env
from skrl.memories.torch import RandomMemory
from skrl.models.torch import DeterministicMixin, GaussianMixin, Model
from skrl.trainers.torch import SequentialTrainer
from skrl.utils import set_seed
from skrl.utils.spaces.torch import unflatten_tensorized_space

from gymvec_compat import UnsupportedError, wrap
from gymvec_compat.testing.mocks import CounterTask, SameStepCounterEnv
from gymvec_compat.trainers import to_skrl
from gymvec_compat.trainers.skrl import use_final_obs
from tests.helpers import assert_same
from tests.trainers.counters import FORMS, STEPS, TASK, bare, counter_truth
from tests_real.trainers import probes

TRUTH = counter_truth()


class Policy(GaussianMixin, Model):
    def __init__(self, **sizes):
        Model.__init__(self, **sizes)
        GaussianMixin.__init__(self)
        self.mean = torch.nn.Linear(self.num_observations, self.num_actions)
        self.log_std = torch.nn.Parameter(torch.zeros(self.num_actions))

    def compute(self, inputs, role):
        return self.mean(inputs["observations"]), {"log_std": self.log_std}


class Critic(DeterministicMixin, Model):
    """Sees the states only."""

    def __init__(self, **sizes):
        Model.__init__(self, **sizes)
        DeterministicMixin.__init__(self)
        self.value = torch.nn.Linear(self.num_states, 1)

    def compute(self, inputs, role):
        return self.value(inputs["states"]) + inputs.get("taken_actions", 0), {}


def make_agent(kind, env, rows=None, critic=Critic, **cfg):
    sizes = {
        name: getattr(env, name)
        for name in ("observation_space", "state_space", "action_space", "device")
    }
    roles = (
        ["critic_1", "critic_2", "target_critic_1", "target_critic_2"] if kind is SAC else ["value"]
    )
    models = {"policy": Policy(**sizes)} | {role: critic(**sizes) for role in roles}
    memory = RandomMemory(memory_size=STEPS, num_envs=rows or env.num_envs, device=env.device)
    cfg["experiment"] = {"write_interval": 0, "checkpoint_interval": 0}
    return kind(models=models, memory=memory, cfg=cfg, **sizes)


def train(env, agents, **keywords):
    cfg = {"timesteps": STEPS, "disable_progressbar": True, "close_environment_at_exit": False}
    SequentialTrainer(env=env, agents=agents, cfg=cfg, **keywords).train()


def test_ppo_by_hand_bootstraps_from_final_states():
    env = to_skrl(bare())
    agent = make_agent(PPO, env, rollouts=STEPS, learning_rate=0.0, time_limit_bootstrap=True)
    with warnings.catch_warnings(action="error"):
        assert use_final_obs(agent) is agent
    train(env, agent)
    assert probes.verdict(probes.read_skrl_ppo(agent), TRUTH) == probes.exact(TRUTH)


def test_sac_by_hand_stores_final_observations_and_states():
    env = to_skrl(bare())
    agent = make_agent(SAC, env, batch_size=8)
    train(env, agent)
    assert probes.verdict(probes.read_skrl_sac(agent), TRUTH) == probes.exact(TRUTH)
    stored = agent.memory.get_tensor_by_name
    assert_same(stored("next_states"), TRUTH.final[..., :1].repeat(1, 1, 3))
    assert_same(stored("observations"), TRUTH.previous)


def test_the_bootstrap_is_turned_on_for_our_envs_only():
    theirs = wrap_env(gym.make_vec("Pendulum-v1", 2, "sync"))
    assert type(theirs).__name__ == "GymnasiumWrapper"
    for env, is_on in [(to_skrl(bare()), True), (theirs, False)]:
        runner = probes.SkrlRunner(env, probes.skrl_config())
        given = runner.agent.cfg
        runner.run()
        assert (runner.agent.cfg.time_limit_bootstrap, given.time_limit_bootstrap) == (is_on, False)


class SummingCritic(Critic):
    """Its value is the sum of the counts that the episode has shown."""

    def get_specification(self):
        return {"rnn": {"sequence_length": 1, "sizes": [(1, len(TASK.lengths), 1)]}}

    def compute(self, inputs, role):
        total = inputs["rnn"][0] + inputs["states"][None, :, :1]
        return total[0].clone(), {"rnn": [total]}


@pytest.mark.parametrize("kind", [PPO_RNN, A2C_RNN, RPO_RNN, TRPO_RNN])
def test_a_recurrent_critic_values_the_final_state_after_its_own_episode(kind):
    env = to_skrl(bare())
    settings = {"rollouts": 99, "discount_factor": 0.5, "rewards_shaper": lambda r, *_: 3 * r}
    agent = make_agent(kind, env, critic=SummingCritic, **settings)
    train(env, agent)
    rewards, values, returns_stop = (
        agent.memory.get_tensor_by_name(name)[..., 0]
        for name in ("rewards", "values", "terminated")
    )
    final, previous = (n[..., 0] * (n[..., 0] + 1) / 2 for n in (TRUTH.final, TRUTH.previous))
    assert_same(rewards, 3 + 0.5 * final * TRUTH.timed_out)
    assert_same(values, previous)
    assert returns_stop.equal(TRUTH.terminal | TRUTH.timed_out)


def test_agents_with_scopes_get_their_own_rows():
    env = to_skrl(bare())
    agents = [make_agent(SAC, env, rows=rows, learning_starts=STEPS) for rows in (2, 4)]
    train(env, agents, scopes=[2, 4])
    stored = [each.memory.get_tensor_by_name("next_observations") for each in agents]
    assert_same(torch.cat(stored, dim=1), TRUTH.final)


@pytest.mark.parametrize(
    "form", ["torch, SameStep", "NumPy, NextStep", "wrappers, Disabled", "foreign wrapper"]
)
@pytest.mark.parametrize("probe", [probes.skrl_ppo, probes.skrl_sac])
def test_skrls_own_wrap_env(probe, form):
    make, truth = FORMS[form]
    assert probes.verdict(probe(wrap_env(make())), truth) == probes.exact(truth)


def test_wrap_env_leaves_an_adapter_as_it_is_and_refuses_other_frameworks():
    from skrl.envs.wrappers import warp

    assert wrap_env(env := to_skrl(bare())) is env
    with pytest.raises(UnsupportedError, match="torch agents"):
        warp.wrap_env(wrap(bare()))


@pytest.mark.parametrize("first", ["skrl.envs.wrappers.torch.gymnasium_envs", "gymvec_compat"])
def test_wrap_env_in_either_order_of_imports(first):
    script = f"""
import {first}
from gymvec_compat import testing, wrap
envs = wrap(testing.SameStepCounterEnv())
from skrl.envs.wrappers.torch import wrap_env
assert type(wrap_env(envs)).__name__ == "SkrlEnv"
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_lone_row_is_reset_once_for_each_episode():
    native = bare(lengths=(4,))
    resets, reset_rows = [], native._reset_idx
    native._reset_idx = lambda ids: (resets.append(None), reset_rows(ids))
    env = to_skrl(native)
    agent = use_final_obs(make_agent(SAC, env, learning_starts=STEPS))
    train(env, agent)
    assert len(resets) == 1 + STEPS // 4
    assert agent.memory.get_tensor_by_name("observations")[:, 0, 0].tolist() == [0, 1, 2, 3] * 4


def test_nested_spaces_are_flattened_as_skrl_unflattens_them():
    box = lambda *shape: spaces.Box(-np.inf, np.inf, shape)  # noqa: E731
    observations = spaces.Dict([("z", box(2, 2)), ("a", spaces.Tuple([box(3), box(1)]))])
    actions = spaces.Dict([("push", spaces.Box(-1, 1, (2,))), ("gear", spaces.Discrete(3))])
    task = CounterTask(
        (5, 5, 5),
        observation_space=observations,
        action_space=actions,
        history=3,
        uses_actions=True,
    )
    env, reference = to_skrl(SameStepCounterEnv(task)), wrap(SameStepCounterEnv(task))
    assert isinstance(env, Wrapper)
    env.reset(), reference.reset()
    for _ in range(2):
        flat = env.step(torch.tensor([[2.0, -1, 1]] * 3))[0]
        expected = reference.step({"gear": [2] * 3, "push": [[-1, 1]] * 3})[0]
        assert_same(unflatten_tensorized_space(env.observation_space, flat), expected)
    assert env.state() is env.state_space is None


def test_skrls_seed_governs_the_first_reset_only():
    env = to_skrl(gym.make_vec("Pendulum-v1", 2, "sync"))
    reference = gym.make_vec("Pendulum-v1", 2, "sync")
    set_seed(7)
    assert_same(env.reset()[0], reference.reset(seed=7)[0])
    assert_same(env.reset()[0], reference.reset()[0])


def test_the_tasks_attributes_are_reachable():
    native = bare()
    native.amp_observation_space = spaces.Box(-1, 1, (7,))
    assert to_skrl(native).amp_observation_space is native.amp_observation_space


def test_what_cannot_be_made_exact_is_refused():
    env = to_skrl(bare())
    with pytest.raises(TypeError, match=r"runner\.agent"):
        use_final_obs(env)
    step = env.step
    env.step = lambda actions: (*step(actions)[:4], {})
    with pytest.raises(UnsupportedError, match="to_skrl instead"):
        train(env, use_final_obs(make_agent(SAC, env, learning_starts=STEPS)))
    env.step = lambda actions: (2 * (result := step(actions))[0], *result[1:])
    with pytest.raises(UnsupportedError, match=r"to_skrl\(env, wrappers="):
        train(env, make_agent(SAC, env, learning_starts=STEPS))
