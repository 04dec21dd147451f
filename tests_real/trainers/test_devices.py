"""What each adapter hands its trainer, with the simulator on a CPU and on a GPU."""

import numpy as np
import pytest
import torch

from gymvec_compat import trainers
from gymvec_compat.testing.mocks import SameStepCounterEnv
from tests.helpers import assert_same
from tests.trainers.counters import STEPS, TASK, counter_truth

ROWS = len(TASK.lengths)


def sb3_steps(env, actions):
    while True:
        obs, _, dones, infos = env.step(actions.cpu().numpy())
        final = [
            info.get("terminal_observation", row) for info, row in zip(infos, obs, strict=True)
        ]
        timed_out = [info.get("TimeLimit.truncated", False) for info in infos]
        yield tuple(torch.tensor(np.array(each)) for each in (obs, final, dones, timed_out))


def skrl_steps(env, actions):
    while True:
        obs, _, terminated, truncated, info = env.step(actions)
        final = info.get("final_next_observations", obs)
        yield obs, final, (terminated | truncated)[:, 0], truncated[:, 0]


def torchrl_steps(env, actions):
    current = env.reset()
    while True:
        step, current = env.step_and_maybe_reset(current.set("action", actions))
        done, terminated = step["next", "done"][:, 0], step["next", "terminated"][:, 0]
        yield current["policy"], step["next", "policy"], done, done & ~terminated


def steps_with_time_outs(group):
    def steps(env, actions):
        while True:
            obs, _, dones, info = env.step(actions)
            yield obs[group], info.get("final_obs", obs)[group], dones.bool(), info["time_outs"]

    return steps


ADAPTERS = {
    "sb3": sb3_steps,
    "skrl": skrl_steps,
    "torchrl": torchrl_steps,
    "rsl_rl": steps_with_time_outs("policy"),
    "rl_games": steps_with_time_outs("obs"),
}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("cuda")


@pytest.mark.parametrize("name", ADAPTERS)
def test_observations_and_time_outs_are_true_and_on_the_trainers_device(name, device):
    env = getattr(trainers, f"to_{name}")(SameStepCounterEnv(TASK, device))
    env.reset()
    steps = ADAPTERS[name](env, torch.zeros(ROWS, 1, device=device))
    seen = [torch.stack(each) for each in zip(*[next(steps) for _ in range(STEPS)], strict=True)]
    truth = counter_truth()
    assert_same(seen, [truth.reset, truth.final, truth.terminal | truth.timed_out, truth.timed_out])
    assert {str(each.device) for each in seen} == {"cpu" if name == "sb3" else device}


def test_sb3_works_outside_inference_mode_after_it_has_worked_inside(device):
    env, actions = trainers.to_sb3(SameStepCounterEnv(TASK, device)), np.zeros((ROWS, 1))
    for is_inference in (True, False):
        with torch.inference_mode(is_inference):
            env.reset()
            assert_same([env.step(actions)[0] for _ in range(STEPS)], list(counter_truth().reset))
