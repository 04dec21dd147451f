"""A checkpoint and the files of its run, read without running code from them."""

import os
import pickle
import re
import shlex
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gymvec_compat.core.options import suggestion
from gymvec_compat.workflows.checkpoints.settings import read_settings

LIBRARIES = ("rsl_rl", "sb3", "skrl", "rl_games", "torchrl")
TORCHSCRIPT = "torchscript"
#: The folders of a run in which libraries keep checkpoints.
_SUBFOLDERS = ("checkpoints", "nn", "exported")
#: The names that trainers give their checkpoints, from which nobody expects a program.
_TRAINERS_NAME = re.compile(r"(model|agent)_\d+\.pt|best_agent\.pt|.*\.(pth|zip)")


@dataclass(frozen=True)
class Run:
    """What a training command saved beside its checkpoints. ``None`` is for what is not there."""

    folder: Path
    #: Its ``run.json``.
    manifest: dict[str, Any]
    library: str | None
    task: str | None
    agent_entry_point: str | None
    agent_cfg: dict[str, Any] | None
    env_cfg: dict[str, Any] | None

    @property
    def seed(self) -> int | None:
        saved = (each.get("seed") for each in (self.agent_cfg, self.env_cfg) if each)
        return next((each for each in saved if type(each) is int and each >= 0), None)

    @property
    def saves_built_config(self) -> bool:
        """The commands for RSL-RL, mjlab's too, save ``env.yaml`` after they have built the env."""
        return self.library in ("rsl_rl", None)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    #: One of ``LIBRARIES``, or ``TORCHSCRIPT``.
    library: str
    #: What the file holds: tensors in dicts, or a ``ScriptModule``.
    contents: Any
    run: Run


def read_checkpoint(name: str, library: str | None, trusted: Collection[str] = ()) -> Checkpoint:
    """``library`` is for a file whose folder names none. A file in ``trusted`` may hold code."""
    path = Path(name.strip()).expanduser()
    members = _archive_members(path)
    run = read_run(path, library)
    is_script = any(member.endswith("/constants.pkl") for member in members)
    library = TORCHSCRIPT if is_script else run.library
    if library is None:
        raise ValueError(
            f"The folder of {path} does not say which trainer wrote it. Pass --rl_library, one of "
            f"{', '.join(LIBRARIES)}."
        )
    is_trusted = any(os.path.realpath(each) == os.path.realpath(path) for each in trusted)
    contents = _read_contents(path, library, members, is_trusted)
    if library != TORCHSCRIPT and (found := _library_of(contents, members)) != library:
        remedy = f"It looks like {found}'s: pass --rl_library {found}." if found else ""
        raise ValueError(f"{path} is not a checkpoint of {library}. {remedy}".strip())
    return Checkpoint(path, library, contents, run)


def read_run(checkpoint: Path, library: str | None) -> Run:
    folder = checkpoint.resolve().parent
    folder = folder.parent if folder.name in _SUBFOLDERS else folder
    manifest = read_settings(folder / "run.json") or {}

    def text(*keys: str) -> str | None:
        value: Any = manifest
        for key in keys:
            value = (value or {}).get(key) if isinstance(value, dict | None) else NotImplemented
        if not isinstance(value, str | None):
            raise ValueError(
                f"{folder / 'run.json'} is damaged: {'.'.join(keys)} is no text. Restore it, or "
                "move it away."
            )
        return (value or "").strip() or None

    named = library_name(text("library") or "")
    in_path = (part for part in reversed(folder.parts) if part in LIBRARIES)
    return Run(
        folder,
        manifest,
        named if named in LIBRARIES else library or next(in_path, None),
        text("task"),
        text("metadata", "agent"),
        read_settings(folder / "params" / "agent.yaml"),
        read_settings(folder / "params" / "env.yaml"),
    )


def library_name(text: str) -> str:
    return text.strip().lower().replace("-", "_")


