"""What ``train --algorithm`` stores on Go2, a stand-in robot, with noise, a history and pushes.

The oracle is the bare env: before each step, forks take that step with and without its resets.
"""

import copy
from typing import NamedTuple

import numpy as np
import pytest
from skrl.trainers.torch import SequentialTrainer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from gymvec_compat.workflows.final_obs_env import FinalObsEnv
from tests.helpers import as_numpy, assert_same
from tests_real.isaaclab.replay import forked
from tests_real.robots.isaaclab.tasks import GO2, config
from tests_real.robots.runs import replay_of
from tests_real.workflows.commands import arguments, ours, register

ROWS, STEPS, GAMMA = 4, 12, 0.97
#: A radian, at Go2's scale of 0.25.
BOUND = 4


def noisy_actor_and_clean_critic():
    cfg = config(GO2)
    cfg.observations.critic = copy.deepcopy(cfg.observations.policy)
    cfg.observations.critic.enable_corruption = False
    cfg.observations.policy.history_length = 3
    assert cfg.observations.policy.enable_corruption
    assert cfg.events.push_robot.interval_range_s[0] < cfg.episode_length_s
    return cfg


TASK = register("Test-Replay-Go2", GO2, env_cfg_entry_point=noisy_actor_and_clean_critic)


class Truth(NamedTuple):
    actions: np.ndarray
    #: By group: what each step would show without resets, and what it shows.
    final: dict
    shown: dict
    reward: np.ndarray
    terminated: np.ndarray
    timed_out: np.ndarray


def train_beside_the_oracle(monkeypatch, owner, method, *argv):
    """The object whose ``method`` trained, and the truth."""
    steps, trainers, step, learn = [], [], FinalObsEnv.step, getattr(owner, method)

    def replay_and_step(env, actions):
        bare = env.unwrapped
        final = replay_of(bare, actions, np.zeros(ROWS, dtype=bool))
        steps.append((as_numpy(actions), final, *forked(lambda: as_numpy(bare.step(actions)[:4]))))
        return step(env, actions)

    monkeypatch.setattr(FinalObsEnv, "step", replay_and_step)
    monkeypatch.setattr(owner, method, lambda it, **kw: trainers.append(it) or learn(it, **kw))
    assert ours([*argv, "--num_envs", str(ROWS)]) == 0

    def stack(column):
        is_dict = isinstance(column[0], dict)
        return (
            {k: np.stack([x[k] for x in column]) for k in column[0]}
            if is_dict
            else np.stack(column)
        )

    truth = Truth(*map(stack, zip(*steps, strict=True)))
    truth = truth._replace(timed_out=truth.timed_out & ~truth.terminated)
    assert len(steps) == STEPS
    for ended in (truth.timed_out, truth.terminated):
        assert ended.any()
        assert (truth.final["policy"] != truth.shown["policy"]).any(-1)[ended].all()
    ended = (truth.timed_out | truth.terminated)[..., None]
    # A reset uses up random numbers, so a running row's noise is that of the step with resets.
    final = {k: np.where(ended, truth.final[k], shown) for k, shown in truth.shown.items()}
    return trainers[0], truth._replace(final=final)


@pytest.mark.parametrize("algorithm", ["SAC", pytest.param("TD3", marks=pytest.mark.full)])
def test_skrl(algorithm, monkeypatch):
    more = ("--algorithm", algorithm, f"agent.trainer.timesteps={STEPS}")
    argv = arguments("train", "skrl", TASK, *more)
    trainer, truth = train_beside_the_oracle(monkeypatch, SequentialTrainer, "train", *argv)
    agent = trainer.agents
    stored = {name: as_numpy(each[:STEPS]) for name, each in agent.memory.tensors.items()}
    for name, group in {"observations": "policy", "states": "critic"}.items():
        assert_same(stored[f"next_{name}"], truth.final[group])
        assert_same(stored[name][1:], truth.shown[group][:-1])
    assert_same(stored["terminated"][..., 0], truth.terminated)
    np.testing.assert_allclose(stored["rewards"][..., 0], 10 * truth.reward, rtol=1e-6)
    np.testing.assert_allclose(BOUND * stored["actions"], truth.actions, atol=1e-6)
    inputs = [each.net_container[0].in_features for each in (agent.policy, agent.critic_1)]
    assert inputs == [3 * 48, 48 + 12]
    assert agent.policy.net_container[0].out_features == 512


@pytest.mark.parametrize(("algorithm", "n_steps"), [("SAC", 3), ("TD3", 1)])
def test_sb3(algorithm, n_steps, monkeypatch):
    """The normaliser clips nearly everything, which must not reach the buffer."""
    more = (f"agent.n_steps={n_steps}", f"agent.n_timesteps={STEPS * ROWS}", "agent.clip_obs=0.1")
    more += (f"agent.gamma={GAMMA}",)
    argv = arguments("train", "sb3", TASK, "--algorithm", algorithm, *more)
    agent, truth = train_beside_the_oracle(monkeypatch, OffPolicyAlgorithm, "learn", *argv)
    samples, ended = agent.replay_buffer.sample(1000), truth.timed_out | truth.terminated
    observations, checked = as_numpy(samples.observations), 0
    for start, row in np.ndindex(STEPS - 1, ROWS):
        start += 1  # The oracle has not seen the first observation.
        index = (observations == truth.shown["policy"][start - 1, row]).all(1).nonzero()[0][0]
        last = start
        while not ended[last, row] and last + 1 < min(start + n_steps, STEPS):
            last += 1
        rewards = truth.reward[start : last + 1, row]
        total = sum(GAMMA**age * reward for age, reward in enumerate(rewards))
        assert_same(as_numpy(samples.next_observations[index]), truth.final["policy"][last, row])
        assert samples.dones[index].item() == truth.terminated[last, row]
        assert samples.rewards[index].item() == pytest.approx(total, abs=1e-6)
        assert as_numpy(BOUND * samples.actions[index]) == pytest.approx(
            truth.actions[start, row], abs=1e-6
        )
        if n_steps > 1:
            assert samples.discounts[index].item() == pytest.approx(GAMMA ** len(rewards))
        checked += len(rewards) == n_steps and truth.timed_out[last, row]
    assert checked
