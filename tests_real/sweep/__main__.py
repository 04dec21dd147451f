"""Judge every id of the simulators that are installed, and write the manual's table of tasks."""

import argparse
import hashlib
import importlib.metadata
import importlib.util
import re
import sys
import time

import torch

from tests_real.sweep import entries, on_isaaclab, on_mjlab, table

_LOGS = table.ROOT / "build" / "sweep"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests_real.sweep", description=__doc__)
    add = parser.add_argument
    add("pattern", nargs="?", default="", type=re.compile, help="only ids that match this")
    add("--again", action="store_true", help="also ids already judged with the present code")
    add("--timeout", type=float, default=600, help="seconds for one id (default: 600)")
    arguments = parser.parse_args()

    torch.set_num_threads(1)  # A fork of a process with a thread pool can hang.
    _LOGS.mkdir(parents=True, exist_ok=True)
    installed = [s for s in (on_isaaclab, on_mjlab) if importlib.util.find_spec(s.PACKAGE)]
    swept = [name for simulator in installed for name in _sweep(simulator, arguments)]
    if not swept:
        parser.error("no id matches. Is Isaac Lab or mjlab installed in this environment?")
    data = table.load()
    faults = [f"{name}: {fault}" for name in swept for fault in table.faults(data[name])]
    print(*faults, f"{len(swept)} ids, {len(faults)} faults. Logs are in {_LOGS}.", sep="\n")
    return int(bool(faults))


def _sweep(simulator, arguments):
    stamp = {"version": importlib.metadata.version(simulator.PACKAGE), "code": _fingerprint()}
    log = _LOGS / f"{simulator.PACKAGE}.log"
    log.write_text("")
    with entries.output_to(log):
        registered = simulator.ids()
    data = {
        name: entry
        for name, entry in table.load().items()
        if name in registered or entry["simulator"] != simulator.NAME
    }
    chosen = sorted(filter(arguments.pattern.search, registered))
    due = [n for n in chosen if arguments.again or not stamp.items() <= data.get(n, {}).items()]
    if due:
        with entries.output_to(log):
            simulator.warm_up()
    for name in due:
        start = time.monotonic()
        entry = entries.measure(simulator, name, _LOGS / f"{name}.log", arguments.timeout)
        data[name] = {"id": name, **stamp, **entry}
        table.save(data)
        outcome = entry.get("cannot_run") or " | ".join(table.cells(entry))
        print(f"{name} ({time.monotonic() - start:.0f} s): {outcome}", flush=True)
    table.save(data)
    return chosen


def _fingerprint():
    """Of all the code that a verdict depends on, so that a run resumes only its own results."""
    folders = (table.ROOT / "gymvec_compat", table.ROOT / "tests_real" / "sweep")
    files = sorted(path for folder in folders for path in folder.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:8]


if __name__ == "__main__":
    sys.exit(main())
