"""An MP4 file that is encoded as its frames arrive, so that none is kept in memory."""

import importlib
from pathlib import Path
from typing import Any

from gymnasium.error import DependencyNotInstalled

from gymvec_compat.wrappers._frames import Frame


def load_encoder() -> Any:
    try:
        return importlib.import_module("imageio_ffmpeg")
    except ImportError as error:
        raise DependencyNotInstalled(
            "RecordVideo needs imageio-ffmpeg. Run: pip install 'gymvec-compat[video]'"
        ) from error


class VideoFile:
    def __init__(self, path: Path, fps: float) -> None:
        self.frames = 0
        self._path, self._fps = path, fps
        self._writer: Any = None
        self._shape: tuple[int, ...] = ()

    def add(self, frame: Frame) -> None:
        if self._writer is None:
            # ffmpeg runs apart from us, and would fail on a bad path only many frames later.
            self._path.write_bytes(b"")
            self._shape = height, width, _ = frame.shape
            self._writer = load_encoder().write_frames(
                str(self._path), (width, height), fps=self._fps, macro_block_size=1, quality=6
            )
            self._writer.send(None)
        if frame.shape != self._shape:
            raise ValueError(
                f"A frame of {self._path} has shape {frame.shape}, but the first had "
                f"{self._shape}. Keep the size of the images fixed."
            )
        self._writer.send(frame)
        self.frames += 1

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            if not self._path.stat().st_size:
                raise OSError(
                    f"ffmpeg wrote nothing to {self._path}; see its message above. If frames of "
                    f"shape {self._shape} are too large, pass max_rows= to RecordVideo."
                )
