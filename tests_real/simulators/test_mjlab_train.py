"""``train`` and ``evaluate --checkpoint`` on mjlab's Go1."""

import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from mjlab.managers.action_manager import ActionManager
from mjlab.rl import MjlabOnPolicyRunner
from mjlab.scripts import train as script
from rsl_rl.algorithms import PPO
from tensordict import TensorDict

from gymvec_compat.cli import main
from tests.two_ranks import pretend_to_be_rank

TASK, NUM_ENVS, STEPS = "Mjlab-Velocity-Flat-Unitree-Go1", 4, 6
OPTIONS = (
    f"{TASK} --env.scene.num-envs {NUM_ENVS} --gpu-ids None --agent.logger tensorboard "
    f"--agent.max-iterations 2 --agent.num-steps-per-env {STEPS} --agent.upload-model False"
).split()


@pytest.fixture(autouse=True)
def _apart_from_other_tests(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(script, "configure_torch_backends", lambda: None)


def test_the_weights_are_the_stock_commands_and_evaluate_acts_on_them_in_their_task(capsys):
    never = [
        "--env.episode-length-s",
        "100000",
        "--env.observations.actor.terms.joint-vel.delay-hold-prob",
        "0.5",
    ]
    assert main(["train", *OPTIONS, *never, "--log-root", "logs/rsl_rl"]) == 0
    runners, learn = [], MjlabOnPolicyRunner.learn

    def keep(runner, **arguments):
        runners.append(runner)
        learn(runner, **arguments)

    with (
        mock.patch.object(sys, "argv", ["train", *OPTIONS, *never, "--log-root", "stock"]),
        mock.patch.object(MjlabOnPolicyRunner, "learn", keep),
    ):
        script.main()
    (checkpoint,) = Path("logs").rglob("model_1.pt")
    assert '"bootstrap": "final_observation"' in checkpoint.with_name("run.json").read_text()
    actor = runners[0].get_inference_policy()
    saved = torch.load(checkpoint)["actor_state_dict"]
    torch.testing.assert_close(saved, dict(actor.state_dict()), rtol=0, atol=0)

    process, checked = ActionManager.process_action, []

    def check_and_process(manager, actions):
        torch.testing.assert_close(actions, actor(TensorDict(manager._env.obs_buf, NUM_ENVS)))
        assert manager._env.max_episode_length_s == 100000
        groups = manager._env.cfg.observations
        assert [each.terms["joint_vel"].delay_hold_prob for each in groups.values()] == [0.5, 0]
        checked.append(actions)
        process(manager, actions)

    sizes = ["--episodes", str(NUM_ENVS), "--max-steps", "3", "--device", "cpu"]
    with mock.patch.object(ActionManager, "process_action", check_and_process):
        assert main(["evaluate", TASK, "--checkpoint", str(checkpoint), *sizes]) == 0
    assert len(checked) == 3
    assert [line for line in capsys.readouterr().out.splitlines() if line.startswith("  env.")] == [
        "  env.observations.actor.terms.joint_vel.delay_hold_prob = 0.5 (stock: 0.0)",
        "  env.episode_length_s = 100000.0 (stock: 20.0)",
    ]


def test_a_time_out_bootstraps_from_what_a_longer_episode_shows():
    """The critic's group has no noise, and both runs are the same until the first time-out."""

    class Stop(Exception):
        pass

    def first_rollout(*more):
        def stop(algorithm, obs):
            raise Stop(algorithm)

        def learn(runner, **arguments):
            original(runner, num_learning_iterations=1)

        with (
            mock.patch.object(PPO, "compute_returns", stop),
            mock.patch.object(MjlabOnPolicyRunner, "learn", learn),
            pytest.raises(Stop) as stopped,
        ):
            main(["train", *OPTIONS, "--agent.critic.obs-normalization", "False", *more])
        return stopped.value.args[0]

    original = MjlabOnPolicyRunner.learn
    cut, whole = first_rollout("--env.episode-length-s", "0.05"), first_rollout()
    last = int(cut.storage.dones[:, 0, 0].argmax())
    assert last == 2
    assert cut.storage.dones[last].all()
    expected = whole.storage.rewards[last] + whole.gamma * whole.storage.values[last + 1]
    torch.testing.assert_close(cut.storage.rewards[last], expected)
    assert not torch.allclose(whole.storage.values[last], whole.storage.values[last + 1])


def test_a_rank_evaluates_on_its_own_gpu(monkeypatch):
    pretend_to_be_rank(1, monkeypatch)
    with mock.patch("mjlab.envs.ManagerBasedRlEnv", side_effect=KeyboardInterrupt) as build:
        main(["evaluate", TASK, "--policy", "random"])
    assert build.call_args.args[1] == "cuda:1"
