"""Leaves out the docstring examples whose optional packages are not installed."""

from importlib.util import find_spec

_NEEDS = {
    "minari_writer.py": "minari",
    "record_episodes.py": "minari",
    "record_video.py": "imageio_ffmpeg",
}

collect_ignore = [module for module, package in _NEEDS.items() if find_spec(package) is None]
