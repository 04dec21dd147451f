"""RecordVideo on a full disk, with the real ffmpeg."""

import re
import resource

import imageio_ffmpeg
import numpy as np
import pytest

from gymvec_compat import wrap, wrappers
from gymvec_compat.testing import CounterTask, SameStepCounterEnv
from tests.helpers import step_through


class Noise(SameStepCounterEnv):
    render_mode = "rgb_array"

    def render(self):
        shape = (64, 64, 3)
        return np.random.default_rng(int(self.count[0])).integers(256, size=shape, dtype=np.uint8)


def record(folder, steps):
    with wrappers.RecordVideo(wrap(Noise(CounterTask((999,)))), folder) as envs:
        envs.reset()
        step_through(envs, [0.0], steps)


@pytest.mark.parametrize(("steps", "share"), [(5, 0.0), (5, 0.5), (5, 0.995), (400, 0.01)])
def test_a_video_that_does_not_fit_is_an_error_and_leaves_no_file(steps, share, tmp_path):
    video = tmp_path / "rl-video-episode-0.mp4"
    record(tmp_path, steps)
    assert imageio_ffmpeg.count_frames_and_secs(video)[0] == steps + 1

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * video.stat().st_size), limits[1]))
    try:
        with pytest.raises(OSError, match=f"Cannot write the video {re.escape(str(video))}"):
            record(tmp_path, steps)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
