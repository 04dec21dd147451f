"""Videos from ``render()`` or from a camera sensor."""

import importlib
import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import torch
from gymnasium.error import DependencyNotInstalled

from gymvec_compat.arrays.transfer import as_tensor
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.describe import Envs, describe
from gymvec_compat.core.options import parse_count, suggestion
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.wrappers.base import StepResult, Wrapper

Trigger: TypeAlias = Callable[[int], bool]
Frame: TypeAlias = npt.NDArray[np.uint8]

_COLOUR_TYPES = ("rgb", "rgba")
_WIDEST = 8192


class RecordVideo(Wrapper):
    """Writes MP4 files with a frame for each step. Episodes are those of row 0.

    Frames come from the sensor named by ``camera``, else from ``render()``. Where that gives
    nothing, as in Isaac Lab 3.0, and the scene has just one RGB camera, that one is used. A single
    viewport is recorded as it is, and the images of several rows form a grid.

    Triggers and file names are Gymnasium's. Frames are encoded as they come, and ``close()``
    finishes the last file. In Same-Step a row is reset before it can be filmed, so use another mode
    to see its last frame.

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

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> import os, tempfile
        >>> import numpy as np
        >>> class Filmed(testing.SameStepCounterEnv):
        ...     render_mode = "rgb_array"
        ...     def render(self):
        ...         return np.zeros((16, 16, 3), np.uint8)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     with wrappers.RecordVideo(wrap(Filmed()), folder) as envs:
        ...         _ = envs.reset(), envs.step([0, 0, 0])
        ...     os.listdir(folder)
        ['rl-video-episode-0.mp4']
    """

    _uses_info = False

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
        self._read_images = _image_source(env, camera)
        _load_encoder()
        self.name_prefix = name_prefix
        self.video_folder = os.path.abspath(os.path.expanduser(video_folder))
        os.makedirs(self.video_folder, exist_ok=True)
        self.step_id = self.episode_id = -1
        self._file: _VideoFile | None = None

    @property
    def recording(self) -> bool:
        return self._file is not None

    def start_recording(self, video_name: str) -> None:
        """Finish the running video, if there is one, and begin ``<video_name>.mp4``."""
        self.stop_recording()
        self._file = _VideoFile(Path(self.video_folder, f"{video_name}.mp4"), self.frames_per_sec)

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

    def _process_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        if rows is None or (self._follows_episodes() and rows[0]):
            self._next_episode()
        # A masked reset is no step of a running video.
        if self._file is not None and (rows is None or not self._file.frames):
            self._capture(self._file)
        return obs, info

    def after_step(self, step: StepResult) -> None:
        self.step_id += 1
        if self._follows_episodes():
            restarted = self._restarted_rows(step)
            if restarted is not None and restarted[0]:
                self._next_episode()
        if self.step_trigger is not None and self.step_trigger(self.step_id):
            self.start_recording(f"{self.name_prefix}-step-{self.step_id}")
        if self._file is not None:
            self._capture(self._file)

    def _follows_episodes(self) -> bool:
        """Looking at row 0's flags synchronises a GPU, so do it only where they matter."""
        return self.episode_trigger is not None or (self.recording and not self.video_length)

    def _next_episode(self) -> None:
        self.episode_id += 1
        if not self.video_length:
            self.stop_recording()
        if self.episode_trigger is not None and self.episode_trigger(self.episode_id):
            self.start_recording(f"{self.name_prefix}-episode-{self.episode_id}")

    def _capture(self, file: "_VideoFile") -> None:
        frame = _make_frame(self._read_images(), self._max_rows, self._aspect)
        try:
            file.add(frame)
        except OSError:
            self._file = None
            raise
        if self.video_length and file.frames > self.video_length:
            self.stop_recording()


def _cubes_then_thousands(episode: int) -> bool:
    """Gymnasium's default schedule, whose own module cannot be imported without MoviePy."""
    return episode in {root**3 for root in range(10)} or episode % 1000 == 0


def _load_encoder() -> Any:
    try:
        return importlib.import_module("imageio_ffmpeg")
    except ImportError as error:
        raise DependencyNotInstalled(
            "RecordVideo needs imageio-ffmpeg. Run: pip install 'gymvec-compat[video]'"
        ) from error


class _VideoFile:
    """An MP4 file that is encoded as its frames arrive, so that none is kept in memory."""

    def __init__(self, path: Path, fps: float) -> None:
        self.frames = 0
        self._path, self._fps = path, fps
        self._writer: Any = None
        self._shape: tuple[int, ...] = ()

    def add(self, frame: Frame) -> None:
        try:
            self._send(frame)
        except OSError as error:
            raise self._give_up(error.strerror) from error
        self.frames += 1

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()
            if _is_cut_short(self._path):
                raise self._give_up()

    def _send(self, frame: Frame) -> None:
        if self._writer is None:
            # ffmpeg runs apart from us, and would fail on a bad path only many frames later.
            self._path.write_bytes(b"")
            self._shape = height, width, _ = frame.shape
            self._writer = _load_encoder().write_frames(
                str(self._path), (width, height), fps=self._fps, macro_block_size=1, quality=6
            )
            self._writer.send(None)
        if frame.shape != self._shape:
            raise ValueError(
                f"A frame of {self._path} has shape {frame.shape}, but the first had "
                f"{self._shape}. Keep the size of the images fixed."
            )
        self._writer.send(frame)

    def _give_up(self, cause: str | None = None) -> OSError:
        """Remove the file, as no player opens an MP4 file whose end is missing."""
        with suppress(OSError):
            self._path.unlink()
        return OSError(
            f"Cannot write the video {self._path}: {cause or 'ffmpeg stopped before its end'}. If "
            "the disk is full, free some space or choose another video_folder. If frames of shape "
            f"{self._shape} are too large, pass max_rows= to RecordVideo."
        )


