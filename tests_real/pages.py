"""The manual's ``py`` blocks need a real package, so that package's suite runs them."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "simulators" / "others.md"


def run_section(title):
    """Returns the names that the section's code defined."""
    text, names = PAGE.read_text(encoding="utf-8").split(f"\n## {title}\n")[1], {}
    exec(re.search(r"^```py\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)[1], names)
    return names
