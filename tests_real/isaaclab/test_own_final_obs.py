"""Tasks that turn on ``cfg.compute_final_obs`` and read the result, as the AMP templates do."""

from contextlib import closing

import pytest
import torch
from isaaclab.envs import ManagerBasedRLEnv

from gymvec_compat import wrap
from tests.helpers import SAME_STEP, assert_same, rows_of
from tests_real.isaaclab import replay
from tests_real.isaaclab.exactness import each_mode
from tests_real.isaaclab.features import DIRECT, MANAGER, MARL, Case, agent_noise, warm_up
from tests_real.isaaclab.terms import both, direct_noise, filters, term_history, term_noise
from tests_real.isaaclab.test_episode_records import recorder

STATEFUL = both(term_history, filters, term_noise)
CASES = {
    "direct": Case(DIRECT, direct_noise),
    "manager-based": Case(MANAGER, STATEFUL),
    "with a recorder": Case(MANAGER, both(STATEFUL, recorder)),
    "multi-agent": Case(MARL, agent_noise),
}


@pytest.mark.parametrize("name", CASES)
def test_the_run_is_the_bare_one_with_the_flag_and_the_final_observation_is_exact(name):
    def until_the_first_ending():
        env.cfg.compute_final_obs = False
        return replay.run_oracle(env, SAME_STEP, first + 1, finals=[first])[first]

    warm_up(CASES[name])
    with closing(CASES[name].bare(compute_final_obs=True)) as env:
        results = replay.forked(lambda: replay.run_converted(wrap(env), 9))
        assert_same([result[:4] for result in results], replay.forked(replay.run_bare, env, 9))
        first = next(step for step, result in enumerate(results) if result[3].any())
        *_, truncated, expected = replay.forked(until_the_first_ending)
    assert truncated.any()
    ended = truncated.astype(bool)
    assert_same(rows_of(results[first][4]["final_obs"], ended), rows_of(expected, ended))


class ReadsFinalObs(ManagerBasedRLEnv):
    def step(self, action):
        obs, reward, terminated, truncated, extras = super().step(action)
        last = obs["policy"]
        if (ended := terminated | truncated).any():
            last = torch.where(ended[:, None], extras["final_obs"]["policy"], last)
        extras["last"] = last
        return obs, reward, terminated, truncated, extras


@each_mode
def test_the_task_gets_what_the_bare_env_gave_it(mode):
    def bare():
        replay.start(env, env)
        return [env.step(replay.random_actions(env, step))[4]["last"] for step in range(3)][-1]

    with closing(Case(MANAGER, cls=ReadsFinalObs).bare(compute_final_obs=True)) as env:
        results = replay.forked(lambda: replay.run_converted(wrap(env, autoreset_mode=mode), 9))
        assert results[2][3].any()
        assert_same(results[2][4]["last"], replay.forked(lambda: bare().numpy()))
