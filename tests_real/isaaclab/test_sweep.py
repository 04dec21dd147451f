"""The present code still gives the manual's verdicts. The whole sweep is too slow for CI."""

import json
import subprocess
import sys

from tests_real.sweep import table

IDS = ("Isaac-Cartpole", "Isaac-Cartpole-Direct")
_MEASURE = """
import json, pathlib, sys, torch
from tests_real.sweep import entries, on_isaaclab
torch.set_num_threads(1)
folder, ids = pathlib.Path(sys.argv[1]), sys.argv[2:]
on_isaaclab.ids()
found = {name: entries.measure(on_isaaclab, name, folder / f"{name}.log", 600) for name in ids}
(folder / "entries.json").write_text(json.dumps(found))
"""


def test_a_live_sweep_gives_the_committed_rows(tmp_path):
    # The sweep forks, which this process's threads and simulators would not survive.
    subprocess.run([sys.executable, "-c", _MEASURE, tmp_path, *IDS], cwd=table.ROOT, check=True)
    measured, committed = json.loads((tmp_path / "entries.json").read_text()), table.load()
    for name in IDS:
        stamp = {key: committed[name][key] for key in ("id", "version", "code")}
        assert measured[name] | stamp == committed[name]
        assert not table.faults(measured[name])
