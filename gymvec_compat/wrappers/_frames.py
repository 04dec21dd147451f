"""Where a video's frames come from, and how the rows' images become one frame."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from gymvec_compat.arrays.transfer import as_tensor
from gymvec_compat.core.describe import Envs
from gymvec_compat.core.options import suggestion
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.wrappers._layers import find

Frame = npt.NDArray[np.uint8]

_COLOUR_TYPES = ("rgb", "rgba")
_WIDEST = 8192


def image_source(envs: Envs, camera: str | None) -> Callable[[], Any]:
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

    sensors = getattr(getattr(find(envs, "native", envs.unwrapped), "scene", None), "sensors", {})
    return {
        name: reader(sensor, kind)
        for name, sensor in sensors.items()
        for kind in _COLOUR_TYPES
        if kind in getattr(getattr(sensor, "cfg", None), "data_types", ())
    }


def make_frame(images: Any, max_rows: int | None, aspect: float) -> Frame:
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
