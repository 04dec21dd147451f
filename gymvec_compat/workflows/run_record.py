"""Saying what differs from the stock run: as it starts, and in its ``run.json``."""

import json
from pathlib import Path


def announce(changes: list[str], is_bootstrap_changed: bool, folder: Path | None) -> None:
    """``folder`` is the run's, or ``None`` on a rank that writes no ``run.json``."""
    print(f"gymvec-compat: {'; '.join(changes)}.", flush=True)
    if folder is None:
        return
    path, draft = folder / "run.json", folder / ".run.json.draft"
    manifest = json.loads(path.read_bytes()) if path.exists() else {}
    bootstrap = "final_observation" if is_bootstrap_changed else "stock"
    manifest["gymvec_compat"] = {"version": 1, "bootstrap": bootstrap, "changes": changes}
    folder.mkdir(parents=True, exist_ok=True)
    draft.write_text(json.dumps(manifest, indent=2, sort_keys=True) + "\n")
    draft.replace(path)
