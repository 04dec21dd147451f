"""Isaac Lab 2 keeps PhysX's own tensors in timestamped buffers. Here the engine is faked."""

from contextlib import closing
from types import SimpleNamespace
from unittest.mock import Mock, patch

import pytest
import torch
from isaaclab.assets.rigid_object import rigid_object_data
from isaaclab.utils.buffers import TimestampedBuffer

from gymvec_compat import wrap
from tests.helpers import MODES, assert_same
from tests_real.isaaclab import replay
from tests_real.isaaclab2.point_mass import DirectCfg, DirectTask, state


class ReadsLazily(DirectTask):
    """Its pass refreshes the engine's tensor in place, once a step, and it keeps a view of that."""

    def observe(self):
        buffer = self.scene.articulations["robot"]._data.pose
        if buffer.timestamp < self.common_step_counter:
            buffer.data = self.scene.physx
            buffer.data[:], buffer.timestamp = state(self), self.common_step_counter
        self.pose = buffer.data
        return torch.cat([state(self), self.pose], dim=1)


def test_a_look_leaves_the_engines_buffer_as_its_timestamp_says_it_is():
    def make():
        env = ReadsLazily(DirectCfg())
        robot = Mock(_data=SimpleNamespace(pose=TimestampedBuffer()))
        env.scene.articulations["robot"], env.scene.physx = robot, torch.zeros(4, 2)
        return closing(env)

    with make() as env:
        expected = replay.run_bare(env, 4)
    with make() as env:
        results = replay.run_converted(wrap(env), 4)
    assert results[2][3].any()
    for ours, bare in zip(results, expected, strict=True):
        running = ~(bare[2] | bare[3])
        assert_same(ours[0]["policy"][running], bare[0]["policy"][running])


class Accelerates(DirectTask):
    """Observes through Isaac Lab's own asset data, where no write outdates the acceleration."""

    def _setup_scene(self):
        super()._setup_scene()
        self.scene.view = Mock(count=4, get_accelerations=lambda: state(self).clone())
        with patch.object(rigid_object_data, "physx") as physx:
            physx.create_simulation_view().get_gravity.return_value = (0.0, 0.0, -9.8)
            data = rigid_object_data.RigidObjectData(self.scene.view, "cpu")
        self.scene.rigid_objects["box"] = Mock(_data=data, update=data.update)

    def observe(self):
        acceleration = self.scene.rigid_objects["box"]._data.body_com_acc_w[:, 0]
        return torch.cat([state(self), acceleration], dim=1)


@pytest.mark.parametrize("mode", MODES)
def test_a_first_observation_has_no_value_that_was_cached_before_the_reset(mode):
    with closing(Accelerates(DirectCfg())) as env:
        env.scene.update(env.physics_dt)
        envs = wrap(env, autoreset_mode=mode)
        first = envs.reset(seed=0)[0]
        results = replay.run_converted(envs, 4)
    assert results[2][3].any()
    for obs in (first, *(each[-1] for each in results)):
        assert_same(obs["policy"][:, 2:], obs["policy"][:, :2])
