"""What a task with several agents reports of each."""

from contextlib import closing

import pytest

from gymvec_compat import wrap
from tests.helpers import MODES, assert_same
from tests_real.isaaclab import replay
from tests_real.isaaclab.features import FEATURES

AGENTS = ("cart", "pendulum")


@pytest.fixture(scope="module")
def env():
    with closing(FEATURES["multi-agent"].bare()) as env:
        yield env


@pytest.mark.parametrize("mode", MODES)
def test_each_agent_has_its_own_reward_and_flags_in_info(env, mode):
    results = replay.run_converted(wrap(env, autoreset_mode=mode, max_episode_steps=3), 5)
    assert sum(result[3].any() for result in results) >= 2
    for _, reward, terminated, truncated, info, _ in results:
        assert_same(sum(info[agent]["reward"] for agent in AGENTS), reward)
        for agent in AGENTS:
            assert_same(
                (info[agent]["terminated"], info[agent]["truncated"]), (terminated, truncated)
            )


def test_and_in_final_info(env):
    results = replay.run_converted(wrap(env), 3)
    _, reward, _, truncated, info, _ = next(each for each in results if "final_info" in each[4])
    assert truncated.tolist() == [True, False, False, False]
    finals = [info["final_info"][agent] for agent in AGENTS]
    assert sum(final["reward"][0] for final in finals) == reward[0]
    for final in finals:
        assert_same((final["truncated"], final["_truncated"]), (truncated, truncated))


@pytest.mark.parametrize("mode", MODES)
def test_a_visualisers_reset_button_terminates_every_agent(env, mode):
    envs = wrap(env, autoreset_mode=mode)
    envs.reset()
    env.sim._reset_requested = True
    info = envs.step(replay.random_actions(env, 0))[4]
    assert [info[agent]["terminated"].tolist() for agent in AGENTS] == [[True] * 4] * 2