def short_names(checkpoints: Sequence[Checkpoint]) -> list[str]:
    """Each path without the folders that all share, but always with that of its run."""
    paths = [each.path.resolve() for each in checkpoints]
    for path in paths:
        if paths.count(path) > 1:
            raise ValueError(f"--checkpoint {path} is given twice. Name each checkpoint once.")
    shared = os.path.commonpath([each.run.folder.parent for each in checkpoints]) if paths else ""
    return [str(path.relative_to(shared)) for path in paths]


def _archive_members(path: Path) -> list[str]:
    """Every format here is a ZIP archive, with its directory last and a checksum for each part."""
    if path.is_dir():
        found = [each for kind in ("pt", "pth", "zip") for each in path.rglob(f"*.{kind}")]
        newest = f", such as {max(found, key=os.path.getmtime)}" if found else ""
        raise ValueError(f"--checkpoint {path} is a folder. Name one file{newest}.")
    if not path.exists():
        beside = [each.name for each in path.parent.glob("*")]
        raise ValueError(f"--checkpoint {path} does not exist.{suggestion(path.name, beside)}")
    try:
        with zipfile.ZipFile(path) as archive:
            # A cut archive that holds another, as SB3's does, would open as that one.
            if min((each.header_offset for each in archive.infolist()), default=1):
                raise zipfile.BadZipFile("its directory is missing")
            if (damaged := archive.testzip()) is not None:
                raise zipfile.BadZipFile(f"the checksum of {damaged} is wrong")
            return archive.namelist()
    except (zipfile.BadZipFile, EOFError) as error:
        raise ValueError(
            f"{path} is truncated, damaged or no checkpoint ({error}). Copy it again, or take an "
            "earlier .pt, .pth or .zip file of the run."
        ) from error


def _read_contents(path: Path, library: str, members: list[str], is_trusted: bool) -> Any:
    if library == TORCHSCRIPT:
        if _TRAINERS_NAME.fullmatch(path.name) and not is_trusted:
            raise _holds_code(path, "is named as a checkpoint but is a TorchScript program")
        if not hasattr(torch.jit, "load"):
            raise ValueError(
                f"{path} is TorchScript, which torch {torch.__version__} has dropped. Pass the "
                "run's model_*.pt, or use the torch that exported it."
            )
        return torch.jit.load(path, map_location="cpu")
    if "policy.pth" in members:
        with zipfile.ZipFile(path) as archive, archive.open("policy.pth") as file:
            return _load_tensors(file, path, is_trusted)
    if not any(member.endswith("/data.pkl") for member in members):
        return None
    with path.open("rb") as plain_file:
        return _load_tensors(plain_file, path, is_trusted)


def _load_tensors(file: Any, path: Path, is_trusted: bool) -> Any:
    # Before 2.6, torch ran code from a file in its oldest format, even under weights_only.
    if file.peek(4)[:4] != b"PK\x03\x04" and not is_trusted:
        raise _holds_code(path, "is in a format that no trainer here writes")
    # rl_games keeps its best reward as a NumPy scalar.
    scalars: Any = [np.float32(0).__reduce__()[0], np.dtype, *(type(np.dtype(k)) for k in "fdl")]
    try:
        with torch.serialization.safe_globals(scalars):
            return torch.load(file, map_location="cpu", weights_only=not is_trusted)
    except pickle.UnpicklingError as error:
        raise _holds_code(path, "holds objects other than tensors") from error


def _holds_code(path: Path, why: str) -> ValueError:
    return ValueError(
        f"{path} {why}, and loading it could run code. If you trust it, pass "
        f"--trust {shlex.quote(str(path))}"
    )


def _library_of(contents: Any, members: list[str]) -> str | None:
    if "policy.pth" in members:
        return "sb3"
    if not isinstance(contents, dict) or not contents:
        return None
    if contents.keys() & {"actor_state_dict", "student_state_dict", "model_state_dict"}:
        return "rsl_rl"
    if "model" in contents or "assymetric_vf_nets" in contents:
        return "rl_games"
    if all(str(key).startswith("module.") for key in contents):
        return "torchrl"
    agents = [contents, *(each for each in contents.values() if isinstance(each, dict))]
    return "skrl" if any("policy" in each for each in agents) else None
