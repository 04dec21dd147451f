"""The manual's table of tasks is written from the sweep's data.

``tests_real/isaaclab/test_sweep.py`` holds that data against the present code.
"""

import pytest

from tests_real.sweep import table

DATA = table.load()


@pytest.mark.parametrize("path", table.generated(DATA), ids=lambda path: path.name)
def test_a_written_file_was_not_edited(path):
    assert path.read_text(encoding="utf-8") == table.generated(DATA)[path]
