"""What a task's own ``step`` does around Isaac Lab's: late entries, and updates in other places."""

from contextlib import closing

import pytest
import torch
from isaaclab.envs import ManagerBasedRLEnv
from isaaclab_tasks.core.cartpole.cartpole_direct_env import CartpoleEnv

from gymvec_compat import UnsupportedError, evaluate, wrap
from tests.helpers import SAME_STEP, assert_same, rows_of
from tests_real.isaaclab import replay
from tests_real.isaaclab.exactness import converted_run
from tests_real.isaaclab.features import MANAGER, Case, pushes
from tests_real.isaaclab.subclassing import ACTIONS, OneCartpole
from tests_real.isaaclab.terms import both, command


class Rebinds(CartpoleEnv):
    def step(self, action):
        result = super().step(action)
        self.extras["is_success"] = result[3].clone()
        return result


class WritesInPlace(CartpoleEnv):
    def step(self, action):
        result = super().step(action)
        self.extras.setdefault("is_success", result[3].clone()).copy_(result[3])
        return result


class ReturnsAnotherDict(CartpoleEnv):
    def step(self, action):
        *result, extras = super().step(action)
        copies = {key: each.clone() for key, each in extras.items() if torch.is_tensor(each)}
        return *result, extras | copies | {"is_success": result[3].clone()}


class TestLateEntries(OneCartpole):
    @pytest.mark.parametrize("base", [Rebinds, WritesInPlace, ReturnsAnotherDict])
    def test_final_info_has_what_the_bare_step_returned(self, as_task, base):
        class Task(base):
            def _get_observations(self):
                self.extras["age"] = self.episode_length_buf.clone()
                return super()._get_observations()

        env = as_task(Task)
        env.extras.pop("is_success", None)
        envs = self.staggered(env)
        *_, truncated, info = [envs.step(ACTIONS) for _ in range(3)][-1]
        assert truncated.tolist() == [True, False, False, False]
        assert info["final_info"]["is_success"].tolist() == truncated.tolist()
        assert info["final_info"]["age"][0] == env.max_episode_length  # The pass's is the look's.
        report = evaluate(envs, lambda obs: ACTIONS, episodes=4, success="is_success")
        assert [each.success for each in report.episodes] == [True] * 4


class UpdatesFirst(ManagerBasedRLEnv):
    """Runs its commands and events before the rewards, and not again after the reset."""

    def step(self, action):
        self.episode_length_buf += 1
        self.command_manager.compute(dt=self.step_dt)
        self.event_manager.apply(mode="interval", dt=self.step_dt)
        self.reset_buf = self.termination_manager.compute()
        self.reset_terminated = self.termination_manager.terminated
        self.reset_time_outs = self.termination_manager.time_outs
        self.reward_buf = self.reward_manager.compute(dt=self.step_dt)
        if len(ids := self.reset_buf.nonzero()[:, 0]):
            self._reset_idx(ids)
        self.obs_buf = self.observation_manager.compute(update_history=True)
        return self.obs_buf, self.reward_buf, *self.flags(), self.extras

    def flags(self):
        return self.reset_terminated, self.reset_time_outs


class CallsSuper(ManagerBasedRLEnv):
    def step(self, action):
        return super().step(action)


@pytest.fixture(scope="class")
def env():
    with closing(Case(MANAGER, both(command(), pushes(every=1))).bare()) as env:
        replay.run_bare(env, 4)
        yield env


class TestUpdates:
    @pytest.mark.parametrize("cls", [UpdatesFirst, CallsSuper])
    def test_a_final_observation_has_each_update_once(self, env, cls):
        env.__class__ = cls
        obs = converted_run(env, SAME_STEP, 3)[2]
        oracle = replay.forked(lambda: replay.run_oracle(env, SAME_STEP, 3, finals=[2]))[2]
        assert obs[3].any()
        assert_same(rows_of(obs[4]["final_obs"], obs[3]), rows_of(oracle[4], obs[3]))
        assert_same(obs[0], oracle[0])

    def test_other_code_after_the_reset_is_still_refused(self, env):
        def run():
            env.__class__, env.level = CallsSuper, torch.zeros(4, 2)
            env.recorder_manager.record_post_reset = lambda ids: env.level.add_(1)
            term = env.observation_manager._group_obs_term_cfgs["policy"][0]
            term.func = lambda env, **params: env.level
            with pytest.raises(UnsupportedError, match=r"changes level.*Profile\(after_reset="):
                replay.run_converted(wrap(env), 3)

        replay.forked(run)
