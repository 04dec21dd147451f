import functools
import gc

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from tensordict import TensorDict
from torchrl.envs import EnvBase, GymWrapper, RewardSum, StepCounter, TransformedEnv
from torchrl.envs.utils import check_env_specs

from gymvec_compat import UnsupportedError, wrap
from gymvec_compat.trainers import to_torchrl
from tests.helpers import MODES, assert_same
from tests.trainers.counters import GROUPS, STEPS, TASK, bare, counter_truth

ROWS = len(TASK.lengths)
LEAVES = [
    spaces.Box(-np.inf, np.inf, (2, 3)),
    spaces.Box(0, 255, (4,), np.uint8),
    spaces.Box(-9, 9, (2,), np.float64),
    spaces.Discrete(5),
    spaces.Discrete(5, start=-2),
    spaces.MultiDiscrete([3, 4]),
    spaces.MultiBinary(3),
]
NESTED = spaces.Dict(arm=spaces.Tuple(LEAVES[:2]), gear=LEAVES[3])


def mask(*rows):
    return TensorDict(_reset=torch.tensor([[row in rows] for row in range(ROWS)]), batch_size=ROWS)


def counts(tensordict):
    return tensordict["policy"][..., 0].long().tolist()


@pytest.mark.parametrize("space", [*LEAVES, NESTED, spaces.Tuple(LEAVES[3:])], ids=str)
def test_specs_describe_what_it_takes_and_gives(space):
    env = to_torchrl(bare(observation_space=space, action_space=space))
    assert isinstance(env, EnvBase)
    assert env.batch_size == (ROWS,)
    check_env_specs(env, break_when_any_done="both")


def assert_true_rollout(rollout, truth, key="policy"):
    rollout = rollout.transpose(0, 1)
    assert_same(rollout[key], truth.previous)
    assert_same(rollout["next", key], truth.final)
    assert_same(rollout["next", "terminated"][..., 0], truth.terminal)
    assert_same(rollout["next", "done"][..., 0], truth.terminal | truth.timed_out)


@pytest.mark.parametrize("mode", MODES)
def test_rollouts(mode):
    env = to_torchrl(wrap(bare(), autoreset_mode=mode))
    assert env.rollout(STEPS).shape == (ROWS, min(TASK.lengths))
    rollout = env.rollout(STEPS, break_when_any_done=False)
    assert_true_rollout(rollout, counter_truth())
    assert rollout["next", "truncated"][2, 4], "both flags pass through"


def test_transforms_that_reset_running_rows():
    env = TransformedEnv(to_torchrl(bare()))
    env.append_transform(StepCounter(max_steps=4))
    env.append_transform(RewardSum())
    check_env_specs(env)
    rollout, truth = env.rollout(STEPS, break_when_any_done=False), counter_truth(limit=4)
    assert_true_rollout(rollout, truth)
    assert_same(rollout["next", "episode_reward"].transpose(0, 1), truth.final[..., :1])


def test_a_reset_mask_is_honoured_and_an_ended_row_is_not_reset_twice():
    native = bare(lengths=(2, 2, 5, 5, 5, 5))
    resets, reset_rows = [], native._reset_idx
    native._reset_idx = lambda ids: (resets.append(ids.tolist()), reset_rows(ids))
    env = to_torchrl(native)
    last = env.rollout(2)[:, -1]["next"]
    last = env.reset(last.update(mask(0, 3)))
    assert counts(last) == [0, 2, 2, 0, 2, 2]
    with pytest.raises(ResetNeeded, match=r"Rows \[1\]"):
        env.rand_step(last)
    last = env.reset(last.update(mask(1)))
    assert counts(env.rand_step(last)["next"]) == [1, 1, 3, 1, 3, 3]
    assert resets == [list(range(ROWS)), [0, 1], [3]]


def test_without_masked_resets_only_running_rows_cannot_be_reset():
    env = TransformedEnv(to_torchrl(wrap(bare(), masked_resets=False)), RewardSum())
    assert_true_rollout(env.rollout(STEPS, break_when_any_done=False), counter_truth())

    env = to_torchrl(bare(lengths=(2, 2, 5, 5, 5, 5)), masked_resets=False)
    last = env.rollout(2)[:, -1]["next"]
    with pytest.raises(UnsupportedError, match="masked_resets=False"):
        env.reset(last.clone().update(mask(0, 3)))
    for row in (0, 1):
        last = env.reset(last.update(mask(row)))
    assert counts(env.rand_step(last)["next"]) == [1, 1, 3, 3, 3, 3]


@pytest.mark.parametrize("memory", ["memory", ("policy_state", "memory")])
def test_the_quick_reset_gives_what_torchrls_own_gives(memory):
    def policy(tensordict):
        tensordict[memory] = tensordict.get(memory, torch.zeros(ROWS, 2)) + 1
        return tensordict.set("action", torch.ones(ROWS, 1))

    quick, plain = (to_torchrl(bare(observation_space=NESTED, uses_actions=True)) for _ in range(2))
    plain.maybe_reset = functools.partial(EnvBase.maybe_reset, plain)
    rollouts = [env.rollout(STEPS, policy, break_when_any_done=False) for env in (quick, plain)]
    assert_same(*(rollout.to_dict() for rollout in rollouts))
    assert rollouts[0][memory][0, :4, 0].tolist() == [1, 2, 1, 2]


def test_stepping_some_rows_is_refused():
    with pytest.raises(UnsupportedError, match="break_when_any_done=False"):
        to_torchrl(bare()).rollout(STEPS, break_when_any_done=False, break_when_all_done=True)


def test_a_seed_governs_the_next_reset():
    env, reference = (
        to_torchrl(gym.make_vec("Pendulum-v1", 2, "sync")),
        gym.make_vec("Pendulum-v1", 2, "sync"),
    )
    env.set_seed(3)
    assert_same(env.reset()["observation"], reference.reset(seed=3)[0])
    assert_same(env.reset()["observation"], reference.reset()[0])


def test_only_close_closes_the_env():
    native = bare()
    to_torchrl(native)
    gc.collect()
    assert not native.is_closed
    TransformedEnv(to_torchrl(native)).close()
    assert native.is_closed


@pytest.mark.parametrize("array_type", ["numpy", "torch"])
@pytest.mark.parametrize(("group", "key"), [(None, "policy"), ("policy", "observation")])
def test_torchrls_own_gym_wrapper_works_on_a_disabled_env(array_type, group, key):
    envs = wrap(
        bare(observation_space=GROUPS),
        autoreset_mode="Disabled",
        array_type=array_type,
        obs_group=group,
    )
    env = GymWrapper(envs)
    check_env_specs(env)
    assert_true_rollout(env.rollout(STEPS, break_when_any_done=False), counter_truth(), key)


def test_to_moves_what_it_gives():
    """Every machine has the meta device, but TorchRL's own checks cannot run on it."""
    env = to_torchrl(bare(action_space=LEAVES[0]), info_keys=["count"]).to("meta")
    first = env._reset()
    steps = [
        env._step(TensorDict(action=torch.zeros(ROWS, 2, 3), batch_size=ROWS)) for _ in range(2)
    ]
    for each in (first, *steps, env._reset(mask(0))):
        assert {value.device.type for value in each.values()} == {"meta"}
