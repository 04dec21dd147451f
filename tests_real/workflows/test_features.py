"""The stock command's other features under ours, and what is refused."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import imageio_ffmpeg
import numpy as np
import pytest
import torch
from isaaclab.envs import ManagerBasedRLEnv
from isaaclab.managers import EventTermCfg
from isaaclab_tasks.utils import load_cfg_from_registry
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gymvec_compat import ApproximationWarning, Report
from tests.two_ranks import pretend_to_be_rank
from tests_real.workflows.commands import (
    CARTPOLE,
    LIBRARIES,
    arguments,
    ours,
    register,
    stock,
    train,
)

SHORT_EPISODES = "env.episode_length_s=0.1"
TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
#: Our command, with episodes and clocks that differ by rank. It saves the last weights and input.
RANK = """
import os, sys, time, torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from gymvec_compat.cli import main

seen = {}
register_optimizer_step_post_hook(lambda it, *_: seen.update(weights=it.param_groups[0]["params"]))
torch.nn.modules.module.register_module_forward_pre_hook(lambda _, args: seen.update(inputs=args))
rank = int(os.environ["RANK"])
os.environ["TZ"] = f"UTC-{rank}"
time.tzset()
status = main([*sys.argv[1:], f"env.episode_length_s={0.1 + 0.05 * rank}"])
torch.save((seen["weights"], seen["inputs"][0]), f"rank{rank}.pt")
sys.exit(status)
"""


def run(*command, **variables):
    options = {"capture_output": True, "text": True, "timeout": 600, "env": os.environ | variables}
    return subprocess.run([sys.executable, *command], **options, check=False)


def test_the_curves_have_the_stock_tags_and_the_manifest_says_what_changed():
    def tags(command, folder):
        checkpoint = train(command, folder, "rsl_rl", CARTPOLE, SHORT_EPISODES)
        events = EventAccumulator(str(checkpoint.parent)).Reload()
        return set(events.Tags()["scalars"])

    found = tags(ours, "ours")
    assert found == tags(stock, "stock")
    mine, theirs = (
        json.loads(next(Path(f).rglob("run.json")).read_text()) for f in ("ours", "stock")
    )
    assert mine.pop("gymvec_compat")["bootstrap"] == "final_observation"
    assert mine == theirs | {"created_at": mine["created_at"]}
    assert {"Train/mean_reward", "Episode_Reward/alive"} <= found


def test_sb3_with_all_info_and_the_prefix_that_means_nothing_here():
    task = f"gymvec_compat.auto:{CARTPOLE}"
    checkpoint = train(ours, "run", "sb3", task, "--keep_all_info", SHORT_EPISODES)
    assert checkpoint.parent.parent.name == CARTPOLE


def test_sensor_frames_are_captured():
    capture = ("--capture_env_sensors", "1", "--capture_env_sensors_format", "file")
    more = (*capture, "--num_envs", "2", "agent.num_steps_per_env=8", SHORT_EPISODES)
    run = train(ours, "run", "rsl_rl", "Isaac-Cartpole-Camera-Direct", *more, iterations=1).parent
    assert len(list(run.glob("sensor_frames/train/*/rgb/*.png"))) == 9


def test_a_video_of_a_task_without_a_camera():
    video = ("--video", "--video_length", "6", "--viz", "newton_gl", "--max_iterations", "1")
    done = run("-m", "gymvec_compat", *arguments("train", "rsl_rl", CARTPOLE, *video))
    assert done.returncode == 0, done.stderr
    (path,) = Path().rglob("*.mp4")
    _, *frames = imageio_ffmpeg.read_frames(str(path))
    first, last = (np.frombuffer(frames[at], np.uint8) for at in (0, -1))
    assert len(frames) == 6
    assert first.std() > 5
    assert (first != last).any()


@pytest.mark.parametrize("library", ["rsl_rl", pytest.param("skrl", marks=pytest.mark.full)])
def test_two_ranks_keep_the_same_weights_in_one_folder(library, monkeypatch):
    Path("rank.py").write_text(RANK)
    more = ("--distributed", "--max_iterations", "2")
    done = run(*TORCHRUN, "rank.py", *arguments("train", library, CARTPOLE, *more))
    assert done.returncode == 0, done.stderr
    (weights, inputs), (other_weights, other_inputs) = (torch.load(f"rank{r}.pt") for r in (0, 1))
    torch.testing.assert_close(weights, other_weights, rtol=0, atol=0)
    assert not torch.equal(inputs, other_inputs)

    (folder,) = Path("logs", library).glob("*/*")
    assert (folder / "rank_1").is_dir()
    step = Mock(side_effect=KeyboardInterrupt)  # Nothing else ends play.
    monkeypatch.setattr(ManagerBasedRLEnv, "step", step)
    assert ours(arguments("play", library, CARTPOLE)) == 0
    step.assert_called_once()


@pytest.mark.full
@pytest.mark.parametrize("library", LIBRARIES)
def test_two_ranks_evaluate_a_checkpoint(library):
    checkpoint = train(ours, "run", library, CARTPOLE, SHORT_EPISODES, iterations=1)
    options = f"--checkpoint {checkpoint} --device cpu --episodes 4 --out report.json"
    done = run(*TORCHRUN, "-m", "gymvec_compat", "evaluate", CARTPOLE, *options.split())
    assert done.returncode == 0, done.stderr
    assert len(Report.load("report.json").episodes) == 4


@pytest.mark.parametrize(
    ("more", "device"),
    [
        ((), "cuda:1"),
        (("--device", "cuda:0"), "cuda:0"),
        (("--override=env.sim.device=cpu",), "cpu"),
    ],
)
def test_a_rank_starts_isaac_lab_on_its_own_gpu(more, device, monkeypatch):
    pretend_to_be_rank(1, monkeypatch)
    launch = Mock(side_effect=KeyboardInterrupt)
    monkeypatch.setattr("isaaclab.app.launch_simulation", launch)
    ours(["evaluate", CARTPOLE, "--policy", "random", *more])
    cfg, launcher = launch.call_args.args
    assert cfg.sim.device == launcher["device"] == device


def test_the_stock_command_with_our_prefix_says_what_to_run():
    argv = arguments("train", "rsl_rl", f"gymvec_compat.auto:{CARTPOLE}")
    done = run(str(Path(sys.executable).with_name("isaaclab")), *argv)
    assert done.returncode != 0
    assert f"Run `gymvec-compat train --task {CARTPOLE}`" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("argv", "remedy"),
    [
        (["train", "--rl_library", "rlinf"], "Run `isaaclab train`"),
        (arguments("train", "rl_games", CARTPOLE, "--distributed"), "use rsl_rl or skrl"),
        (arguments("train", "rsl_rl", CARTPOLE, "--frontend", "warp"), "--frontend torch"),
    ],
)
def test_what_is_not_served_names_a_remedy(argv, remedy, capsys):
    assert ours(argv) == 2
    assert remedy in capsys.readouterr().err


def settle(env, env_ids):
    env.sim.step(render=False)


def test_an_event_that_cannot_be_taken_back_trains_with_the_flag_that_its_refusal_names(capsys):
    def config():
        cfg = load_cfg_from_registry(CARTPOLE, "env_cfg_entry_point")
        cfg.events.settle = EventTermCfg(settle, mode="interval", interval_range_s=(9.0, 9.0))
        return cfg

    task = register("Settling-Cartpole", CARTPOLE, env_cfg_entry_point=config)
    assert ours(arguments("train", "rsl_rl", task, "--max_iterations", "1")) == 2
    assert "--approximate interval_events" in capsys.readouterr().err
    with pytest.warns(ApproximationWarning):
        train(ours, "run", "rsl_rl", task, "--approximate", "interval_events", iterations=1)
    assert "may miss interval_events" in capsys.readouterr().out