def _is_cut_short(path: Path) -> bool:
    """imageio-ffmpeg hides ffmpeg's exit code. An MP4 file is a row of boxes, its index last."""
    size, end, kind = path.stat().st_size, 0, None
    with path.open("rb") as file:
        while end < size and len(header := file.read(16)) >= 8:
            length, kind = int.from_bytes(header[:4], "big"), header[4:8]
            length = int.from_bytes(header[8:], "big") if length == 1 else length
            end = file.seek(end + length if length else size)  # 0 means all the rest.
    return not size if kind is None else (kind, end) != (b"moov", size)


def _image_source(envs: Envs, camera: str | None) -> Callable[[], Any]:
    """The named camera; else ``render()``; else, if that gives nothing, the only camera."""
    cameras = _colour_cameras(envs)
    if camera is not None:
        if camera not in cameras:
            raise ValueError(
                f"camera={camera!r} is not an RGB camera sensor of this env, which has "
                f"{list(cameras)}.{suggestion(camera, cameras)} Name one, or use render_mode=."
            )
        return cameras[camera]

    renders = envs.render_mode not in (None, "human", "ansi")
    remedy = f"name one of {list(cameras)} with camera=" if cameras else "add a camera sensor"
    if not renders and len(cameras) != 1:
        raise UnsupportedError(
            f"RecordVideo gets no images with render_mode={envs.render_mode!r}. Make the env with "
            f"render_mode='rgb_array', or {remedy}."
        )

    def read() -> Any:
        images = envs.render() if renders else None
        if images is None and len(cameras) != 1:
            raise UnsupportedError(f"render() gave RecordVideo no image, so {remedy}.")
        return next(iter(cameras.values()))() if images is None else images

    return read


def _colour_cameras(envs: Envs) -> dict[str, Callable[[], Any]]:
    """The camera sensors of a scene in Isaac Lab's style, by name."""

    def reader(sensor: Any, kind: str) -> Callable[[], Any]:
        def read() -> Any:
            images = sensor.data.output[kind]
            return getattr(images, "torch", images)  # Isaac Lab 3 wraps its arrays.

        return read

    sensors = getattr(getattr(describe(envs).source, "scene", None), "sensors", {})
    return {
        name: reader(sensor, kind)
        for name, sensor in sensors.items()
        for kind in _COLOUR_TYPES
        if kind in getattr(getattr(sensor, "cfg", None), "data_types", ())
    }


def _make_frame(images: Any, max_rows: int | None, aspect: float) -> Frame:
    """One RGB frame from one viewport, or a grid of the first ``max_rows`` rows' images."""
    if isinstance(images, list | tuple):
        # Under "rgb_array_list", a row gives all its frames since the last call.
        latest = [each[-1] if isinstance(each, list) else each for each in images[:max_rows]]
        images = torch.stack([as_tensor(each) for each in latest])
    batch = as_tensor(images).detach()
    batch = batch.unsqueeze(0) if batch.ndim == 3 else batch
    if batch.ndim != 4 or batch.shape[-1] not in (3, 4) or batch.dtype != torch.uint8:
        raise UnsupportedError(
            f"RecordVideo got images of shape {tuple(images.shape)} and dtype {batch.dtype}. It "
            "needs uint8 RGB: (height, width, 3), or one such image for each row."
        )
    tiles = batch[:max_rows, ..., :3].cpu().numpy()
    count, height, width, _ = tiles.shape
    down, across = _grid(count, width / height / aspect, width)
    grid = np.pad(tiles, [(0, down * across - count), (0, 0), (0, 0), (0, 0)])
    frame = grid.reshape(down, across, height, width, 3).swapaxes(1, 2)
    frame = frame.reshape(down * height, across * width, 3)
    # Players need even sizes.
    padded: Frame = np.pad(frame, [(0, len(frame) % 2), (0, frame.shape[1] % 2), (0, 0)])
    return np.ascontiguousarray(padded)


def _grid(count: int, tile_ratio: float, width: int) -> tuple[int, int]:
    """A full grid as near the wanted shape as can be, unless that is too wide to play."""
    divisors = [down for down in range(1, math.isqrt(count) + 1) if count % down == 0]
    down = min(divisors, key=lambda down: abs(count / down**2 * tile_ratio - 1))
    if count // down * width > _WIDEST:
        down = min(count, math.ceil(math.sqrt(count * tile_ratio)))
    return down, math.ceil(count / down)
