"""Go1 with its contacts in a random order, as a GPU's threads leave them. It runs on the CPU."""

import dataclasses
import json

import numpy as np
import pytest
import torch
from mjlab.scripts import train as script
from mujoco_warp._src import collision_driver
from rsl_rl.algorithms import PPO

from gymvec_compat.cli import main
from gymvec_compat.simulators.mjlab.task import MjlabTask
from tests_real.simulators.test_mjlab_train import OPTIONS, TASK


@pytest.fixture(autouse=True)
def _shuffled_contacts(monkeypatch):
    collide = collision_driver.collision
    # Out of the checker's reach, so no two runs get the same orders.
    generator = np.random.default_rng(0)

    def collide_and_shuffle(model, data, **keywords):
        collide(model, data, **keywords)
        order = generator.permutation(min(data.nacon.numpy()[0], data.naconmax))
        for field in dataclasses.fields(data.contact):
            if len(array := getattr(data.contact, field.name).numpy()):
                array[: len(order)] = array[order]

    monkeypatch.setattr(collision_driver, "collision", collide_and_shuffle)


def test_training_is_not_refused(tmp_path, monkeypatch):
    """With no reward that reads the contacts, the first look is the first to read their forces."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(script, "configure_torch_backends", lambda: None)
    forces, process = [], PPO.process_env_step

    def note_endings(algorithm, obs, rewards, dones, extras):
        if dones.any():
            forces.append(extras["final_obs"]["critic"][dones.bool(), -12:])
        process(algorithm, obs, rewards, dones, extras)

    monkeypatch.setattr(PPO, "process_env_step", note_endings)
    rewards = ("foot-swing-height", "foot-slip", "soft-landing")
    unweighted = [each for name in rewards for each in (f"--env.rewards.{name}.weight", "0")]
    longer = ["--env.episode-length-s", "0.3", "--agent.num-steps-per-env", "12"]
    assert main(["train", *OPTIONS, *unweighted, *longer]) == 0
    assert torch.cat(forces).any()  # Episodes ended with feet on the ground.


def check(capsys, options):
    """The exit status, and each mode's results by rule."""
    status = main(["check", TASK, "--device", "cpu", "--json", *options.split()])
    reports = json.loads(capsys.readouterr().out)["reports"]
    return status, [{each["rule"]: each for each in report["results"]} for report in reports]


ORACLE = "--num-envs 2 --mode SameStep --steps 6 --rule oracle"


def test_the_check_proves_final_observations(capsys):
    status, (results,) = check(capsys, ORACLE)
    assert (status, results["oracle"]["status"]) == (0, "passed")
    assert results["oracle"]["detail"].endswith("1 truncated), with the physics pinned")


@pytest.mark.full
def test_the_check_finds_an_error_that_is_smaller_than_the_drift(capsys, monkeypatch):
    look = MjlabTask.look

    def look_at_a_nudged_robot(task, *args):
        speeds = task.env.sim.data.qvel
        before = speeds.clone()
        speeds[:, -1] = before[:, -1] + 1e-4
        kept = look(task, *args)
        speeds[:] = before
        return kept

    monkeypatch.setattr(MjlabTask, "look", look_at_a_nudged_robot)
    status, (results,) = check(capsys, ORACLE)
    assert (status, results["oracle"]["status"]) == (1, "failed")


@pytest.mark.full
@pytest.mark.parametrize("mode", ["SameStep", "NextStep", "Disabled"])
def test_the_whole_check_passes(mode, capsys):
    status, (results,) = check(capsys, f"--mode {mode}")
    assert status == 0
    assert {each["status"] for each in results.values()} == {"passed"}
