"""Videos from ``render()`` or from a camera sensor."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.describe import Envs
from gymvec_compat.core.options import parse_count
from gymvec_compat.wrappers._base import Wrapper
from gymvec_compat.wrappers._frames import image_source, make_frame
from gymvec_compat.wrappers._step import Step
from gymvec_compat.wrappers._video_file import VideoFile, load_encoder

Trigger: TypeAlias = Callable[[int], bool]


class RecordVideo(Wrapper):
    """Writes MP4 files with a frame for each step. Episodes are those of row 0.

    Args:
        env: The vector env.
        video_folder: Where the files go. One of the same name is overwritten.
        video_aspect_ratio: The width and height that the grid of rows should come near.
        record_first_only: Show row 0 alone.
        episode_trigger: Whether to record from the start of this episode. With no trigger at
            all, episodes 0, 1, 8, 27, ... are recorded, and then every 1000th.
        step_trigger: Whether to record from this step.
        video_length: How many frames follow the first. With 0, a video ends with the episode.
        name_prefix: The start of each file's name.
        fps: Frames a second. By default ``metadata["render_fps"]``, or 30.
        disable_logger: Accepted as in Gymnasium. Nothing is logged.
        gc_trigger: Accepted as in Gymnasium. No frames are kept, so none need collecting.
        camera: The name of a camera sensor of the scene, to use instead of ``render()``.
        max_rows: Show no more rows than this.
    """

    def __init__(
        self,
        env: Envs,
        video_folder: str | os.PathLike[str],
        video_aspect_ratio: tuple[int, int] = (1, 1),
        record_first_only: bool = False,
        episode_trigger: Trigger | None = None,
        step_trigger: Trigger | None = None,
        video_length: int = 0,
        name_prefix: str = "rl-video",
        fps: float | None = None,
        disable_logger: bool = True,
        gc_trigger: Trigger | None = None,
        *,
        camera: str | None = None,
        max_rows: int | None = None,
    ) -> None:
        super().__init__(env)
        for name, trigger in (("episode_trigger", episode_trigger), ("step_trigger", step_trigger)):
            if trigger is not None and not callable(trigger):
                raise TypeError(f"{name}={trigger!r} is not callable. Pass lambda n: n % 100 == 0.")
        if episode_trigger is None and step_trigger is None:
            episode_trigger = _cubes_then_thousands
        self.episode_trigger, self.step_trigger = episode_trigger, step_trigger
        self.video_length = video_length and parse_count("video_length", video_length)
        self.frames_per_sec = (self.metadata.get("render_fps") or 30) if fps is None else fps
        if not self.frames_per_sec > 0:
            raise ValueError(f"fps={fps!r} is not above 0. Pass frames a second, such as 30.")
        width, height = (parse_count("video_aspect_ratio", side) for side in video_aspect_ratio)
        self._aspect = width / height
        max_rows = None if max_rows is None else parse_count("max_rows", max_rows)
        self._max_rows = 1 if record_first_only else max_rows
        self._read_images = image_source(env, camera)
        load_encoder()
        self.name_prefix = name_prefix
        self.video_folder = os.path.abspath(os.path.expanduser(video_folder))
        os.makedirs(self.video_folder, exist_ok=True)
        self.step_id = self.episode_id = -1
        self._file: VideoFile | None = None

    @property
    def recording(self) -> bool:
        return self._file is not None

    def start_recording(self, video_name: str) -> None:
        """Finish the running video, if there is one, and begin ``<video_name>.mp4``."""
        self.stop_recording()
        self._file = VideoFile(Path(self.video_folder, f"{video_name}.mp4"), self.frames_per_sec)

    def stop_recording(self) -> None:
        """Finish the running video, if there is one."""
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def close(self, **kwargs: Any) -> None:
        try:
            self.stop_recording()
        finally:
            super().close(**kwargs)

    def _after_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        if rows is None or (self._follows_episodes() and rows[0]):
            self._start_episode()
        # A masked reset is no step of a running video.
        if self._file is not None and (rows is None or not self._file.frames):
            self._capture(self._file)
        return obs, info

    def _after_step(self, step: Step) -> None:
        self.step_id += 1
        if self._follows_episodes():
            if self.autoreset_mode is AutoresetMode.SAME_STEP:
                restarted = bool((step.terminated | step.truncated)[0])
            else:
                restarted = step.filler is not None and bool(step.filler[0])
            if restarted:
                self._start_episode()
        if self.step_trigger is not None and self.step_trigger(self.step_id):
            self.start_recording(f"{self.name_prefix}-step-{self.step_id}")
        if self._file is not None:
            self._capture(self._file)

    def _follows_episodes(self) -> bool:
        """Looking at row 0's flags synchronises a GPU, so do it only where they matter."""
        return self.episode_trigger is not None or (self.recording and not self.video_length)

    def _start_episode(self) -> None:
        self.episode_id += 1
        if not self.video_length:
            self.stop_recording()
        if self.episode_trigger is not None and self.episode_trigger(self.episode_id):
            self.start_recording(f"{self.name_prefix}-episode-{self.episode_id}")

    def _capture(self, file: VideoFile) -> None:
        file.add(make_frame(self._read_images(), self._max_rows, self._aspect))
        if self.video_length and file.frames > self.video_length:
            self.stop_recording()


def _cubes_then_thousands(episode: int) -> bool:
    """Gymnasium's default schedule, whose own module cannot be imported without MoviePy."""
    return episode in {root**3 for root in range(10)} or episode % 1000 == 0
