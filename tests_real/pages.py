"""The manual's ``py`` blocks need a real package, so that package's suite runs them."""

import re
from pathlib import Path

PAGES = Path(__file__).parents[1] / "docs" / "simulators"


def run_page(name):
    """Returns the names that the page's code defined."""
    text, names = (PAGES / name).read_text(encoding="utf-8"), {}
    exec("\n".join(re.findall(r"^```py\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)), names)
    return names
