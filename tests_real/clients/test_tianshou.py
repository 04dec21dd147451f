"""Tianshou's own collector, on the adapter that the manual shows."""

import numpy as np
import pytest
from tianshou.algorithm.modelfree.ddpg import ContinuousDeterministicPolicy
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.utils.net.common import Net
from tianshou.utils.net.continuous import ContinuousActorDeterministic

from gymvec_compat import wrap
from gymvec_compat.testing import CounterTask, SameStepCounterEnv, counter_vector_env
from tests.helpers import NEXT_STEP
from tests.test_manual import SCRIPTS

LENGTHS = (2, 3, 5)


def collector(unadapted=None):
    manual = {}
    exec(SCRIPTS["docs/trainers.md"], manual)
    envs = wrap(SameStepCounterEnv(), autoreset_mode="Disabled", array_type="numpy")
    net = Net(state_shape=(1,), hidden_sizes=[4])
    actor = ContinuousActorDeterministic(preprocess_net=net, action_shape=(1,))
    policy = ContinuousDeterministicPolicy(actor=actor, action_space=envs.single_action_space)
    return Collector(policy, unadapted or manual["TianshouEnvs"](envs), VectorReplayBuffer(300, 3))


def test_the_buffer_holds_true_transitions():
    collecting = collector()
    collecting.collect(n_step=30, reset_before_collect=True)
    for row, length in enumerate(LENGTHS):
        stored = collecting.buffer.buffers[row][np.arange(10)]
        counts = np.arange(10) % length
        assert stored.obs[:, 0].tolist() == counts.tolist()
        assert stored.obs_next[:, 0].tolist() == (counts + 1).tolist()
        assert stored.truncated.tolist() == (counts + 1 == length).tolist()


def test_the_env_itself_is_refused_by_name():
    envs = wrap(counter_vector_env(CounterTask(), NEXT_STEP), array_type="numpy")
    with pytest.raises(AttributeError, match="TianshouEnvs"):
        collector(envs).collect(n_step=3, reset_before_collect=True)


def test_episodes_are_whole_while_other_rows_are_left_out():
    result = collector().collect(n_episode=3, reset_before_collect=True)
    assert result.lens.tolist() == result.returns.tolist() == list(LENGTHS)
