"""Saying what differs from the stock run: as it starts, and in its ``run.json``."""

import json
from pathlib import Path

from gymvec_compat.evaluation.files import write_whole


def announce(changes: list[str], is_bootstrap_changed: bool, folder: Path | None) -> None:
    """``folder`` is the run's, or ``None`` on a rank that writes no ``run.json``."""
    print(f"gymvec-compat: {'; '.join(changes)}.", flush=True)
    if folder is None:
        return
    path = folder / "run.json"
    manifest = json.loads(path.read_bytes()) if path.exists() else {}
    bootstrap = "final_observation" if is_bootstrap_changed else "stock"
    manifest["gymvec_compat"] = {"version": 1, "bootstrap": bootstrap, "changes": changes}
    folder.mkdir(parents=True, exist_ok=True)
    write_whole(path, (json.dumps(manifest, indent=2, sort_keys=True) + "\n").encode())
