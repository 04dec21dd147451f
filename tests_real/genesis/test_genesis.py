"""Each variant of legged_gym's style, with Genesis's Go2 on the CPU as its engine."""

import functools

import genesis as gs
import gymnasium as gym
import pytest
import torch
from rsl_rl.runners import OnPolicyRunner

from gymvec_compat import wrap
from gymvec_compat.cli import main
from gymvec_compat.testing import check_vector_env
from gymvec_compat.trainers import to_rsl_rl
from tests.helpers import MODES, NEXT_STEP
from tests.simulators.legged import (
    ByMask,
    FiveValues,
    Inline,
    assert_has_the_bare_episodes,
    assert_same_step_is_the_bare_run,
)
from tests_real.extras.test_rsl_rl_versions import config

#: Of the hips, thighs and calves, in the order of the model's joints.
STANCE = torch.tensor([0.0, 0.8, -1.5]).repeat_interleave(4)
BASE = torch.tensor([0.0, 0.0, 0.33, 1.0, 0.0, 0.0, 0.0])
MOTORS = list(range(6, 18))


@functools.cache
def scene_of(rows):
    """Building takes long, so all envs take turns with one scene."""
    gs.init(backend=gs.cpu, logging_level="warning")
    torch.set_default_device(None)
    scene = gs.Scene(sim_options=gs.options.SimOptions(dt=0.02, substeps=2))
    scene.add_entity(gs.morphs.Plane())
    robot = scene.add_entity(gs.morphs.URDF(file="urdf/go2/urdf/go2.urdf", pos=(0, 0, 0.4)))
    scene.build(n_envs=rows)
    robot.set_dofs_kp([40.0] * 12, MOTORS)
    robot.set_dofs_kv([1.0] * 12, MOTORS)
    return scene, robot


class Go2:
    def __init__(self, rows):
        self.scene, self.robot = scene_of(rows)
        self.scene.reset()

    def place(self, ids, joints):
        pose = torch.cat([BASE.expand(len(ids), -1), STANCE + joints], dim=1)
        self.robot.set_qpos(pose, envs_idx=ids, zero_velocity=True)

    def drive(self, targets):
        self.robot.control_dofs_position(STANCE + targets, MOTORS)
        self.scene.step()

    def read(self):
        return self.robot.get_dofs_position(MOTORS) - STANCE, self.robot.get_pos()[:, 2].clone()


def on_go2(style):
    return functools.partial(style, Go2)


CASES = [(style, mode) for style in (FiveValues, ByMask) for mode in MODES] + [(Inline, NEXT_STEP)]


@pytest.mark.parametrize("style", [FiveValues, ByMask])
def test_same_step_is_the_bare_run(style):
    assert_same_step_is_the_bare_run(on_go2(style))


@pytest.mark.parametrize(("style", "mode"), CASES)
def test_every_mode_has_the_bare_episodes(style, mode):
    # Genesis rounds a row's last bit differently when another row is placed a step later.
    assert_has_the_bare_episodes(on_go2(style), mode, atol=1e-5 * (mode is NEXT_STEP))


@pytest.mark.parametrize(("style", "mode"), CASES)
def test_the_checker_passes(style, mode):
    options = {"autoreset_mode": mode, "action_bounds": (-1, 1)}
    report = check_vector_env(lambda: wrap(style(Go2, noise=0.01), **options))
    assert report["oracle"].status == report["same_as_bare"].status == "passed"


def test_the_check_command_passes(task_id):
    gym.register(task_id, lambda num_envs: ByMask(Go2, noise=0.01))
    assert main(["check", task_id, "--num-envs", "4", "--mode", "SameStep"]) == 0


def test_rsl_rl_trains(tmp_path):
    cfg = config(None)
    cfg["algorithm"]["learning_rate"] = 1e-3
    runner = OnPolicyRunner(to_rsl_rl(FiveValues(Go2, noise=0.01)), cfg, str(tmp_path))
    weights = torch.nn.utils.parameters_to_vector
    before = weights(runner.alg.critic.parameters())
    runner.learn(4, init_at_random_ep_len=True)
    after = weights(runner.alg.critic.parameters())
    assert after.isfinite().all()
    assert not after.equal(before)
