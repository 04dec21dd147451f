"""The same reading on real Isaac Lab, through this package and through Isaac Lab's own wrappers.

The table in docs/trainers.md has the counts asserted here.
"""

import importlib
import sys
from collections import Counter

import gymnasium
import pytest
import torch
from isaaclab_rl.rsl_rl import RslRlVecEnvWrapper
from isaaclab_rl.sb3 import Sb3VecEnvWrapper
from isaaclab_rl.skrl import SkrlVecEnvWrapper
from isaaclab_rl.torchrl import IsaacLabTorchRLWrapper

from gymvec_compat import trainers, wrap
from tests.trainers.counters import STEPS
from tests_real.trainers import probes
from tests_real.trainers.probes import PROBES, verdict
from tests_real.trainers.witness import NUM_ENVS, witnessed_cartpole

TIME_OUTS, ONLY_TERMINATED, BOTH_FLAGS = 32, 20, 16
TERMINATIONS = ONLY_TERMINATED + BOTH_FLAGS


@pytest.mark.parametrize("trainer", PROBES)
def test_through_this_package(trainer):
    adapter, probe = PROBES[trainer]
    with witnessed_cartpole() as (env, truth):
        seen = probe(adapter(env, action_bounds=(-1, 1)))
        assert verdict(seen, truth()) == ({"final": TIME_OUTS}, {"nothing": TERMINATIONS})


@pytest.mark.parametrize(("mode", "array_type"), [("NextStep", "numpy"), ("Disabled", "torch")])
def test_from_another_mode(mode, array_type):
    with witnessed_cartpole() as (env, truth):
        envs = wrap(env, autoreset_mode=mode, array_type=array_type)
        seen = probes.rsl_rl_ppo(trainers.to_rsl_rl(envs))
        assert verdict(seen, truth()) == ({"final": TIME_OUTS}, {"nothing": TERMINATIONS})


def test_the_time_outs_of_a_finite_horizon_are_terminal():
    with witnessed_cartpole(is_finite_horizon=True) as (env, truth):
        seen = probes.rsl_rl_ppo(trainers.to_rsl_rl(env))
        assert verdict(seen, truth()) == ({"nothing": TIME_OUTS}, {"nothing": TERMINATIONS})


def test_cuts_of_a_finite_horizon_bootstrap():
    with witnessed_cartpole(is_finite_horizon=True) as (env, truth):
        seen = probes.rsl_rl_ppo(trainers.to_rsl_rl(env, max_episode_steps=2))
        truth = truth()
        truth.timed_out[1::2] = True
        assert verdict(seen, truth) == ({"final": STEPS // 2 * NUM_ENVS}, {})


def isaac_rl_games(env):
    # The wrapper imports OpenAI's Gym for its spaces, where rl_games itself now uses Gymnasium's.
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "gym", gymnasium)
        patch.setitem(sys.modules, "gym.spaces", gymnasium.spaces)
        module = importlib.import_module("isaaclab_rl.rl_games.rl_games")
    module.register_rl_games_env(module.RlGamesVecEnvWrapper(env, "cpu", torch.inf, 1.0))
    agent = probes.rl_games_rollout(probes.rl_games_config(NUM_ENVS))
    return probes.read_rl_games(agent)


def isaac_torchrl(env):
    wrapper = IsaacLabTorchRLWrapper(env, clip_actions=1.0)
    wrapper.is_closed = True  # Or it closes the env when it is collected as garbage.
    return probes.torchrl_collector(wrapper)


ISAAC_LABS_OWN = {
    "SB3 PPO": lambda env: probes.sb3_ppo(Sb3VecEnvWrapper(env)),
    "SB3 SAC": lambda env: probes.sb3_sac(Sb3VecEnvWrapper(env)),
    "skrl PPO": lambda env: probes.skrl_ppo(SkrlVecEnvWrapper(env), time_limit_bootstrap=True),
    "skrl SAC": lambda env: probes.skrl_sac(SkrlVecEnvWrapper(env)),
    "TorchRL": isaac_torchrl,
    "RSL-RL": lambda env: probes.rsl_rl_ppo(RslRlVecEnvWrapper(env)),
    "rl_games": isaac_rl_games,
}


@pytest.mark.parametrize(
    ("trainer", "compute_final_obs", "at_time_outs", "with_both_flags"),
    [
        ("SB3 PPO", False, "reset", "nothing"),
        ("SB3 PPO", True, "final", "nothing"),
        ("SB3 SAC", False, "reset", "nothing"),
        ("SB3 SAC", True, "final", "nothing"),
        ("skrl PPO", False, "reset", "reset"),
        ("skrl PPO", True, "reset", "reset"),
        ("skrl SAC", False, "reset", "nothing"),
        ("skrl SAC", True, "reset", "nothing"),
        ("TorchRL", False, "NaN", "nothing"),
        ("TorchRL", True, "final", "nothing"),
        ("RSL-RL", False, "previous", "previous"),
        ("RSL-RL", True, "previous", "previous"),
        ("rl_games", False, "previous", "previous"),
        ("rl_games", True, "previous", "previous"),
    ],
)
def test_through_isaac_labs_own_wrapper(trainer, compute_final_obs, at_time_outs, with_both_flags):
    """The hooks are in place, and leave these runs alone."""
    assert all([trainers.skrl, trainers.rsl_rl, trainers.rl_games])
    with witnessed_cartpole(compute_final_obs=compute_final_obs) as (env, truth):
        time_outs, terminations = verdict(ISAAC_LABS_OWN[trainer](env), truth())
    assert time_outs == {at_time_outs: TIME_OUTS}
    assert Counter(terminations) == Counter(nothing=ONLY_TERMINATED) + Counter(
        {with_both_flags: BOTH_FLAGS}
    )
