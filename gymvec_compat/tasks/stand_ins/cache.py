"""The folder of stand-ins, written once for each version of its content."""

import hashlib
import os
import tempfile
from pathlib import Path

import torch

from gymvec_compat.tasks import ISAAC_ASSET_ROOT
from gymvec_compat.tasks.stand_ins import networks
from gymvec_compat.tasks.stand_ins.catalog import text_assets


def stand_in_asset_root() -> Path:
    """A value for ``ISAACSIM_ASSET_ROOT`` that serves Isaac Lab's stock tasks with no download.

    The robots are boxes with the real names of joints and bodies: right for a task's logic, and
    wrong for its dynamics. The first call writes them below ``$XDG_CACHE_HOME`` or ``~/.cache``.
    """
    files = _files()
    root = _cache_folder() / _key(files)
    if not root.is_dir():
        _publish(files, root)
    return root


def is_stand_in(path: str) -> bool:
    return any(Path(path).is_relative_to(each) for each in (ISAAC_ASSET_ROOT, _cache_folder()))


def _cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (home if home.is_absolute() else Path.home() / ".cache") / "gymvec-compat" / "stand-ins"


def _files() -> dict[str, bytes]:
    shipped = {
        path.relative_to(ISAAC_ASSET_ROOT).as_posix(): path.read_bytes()
        for path in ISAAC_ASSET_ROOT.rglob("*")
        if path.is_file()
    }
    return shipped | {name: text.encode() for name, text in text_assets().items()}


def _key(files: dict[str, bytes]) -> str:
    # TorchScript is slow to write and differs from run to run, so its recipe stands for it.
    recipe = (Path(networks.__file__).read_bytes(), str(torch.__version__))
    return hashlib.sha256(repr((sorted(files.items()), recipe)).encode()).hexdigest()[:16]


def _publish(files: dict[str, bytes], root: Path) -> None:
    """One rename makes the folder appear, so nobody sees a part of it."""
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent, prefix=".") as scratch:
        draft = Path(scratch) / root.name
        for name, content in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)
        networks.write_networks(draft / "Isaac")
        try:
            draft.rename(root)
        except OSError:
            if not root.is_dir():  # Otherwise another process came first, with the same content.
                raise
