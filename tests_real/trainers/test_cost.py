"""What an adapter adds to the env's own step. These count and do not time."""

import functools

import pytest
import torch
from rsl_rl.runners import OnPolicyRunner

from benchmarks.measure import Work, count_work
from gymvec_compat import trainers, wrap
from gymvec_compat.arrays import transfer
from gymvec_compat.state.hooks import do_nothing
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
        ("rsl_rl", bare, [5, 40]),
        ("rsl_rl", finite, [5, 43]),
        ("skrl", bare, [4, 38]),
        ("skrl", finite, [4, 41]),
        ("rl_games", bare, [6, 39]),
    ],
)
def test_a_step_adds_few_operations_and_no_wait(name, make, operations, monkeypatch):
    """No row ends in the first step, and one times out in the second.

    Each of the two groups takes two operations to be noted, and about fifteen more to be guarded.
    """
    monkeypatch.setattr(transfer, "HOST_TYPES", ())  # the path of a GPU
    env, reference = getattr(trainers, f"to_{name}")(make()), wrap(make(), masked_resets=False)
    env.reset()
    reference.reset()
    for added in operations:
        own = count_work(lambda: reference.step(ACTIONS))
        assert count_work(lambda: env.step(ACTIONS)) == Work(own.operations + added, own.waits)


def test_rsl_rls_hook_adds_no_wait():
    env = trainers.to_rsl_rl(bare())
    algorithm = OnPolicyRunner(env, probes.rsl_rl_config()).alg
    algorithm.act(env.get_observations())
    algorithm.__class__ = type("Idle", (type(algorithm),), {"process_env_step": do_nothing})
    no_ending, time_out = (
        count_work(functools.partial(algorithm.process_env_step, *env.step(ACTIONS)))
        for _ in range(2)
    )
    assert no_ending == Work(0, 0)
    assert time_out.waits == 0 < time_out.operations


def test_skrls_hook_adds_no_work():
    env = trainers.to_skrl(bare())
    agent = probes.SkrlRunner(env, probes.skrl_config()).agent
    agent.__class__ = type("Idle", (type(agent),), {"record_transition": do_nothing})
    agent.enable_training_mode(True)
    env.reset()
    for _ in range(2):
        obs, *_, info = env.step(ACTIONS)
        step = {"next_observations": obs, "next_states": env.state(), "infos": info}
        assert count_work(functools.partial(agent.record_transition, **step)) == Work(0, 0)
