"""A checkpoint and the files of its run, read without running code from them."""

import json
import os
import pickle
import zipfile
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gymvec_compat.core.options import suggestion

LIBRARIES = ("rsl_rl", "sb3", "skrl", "rl_games", "torchrl")
TORCHSCRIPT = "torchscript"
#: The folders of a run in which libraries keep checkpoints.
_SUBFOLDERS = ("checkpoints", "nn", "exported")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    #: One of ``LIBRARIES``, or ``TORCHSCRIPT``.
    library: str
    #: What the file holds: tensors in dicts, or a ``ScriptModule``.
    contents: Any
    #: The rest is ``None`` away from the run's folder.
    agent_cfg: dict[str, Any] | None
    agent_entry_point: str | None
    task: str | None


def read_checkpoint(name: str, library: str | None) -> Checkpoint:
    """``library`` is for a file whose folder names none."""
    path = Path(name.strip()).expanduser()
    members = _archive_members(path)
    folder = path.resolve().parent
    run = folder.parent if folder.name in _SUBFOLDERS else folder
    manifest = _read_settings(run / "run.json") or {}
    if any(member.endswith("/constants.pkl") for member in members):
        library = TORCHSCRIPT
    else:
        in_path = (part for part in reversed(folder.parts) if part in LIBRARIES)
        library = manifest.get("library") or library or next(in_path, None)
    if library not in (*LIBRARIES, TORCHSCRIPT):
        raise ValueError(
            f"The folder of {path} does not say which trainer wrote it. Pass --rl_library, one of "
            f"{', '.join(LIBRARIES)}."
        )
    contents = _read_contents(path, library, members)
    if library != TORCHSCRIPT and (found := _library_of(contents, members)) != library:
        remedy = f"It looks like {found}'s: pass --rl_library {found}." if found else ""
        raise ValueError(f"{path} is not a checkpoint of {library}. {remedy}".strip())
    agent_cfg = _read_settings(run / "params" / "agent.yaml")
    entry_point = manifest.get("metadata", {}).get("agent")
    return Checkpoint(path, library, contents, agent_cfg, entry_point, manifest.get("task"))


def short_names(checkpoints: Sequence[Checkpoint]) -> list[str]:
    """Each path without the folders that all share."""
    paths = [each.path.resolve() for each in checkpoints]
    for path in paths:
        if paths.count(path) > 1:
            raise ValueError(f"--checkpoint {path} is given twice. Name each checkpoint once.")
    shared = os.path.commonpath([path.parent for path in paths]) if paths else ""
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


def _read_contents(path: Path, library: str, members: list[str]) -> Any:
    if library == TORCHSCRIPT:
        if not hasattr(torch.jit, "load"):
            raise ValueError(
                f"{path} is TorchScript, which torch {torch.__version__} has dropped. Pass the "
                "run's model_*.pt, or use the torch that exported it."
            )
        return torch.jit.load(path, map_location="cpu")
    if "policy.pth" in members:
        with zipfile.ZipFile(path) as archive, archive.open("policy.pth") as file:
            return _load_tensors(file, path)
    return _load_tensors(path, path) if any(m.endswith("/data.pkl") for m in members) else None


def _load_tensors(file: Any, path: Path) -> Any:
    # rl_games keeps its best reward as a NumPy scalar.
    scalars: Any = [np.float32(0).__reduce__()[0], np.dtype, *(type(np.dtype(k)) for k in "fdl")]
    try:
        with getattr(torch.serialization, "safe_globals", nullcontext)(scalars):  # From torch 2.5.
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ValueError(
            f"{path} holds objects other than tensors, and loading them could run code. If you "
            "trust it, load it in a module of your own and pass --policy module:callable."
        ) from error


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


def _read_settings(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    import yaml  # It comes with the simulators that write these files.

    class Loader(yaml.SafeLoader):  # type: ignore[misc]
        pass

    Loader.add_constructor(
        "tag:yaml.org,2002:python/tuple", lambda loader, node: loader.construct_sequence(node)
    )
    # Only names of functions that training calls, such as one for symmetry.
    Loader.add_multi_constructor("tag:yaml.org,2002:python/", lambda loader, suffix, node: suffix)
    try:
        text = path.read_bytes()
        settings = json.loads(text) if path.suffix == ".json" else yaml.load(text, Loader)
        if not isinstance(settings, dict):
            raise ValueError("it holds no mapping")
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{path} is damaged: {error}. Restore it, or move it away.") from error
    return settings
