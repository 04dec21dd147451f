"""The wrappers on Isaac Lab's real tasks."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from isaaclab_tasks.utils import parse_env_cfg

import gymvec_compat
from gymvec_compat import wrappers
from tests.helpers import MODES, NEXT_STEP, SAME_STEP, assert_same, step_through

gymvec_compat.register()

OPTIONS = {"num_envs": 4, "device": "cpu", "seed": 0, "obs_group": "policy"}
ACTIONS = torch.linspace(-0.1, 0.1, 4)


def test_the_camera_task_gives_a_playable_video(tmp_path):
    import imageio_ffmpeg

    task = "Isaac-Cartpole-Camera-Direct"
    cfg = parse_env_cfg(task, device="cpu", num_envs=4)
    cfg.scene.tiled_camera.width = cfg.scene.tiled_camera.height = 48
    record = functools.partial(gym.wrappers.RecordVideo, video_folder=tmp_path, video_length=8)
    with gym.make_vec(task, cfg=cfg, seed=0, render_mode="rgb_array", wrappers=[record]) as inner:
        envs = wrappers.RecordVideo(
            inner, tmp_path, camera="tiled_camera", name_prefix="first", record_first_only=True
        )
        sensor, images = envs.native.scene["tiled_camera"], []
        for step in range(9):
            envs.step(torch.ones(4, 1)) if step else envs.reset()
            images.append(sensor.data.output["rgb"].torch[..., :3].numpy().astype(float))
        envs.close()

    grids = [np.vstack([np.hstack(rows[:2]), np.hstack(rows[2:])]) for rows in images]
    for name, expected in (("rl-video", grids), ("first", [rows[0] for rows in images])):
        header, *frames = imageio_ffmpeg.read_frames(str(tmp_path / f"{name}-episode-0.mp4"))
        assert header["size"] == expected[0].shape[:2]
        assert len(frames) == 9
        decoded = [np.frombuffer(frame, np.uint8).reshape(expected[0].shape) for frame in frames]
        errors = np.array([[np.abs(got - each).mean() for each in expected] for got in decoded])
        # Encoding loses a little, but far less than the cart's movement changes.
        assert errors.diagonal().max() < 6
        assert errors[0, 0] < errors[0, -1]
        assert errors[-1, -1] < errors[-1, 0]


@pytest.fixture(scope="module")
def uncut():
    """Three steps with no wrapper."""
    with gym.make_vec("Isaac-Cartpole", **OPTIONS) as bare:
        bare.reset(seed=1)
        return step_through(bare, ACTIONS, 3)


@pytest.mark.parametrize("mode", MODES)
def test_a_stack_on_the_manager_based_task(mode, uncut):
    stack = [
        functools.partial(gym.wrappers.FrameStackObservation, stack_size=2),
        functools.partial(gym.wrappers.TimeLimit, max_episode_steps=3),
        gym.wrappers.vector.RecordEpisodeStatistics,
        wrappers.CheckFinite,
    ]
    frames = [result[0] for result in uncut]
    with gym.make_vec("Isaac-Cartpole", autoreset_mode=mode, wrappers=stack, **OPTIONS) as envs:
        envs.reset(seed=1)
        obs, _, _, truncated, info = step_through(envs, ACTIONS, 3)[-1]
        assert truncated.all()
        assert_same(info.get("final_obs", obs), torch.stack(frames[1:], dim=1))
        assert_same(info["episode"]["r"], sum(result[1] for result in uncut), atol=1e-6)

        if mode is NEXT_STEP:
            obs, reward, _, truncated, info = envs.step(ACTIONS)
            assert not reward.any()
            assert not truncated.any()
        elif mode is not SAME_STEP:
            obs, info = envs.reset(options={"reset_mask": truncated})
        assert_same(obs[:, 0], obs[:, 1])
        assert envs.episode_length_buf.tolist() == [0] * 4
        # The task logs each reward term's sum, over the length of a full episode in seconds.
        terms = [value for key, value in info["log"].items() if key.startswith("Episode_Reward/")]
        logged = float(sum(terms)) * envs.cfg.episode_length_s
        assert logged == pytest.approx(np.mean(envs.env.return_queue), rel=1e-4)
