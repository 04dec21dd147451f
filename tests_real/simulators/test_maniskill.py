"""ManiSkill's wrappers, options and seeds."""

import gymnasium as gym
import pytest
import torch
from mani_skill.utils.wrappers.flatten import (
    FlattenActionSpaceWrapper,
    FlattenRGBDObservationWrapper,
)
from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

from gymvec_compat import UnsupportedError, wrap
from tests.helpers import assert_same, step_through
from tests_real.simulators.oracle import Follower
from tests_real.simulators.tasks import LIMIT, PUSH, ROWS, on_maniskill, on_maniskill_mock

FIRST = torch.arange(ROWS) == 0


def test_final_info_tells_success_from_failure(convert):
    follower = Follower(on_maniskill_mock, convert(on_maniskill_mock.make()))
    seen = {}
    for info in follower.run(LIMIT).infos:
        for row in info.get("_final_info", FIRST & False).nonzero()[:, 0].tolist():
            final = info["final_info"]
            seen.setdefault(row, (bool(final["success"][row]), bool(final["fail"][row])))
            assert (row, int(final["elapsed_steps"][row])) in [e[:2] for e in follower.episodes]
            assert not info["success"][row]
            assert info["elapsed_steps"][row] == 0
    assert (seen[0], seen[1], seen[4]) == ((True, False), (False, True), (False, False))


def test_its_vector_env_is_taken_with_its_settings(convert):
    envs = convert(ManiSkillVectorEnv(on_maniskill.make(), ignore_terminations=True))
    envs.reset(seed=0)
    results = step_through(envs, PUSH[:1], LIMIT)
    assert [bool(result[3]) for result in results] == [False] * (LIMIT - 1) + [True]
    assert not any(result[2] for result in results)
    assert results[-1][4]["final_info"]["success"]
    with pytest.raises(UnsupportedError, match="RecordEpisodeStatistics"):
        wrap(ManiSkillVectorEnv(on_maniskill_mock.make(), record_metrics=True))


def test_its_flattening_wrappers_reach_actions_and_final_observations(convert):
    class WithCamera(on_maniskill_mock.MockCartTask):
        def get_obs(self, info=None, unflattened=False):
            image = (100 * self.scene.qpos.abs()).byte().view(-1, 1, 1, 1).repeat(1, 2, 2, 3)
            cameras = {"sensor_data": {"front": {"rgb": image}}, "sensor_param": {}}
            return super().get_obs(info, unflattened) | cameras

        def _step_action(self, action):
            return super()._step_action(action["cart"])

    def make():
        env = WithCamera(ROWS, noisy=False)
        env.single_action_space = gym.spaces.Dict(cart=env.single_action_space)
        return FlattenActionSpaceWrapper(FlattenRGBDObservationWrapper(env))

    bare, envs = make(), convert(make())
    assert_same(envs.reset(seed=0)[0], bare.reset(seed=0)[0])
    info = {}
    while "final_obs" not in info:
        info, expected = envs.step(PUSH)[4], bare.step(PUSH)[0]
    assert_same(info["final_obs"], expected)
    assert envs.single_observation_space["rgb"] == gym.spaces.Box(0, 255, (2, 2, 3), "uint8")


def test_options_reach_the_task_and_a_masked_seed_leaves_its_generators(convert):
    envs = convert(on_maniskill_mock.make())
    before = envs.reset(seed=list(range(ROWS)))[0]["agent"]["qpos"]
    after = envs.reset(seed=9, options={"reset_mask": FIRST, "offset": 0.5})[0]["agent"]["qpos"]
    assert_same(after, before + 0.5 * FIRST[:, None])
    assert_same(envs.native._episode_seed, torch.arange(ROWS))
    with pytest.raises(ValueError, match="without a mask"):
        envs.reset(options={"reset_mask": FIRST, "reconfigure": True})


def test_a_task_that_rebuilds_its_scene_is_exact_alone_and_refused_in_a_batch(convert):
    env = gym.make(on_maniskill.TASK_ID, noisy=False, reconfiguration_freq=1)
    assert Follower(on_maniskill, convert(env, autoreset_mode="NextStep")).run(4).episodes
    batch = on_maniskill_mock.make()
    batch.unwrapped.reconfiguration_freq = 1
    with pytest.raises(UnsupportedError, match="reconfiguration_freq=0"):
        wrap(batch)
