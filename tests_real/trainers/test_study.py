"""The study's targets are what they are called, and its runs do not affect each other."""

import pytest
import torch

from benchmarks.final_observation_study import robot
from benchmarks.final_observation_study.ppo import PPO
from benchmarks.final_observation_study.runs import TARGETS, TIME_LIMITS, Envs, Runs
from benchmarks.final_observation_study.sac import SAC
from benchmarks.final_observation_study.tasks import TASKS
from gymvec_compat.workflows.final_obs_env import FinalObsEnv
from tests.trainers.counters import bare, counter_truth


class Counting:
    """Counts steps from 100, and terminates when its action is positive."""

    state_size = obs_size = action_size = 1

    def start(self, noise):
        return torch.full_like(noise, 100)

    def observe(self, state):
        return state.clone()

    def step(self, state, action):
        return state + 1, action[..., 0], action[..., 0] > 0


@pytest.mark.parametrize("limit", TIME_LIMITS)
def test_targets_differ_at_a_time_out_only(limit):
    runs = Runs(1, "cpu")
    envs, chosen = Envs(Counting(), runs, rows=2), runs.limit[:, 0] == limit
    envs.elapsed.zero_()
    actions = torch.zeros(runs.count, 2, 1)
    for step in range(1, limit):
        transition = envs.step(actions)
        assert (transition.next_obs[chosen] == 100 + step).all()
        assert transition.bootstraps[chosen].all()
    actions[:, 1] = 1
    _, next_obs, bootstraps, ended = (each[chosen] for each in envs.step(actions))
    used = [
        obs if goes_on else None
        for obs, goes_on in zip(next_obs[:, 0, 0], bootstraps[:, 0], strict=True)
    ]
    assert dict(zip(TARGETS, used, strict=True)) == {
        "no bootstrap": None,
        "reset observation": 100,
        "previous observation": 100 + limit - 1,
        "final observation": 100 + limit,
    }
    assert ended.all()
    assert not bootstraps[:, 1].any()


@pytest.mark.parametrize("arm", robot.ARMS)
def test_the_robot_studys_arms_give_the_observations_that_they_name(arm):
    env, truth = FinalObsEnv(bare()), counter_truth()
    env.reset()
    with robot.showing(arm):
        for expected, timed_out in zip(getattr(truth, arm), truth.timed_out, strict=True):
            obs, *_, extras = env.step(torch.zeros(len(expected), 1))
            assert extras.get("final_obs", obs)["policy"][timed_out].equal(expected[timed_out])


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_changing_one_run_changes_no_other(algorithm):
    def policy_after_training(first_target):
        torch.manual_seed(0)
        runs = Runs(1, "cpu")
        runs.target[0] = first_target
        learner = algorithm(TASKS["Pendulum"], runs, iterations=2)
        learner.iterate()
        learner.iterate()
        return learner.policy(torch.ones(runs.count, 1, 3))

    one, other = policy_after_training(0), policy_after_training(3)
    assert not one[0].equal(other[0])
    assert one[1:].equal(other[1:])
    # Runs of one seed share their random numbers, so the same settings give the same result.
    torch.testing.assert_close(other[0], other[3])
