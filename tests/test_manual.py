"""The manual's code runs, and what it points at exists.

A page's ``python`` blocks run in order as one script, and its ``pycon`` blocks as one doctest.
"""

import doctest
import re
from pathlib import Path

import pytest

from gymvec_compat.core.options import OPTION_NAMES
from gymvec_compat.tasks import CARTPOLE_ID

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "gymvec_compat"
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
}
#: It needs Isaac Lab, so ``tests_real/robots`` runs it. Here the built-in task takes its place.
ROBOT_ID = "Isaac-Velocity-Flat-UnitreeGo2"


def code_in(language):
    block = re.compile(rf"^```{language}\n(.*?)^```$", re.DOTALL | re.MULTILINE)
    return {
        page: "\n".join(found) for page, text in PAGES.items() if (found := block.findall(text))
    }


SCRIPTS, DOCTESTS = code_in("python"), code_in("pycon")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_pages_are_found():
    assert ROBOT_ID in SCRIPTS["README.md"]
    assert "docs/quick-start.md" in SCRIPTS
    assert "docs/tutorial.md" in DOCTESTS


@pytest.mark.parametrize("page", SCRIPTS)
def test_a_page_runs(page):
    script = SCRIPTS[page].replace(ROBOT_ID, CARTPOLE_ID)
    exec(compile(script, page, "exec"), {"__name__": "manual"})


@pytest.mark.parametrize("page", DOCTESTS)
def test_a_page_shows_the_real_values(page):
    test = doctest.DocTestParser().get_doctest(DOCTESTS[page], {}, page, page, 0)
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    results = runner.run(test, out=report.append)
    assert results.attempted
    assert not results.failed, "".join(report)


def test_every_option_is_described():
    assert [name for name in OPTION_NAMES if f"| `{name}` |" not in PAGES["docs/options.md"]] == []


def test_the_readmes_links_lead_somewhere():
    """Sphinx checks those of the other pages."""
    targets = re.findall(r"\]\((?!http)([^)#]+)", PAGES["README.md"])
    assert targets
    assert [each for each in targets if not (ROOT / each).exists()] == []


@pytest.mark.parametrize("page", ["docs/architecture.md", "docs/your-own-task.md"])
def test_the_files_that_a_page_names_exist(page):
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", PAGES[page])
    assert paths
    assert [
        each for each in paths if not ((PACKAGE / each).exists() or (ROOT / each).exists())
    ] == []
