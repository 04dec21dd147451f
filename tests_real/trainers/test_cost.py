"""What an adapter adds to the env's own step. These count and do not time."""

import functools

import pytest
import torch
from rsl_rl.algorithms import PPO
from rsl_rl.runners import OnPolicyRunner

from benchmarks.measure import Work, count_work
from gymvec_compat import trainers, wrap
from gymvec_compat.arrays import transfer
from tests.trainers.counters import TASK, bare, finite
from tests_real.trainers import probes

ACTIONS = torch.zeros(len(TASK.lengths), 1)


@pytest.mark.parametrize("name", ["sb3", "skrl", "rsl_rl", "rl_games", "torchrl"])
def test_only_torchrl_pays_for_masked_resets(name):
    env = getattr(trainers, f"to_{name}")(bare(), action_bounds=(-1, 1))
    assert env._source.envs.masked_resets is (name == "torchrl")


@pytest.mark.parametrize(
    ("name", "make", "operations"),
    [
        ("rsl_rl", bare, [1, 3]),
        ("rsl_rl", finite, [1, 6]),
        ("skrl", bare, [0, 16]),
        ("skrl", finite, [0, 19]),
        ("rl_games", bare, [2, 17]),
    ],
)
def test_a_step_adds_few_operations_and_no_wait(name, make, operations, monkeypatch):
    """No row ends in the first step, and one times out in the second.

    Then an entry of info takes one operation, and each group that is guarded from NaN takes seven.
    """
    monkeypatch.setattr(transfer, "HOST_TYPES", ())  # the path of a GPU
    env, reference = getattr(trainers, f"to_{name}")(make()), wrap(make(), masked_resets=False)
    env.reset()
    reference.reset()
    for added in operations:
        own = count_work(lambda: reference.step(ACTIONS))
        assert count_work(lambda: env.step(ACTIONS)) == Work(own.operations + added, own.waits)


def test_final_obs_ppo_adds_no_wait(monkeypatch):
    env = trainers.to_rsl_rl(bare())
    algorithm = OnPolicyRunner(env, probes.rsl_rl_config()).alg
    monkeypatch.setattr(PPO, "process_env_step", lambda *arguments: None)
    no_ending, time_out = (
        count_work(functools.partial(algorithm.process_env_step, *env.step(ACTIONS)))
        for _ in range(2)
    )
    assert no_ending == Work(0, 0)
    assert time_out.waits == 0 < time_out.operations


def test_skrls_hook_adds_no_work():
    env = trainers.to_skrl(bare())
    agent = probes.SkrlRunner(env, probes.skrl_config(time_limit_bootstrap=True)).agent
    agent.record_transition = lambda **transition: None
    record = trainers.skrl.use_final_obs(agent).record_transition
    env.reset()
    for _ in range(2):
        obs, _, _, truncated, info = env.step(ACTIONS)
        transition = {"next_observations": obs, "truncated": truncated, "infos": info}
        assert count_work(functools.partial(record, **transition)) == Work(0, 0)
