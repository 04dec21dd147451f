"""Telling a file that lies elsewhere on this machine from a file that a run chose."""

import sys
from pathlib import Path
from typing import Any

from gymvec_compat.workflows.checkpoints.differences import Difference
from gymvec_compat.workflows.checkpoints.settings import entries

#: In a stand-in's path on any machine.
_STAND_INS = ("/gymvec-compat/stand-ins/", "/gymvec_compat/tasks/isaac_assets/")


def names_stand_ins(settings: Any) -> bool:
    texts = (each.replace("\\", "/") for _, each in entries(settings) if isinstance(each, str))
    return any(folder in text for text in texts for folder in _STAND_INS)


def saved_asset_root(difference: Difference) -> str | None:
    """The run's asset root, if Isaac Lab's asset is the same beneath that and beneath ours."""
    assets = sys.modules.get("isaaclab.utils.assets")
    return None if assets is None else _saved_root(difference, assets.NUCLEUS_ASSET_ROOT_DIR)


def is_same_file(difference: Difference) -> bool:
    """Whether both values name one stand-in, or one file of an installed package."""
    if names_stand_ins(difference.here) and names_stand_ins(difference.saved):
        return saved_asset_root(difference) is not None
    return any(
        Path(_saved_root(difference, folder) or "").name == name
        for _, text in entries(difference.here)
        for name in (Path(text).parts if isinstance(text, str) else ())
        for folder in getattr(sys.modules.get(name), "__path__", ())
    )


def _saved_root(difference: Difference, root: str) -> str | None:
    """What the saved paths have in the place of ``root``, if nothing else differs."""
    here, saved = ([each for _, each in entries(v)] for v in (difference.here, difference.saved))
    if len(here) != len(saved):
        return None
    roots = set()
    for ours, theirs in zip(here, saved, strict=True):
        if ours == theirs:
            continue
        if not (isinstance(ours, str) and isinstance(theirs, str) and ours.startswith(f"{root}/")):
            return None
        if not theirs.endswith(tail := ours.removeprefix(root)):
            return None
        roots.add(theirs.removesuffix(tail))
    return roots.pop() if len(roots) == 1 else None
