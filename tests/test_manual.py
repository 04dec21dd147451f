"""The manual's code runs: each page's ``python`` blocks, in order, as one script."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
SCRIPTS = {
    str(page.relative_to(ROOT)): "\n".join(blocks)
    for page in sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    if (blocks := BLOCK.findall(page.read_text(encoding="utf-8")))
}


def test_the_pages_are_found():
    assert "docs/quick-start.md" in SCRIPTS


@pytest.mark.parametrize("page", SCRIPTS)
def test_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(SCRIPTS[page], page, "exec"), {"__name__": "manual"})
