"""The manual's table of tasks is what the sweep measured, and the sweep found no fault."""

import pytest

from tests_real.sweep import table

DATA = table.load()


def test_both_simulators_were_swept():
    assert {entry["simulator"] for entry in DATA.values() if "modes" in entry} == {
        "Isaac Lab",
        "mjlab",
    }


def test_no_task_is_wrong_or_crashes():
    assert {name: faults for name, entry in DATA.items() if (faults := table.faults(entry))} == {}


@pytest.mark.parametrize("path", table.generated(DATA), ids=lambda path: path.name)
def test_a_written_file_was_not_edited(path):
    assert path.read_text(encoding="utf-8") == table.generated(DATA)[path]
