"""EmbodiChain's info, recording and ``close``. Its engine is faked."""

import os

import gymnasium as gym
import pytest
import torch

from gymvec_compat import wrap
from tests.helpers import assert_same, step_through
from tests_real.simulators.oracle import Follower
from tests_real.simulators.tasks import LIMIT, PUSH, on_embodichain, on_embodichain_managers

EXITS = "EMBODICHAIN_SIM_EXIT_PROCESS"


@pytest.mark.parametrize("task", [on_embodichain, on_embodichain_managers], ids=["base", "full"])
def test_info_is_plain_and_final_info_is_from_before_the_reset(task, convert):
    envs = convert(task.make())
    envs.reset(seed=0)
    obs, _, terminated, _, info = step_through(envs, PUSH, 2)[-1]
    assert terminated.tolist() == [True, False, False, False, False]
    assert {type(obs), type(obs["robot"]), type(info), type(info["final_info"])} == {dict}
    assert_same(info["final_info"]["success"], terminated)
    assert not info["success"].any()
    assert (info["final_info"]["elapsed_steps"][0], info["elapsed_steps"][0]) == (2, 0)
    ended, running = info["final_info"]["episode_context"], info["episode_context"]
    assert [each["episode"] - ended[0]["episode"] for each in running] == [1, 0, 0, 0, 0]


def test_the_scalar_limit_from_gym_make_counts_for_each_row(convert):
    cfg = on_embodichain.config()
    env = gym.make(on_embodichain.TASK_ID, cfg=cfg, noisy=False, max_episode_steps=4)
    episodes = Follower(on_embodichain, convert(env), limit=4).run(2 * LIMIT).episodes
    assert episodes.count((4, 4, False, True)) == 3


def test_a_recording_env_saves_no_filler_step(convert):
    class Recording(on_embodichain.CartTask):
        def _before_episode_reset(self, env_ids, save_data=True, **keywords):
            if save_data:
                saved.extend((row, int(self.elapsed_steps[row])) for row in env_ids.tolist())

        def _hook_after_sim_step(self, **keywords):
            steps.append(self.elapsed_steps.clone())

    saved, steps, cfg = [], [], on_embodichain.config()
    cfg.record_trajectory = True
    follower = Follower(on_embodichain, convert(Recording(cfg, False), autoreset_mode="NextStep"))
    saved.clear()
    episodes = follower.run(LIMIT + 1).episodes
    assert saved == [each[:2] for each in episodes[: len(episodes) - int(follower.waiting.sum())]]
    assert torch.stack(steps)[:3, 0].tolist() == [1, 2, 1]


@pytest.mark.parametrize("setting", [None, "1"])
@pytest.mark.parametrize("task", [on_embodichain, on_embodichain_managers], ids=["base", "full"])
def test_close_leaves_the_process_alive(task, setting, monkeypatch):
    monkeypatch.setenv(EXITS, setting) if setting else monkeypatch.delenv(EXITS, raising=False)
    with pytest.raises(AssertionError, match="ended the process"):
        task.make().close()
    envs = wrap(task.make())
    envs.close()
    envs.close()
    assert envs.native.sim.is_destroyed
    assert os.environ.get(EXITS) == setting
