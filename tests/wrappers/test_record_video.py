"""Which frames RecordVideo takes. The encoder is faked here; the real suite writes real files."""

import functools
import sys
import types
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from gymvec_compat import UnsupportedError, wrap
from gymvec_compat.testing import mocks
from gymvec_compat.wrappers import RecordVideo
from tests.helpers import NEXT_STEP, SAME_STEP, step_through
from tests.wrappers.helpers import ZEROS, counters


@pytest.fixture
def videos(monkeypatch):
    """The frames of each finished video, by its name."""
    finished = {}

    def write_frames(path, size, **options):
        frames = []
        try:
            while True:
                frames.append((yield))
                assert frames[-1].shape == (size[1], size[0], 3)
        finally:
            Path(path).write_bytes(b"video")
            finished[Path(path).stem] = frames

    fake = types.SimpleNamespace(write_frames=write_frames)
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", fake)
    return finished


class Viewport(mocks.SameStepCounterEnv):
    render_mode = "rgb_array"

    def render(self):
        return np.full((3, 5, 3), int(self.count[0]), dtype=np.uint8)


class Camera:
    """Each row's image is filled with its count and row number."""

    cfg = types.SimpleNamespace(data_types=["rgba"])

    def __init__(self, env):
        self.env = env

    @property
    def data(self):
        values = self.env.count + 10 * torch.arange(self.env.num_envs)
        return types.SimpleNamespace(
            output={"rgba": values.byte().view(-1, 1, 1, 1).repeat(1, 2, 2, 4)}
        )


def with_cameras(*names, rows=4):
    env = mocks.SameStepCounterEnv(mocks.CounterTask((9,) * rows))
    env.scene = types.SimpleNamespace(sensors={name: Camera(env) for name in names})
    return wrap(env)


def shades(frames):
    return [int(frame[0, 0, 0]) for frame in frames]


def test_a_video_for_each_chosen_episode_of_row_0(mode, videos, tmp_path):
    stack = [functools.partial(gym.wrappers.RecordVideo, video_folder=tmp_path)]
    with wrap(Viewport(mocks.CounterTask((3, 1, 2))), autoreset_mode=mode, wrappers=stack) as envs:
        envs.reset()
        step_through(envs, ZEROS, 12)
    episode = [0, 1, 2] if mode is SAME_STEP else [0, 1, 2, 3]
    assert {name: shades(frames) for name, frames in videos.items()} == {
        "rl-video-episode-0": episode,
        "rl-video-episode-1": episode,
    }
    assert videos["rl-video-episode-0"][0].shape == (4, 6, 3)


def test_a_video_of_fixed_length_spans_episodes(videos, tmp_path):
    inner = wrap(Viewport(), autoreset_mode=NEXT_STEP)
    envs = RecordVideo(inner, tmp_path, step_trigger=lambda step: step % 7 == 1, video_length=4)
    envs.reset()
    step_through(envs, ZEROS, 10)
    assert shades(videos.pop("rl-video-step-1")) == [2, 0, 1, 2, 0]
    envs.close()
    assert shades(videos["rl-video-step-8"]) == [0, 1]


@pytest.mark.parametrize(
    ("names", "keywords", "grid"),
    [
        (["top"], {}, [[1, 11], [21, 31]]),
        (["top", "side"], {"camera": "side", "video_aspect_ratio": (4, 1)}, [[1, 11, 21, 31]]),
        (["top"], {"max_rows": 2}, [[1, 11]]),
        (["top"], {"record_first_only": True}, [[1]]),
    ],
)
def test_a_cameras_rows_form_a_grid(names, keywords, grid, videos, tmp_path):
    with RecordVideo(with_cameras(*names), tmp_path, **keywords) as envs:
        envs.reset()
        envs.step(torch.zeros(4))
    assert videos["rl-video-episode-0"][1][::2, ::2, 0].tolist() == grid


def test_a_missing_source_or_encoder_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(UnsupportedError, match="render_mode='rgb_array'"):
        RecordVideo(counters(), tmp_path)
    with pytest.raises(UnsupportedError, match=r"\['top', 'side'\] with camera="):
        RecordVideo(with_cameras("top", "side"), tmp_path)
    with pytest.raises(ValueError, match="Did you mean 'top'"):
        RecordVideo(with_cameras("top"), tmp_path, camera="Top")
    with pytest.raises(gym.error.DependencyNotInstalled, match=r"gymvec-compat\[video\]"):
        RecordVideo(with_cameras("top"), tmp_path)
