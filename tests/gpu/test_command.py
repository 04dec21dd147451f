"""``python -m tests.gpu``, small and on the pretend device."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.gpu import __main__ as command

SMALL = ["--pretend", "--rows", "4", "--rounds", "1"]
#: The command, in a Python that cannot import the other packages of this environment.
ALONE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["pytest", "hypothesis", "rich"]))
runpy.run_module("tests.gpu", run_name="__main__")
"""


@pytest.mark.cuda
@pytest.mark.usefixtures("cuda")
def test_it_needs_only_torch_numpy_and_gymnasium():
    line = [sys.executable, "-c", ALONE, *SMALL, "--only", "waits_that"]
    run = subprocess.run(line, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "2 passed, 0 failed" in run.stdout
    assert "emulation" in run.stdout
    table = [line.split(" | ") for line in run.stdout.splitlines() if " us | " in line]
    assert [row[0] for row in table] == ["| state"] * 3 + ["| images"] * 3
    assert [row[4] for row in table] == ["1"] * 6  # The bare mock waits to find its ended rows.


def test_a_failed_test_is_named_and_sets_the_status(monkeypatch, capsys):
    monkeypatch.setattr(command, "all_cases", lambda: {"sound": id, "broken": float})
    monkeypatch.setattr(command, "costs", lambda *_: ())
    assert command.main(SMALL) == 1
    output = capsys.readouterr().out
    assert "FAILED broken" in output
    assert "1 passed, 1 failed" in output


def test_without_a_gpu_it_says_so(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="sees no CUDA device"):
        command.main([])
