"""A write to PhysX through Isaac Sim's tensor views is taken back. Here the engine is faked."""

from contextlib import closing
from unittest.mock import Mock

import torch
from isaaclab.envs import ManagerBasedRLEnv
from isaaclab.managers import EventTermCfg, ObservationTermCfg

from gymvec_compat import wrap
from tests.helpers import SAME_STEP, assert_same, rows_of
from tests_real.isaaclab import replay
from tests_real.isaaclab.terms import STEP_DT
from tests_real.isaaclab2.point_mass import ManagerCfg


class View:
    """As Isaac Sim's: the engine's state is out of reach, and a getter refills one buffer."""

    def __init__(self):
        masses, buffer, self.forces = torch.ones(4, 1), torch.zeros(4, 1), []
        self._read = lambda: buffer.copy_(torch.from_numpy(masses.numpy()))
        self._write = masses.numpy().__setitem__

    def get_masses(self):
        return self._read()

    def set_masses(self, data, indices):
        self._write(indices.numpy(), data[indices].numpy())

    def apply_forces(self, forces, indices):
        self.forces.append(indices.tolist())


class Asset:
    def __init__(self):
        self._root_physx_view = View()

    reset = update = write_data_to_sim = Mock()


def view_of(env):
    return vars(env.scene).setdefault("box", Asset())._root_physx_view


def add_load(env, env_ids):
    masses = view_of(env).get_masses()
    masses[env_ids] += torch.rand(len(env_ids), 1)
    view_of(env).set_masses(masses, indices=env_ids)
    view_of(env).apply_forces(masses, env_ids)


def test_the_final_observation_shows_the_write_and_the_run_does_not():
    cfg = ManagerCfg()
    cfg.events.load = EventTermCfg(add_load, mode="interval", interval_range_s=(STEP_DT / 2,) * 2)
    cfg.observations.policy.mass = ObservationTermCfg(lambda env: view_of(env).get_masses() + 0)
    with closing(ManagerBasedRLEnv(cfg)) as env:
        env.scene.rigid_objects["box"] = env.scene.box
        oracle = replay.forked(lambda: replay.run_oracle(env, SAME_STEP, 6, finals=range(6)))
        results = replay.run_converted(wrap(env), 6)
        assert len(view_of(env).forces) == 6
    assert results[2][3].any()
    for (obs, _, terminated, truncated, info, _), expected in zip(results, oracle, strict=True):
        ended = terminated | truncated
        assert_same(obs, expected[0])
        assert_same(rows_of(info.get("final_obs", obs), ended), rows_of(expected[4], ended))
