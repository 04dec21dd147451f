"""A program written against a release keeps working: its names, arguments, defaults and flags."""

import json
import pkgutil
from pathlib import Path

import pytest

from tests.released.surface import exported, shown, surface

RELEASES = sorted(Path(__file__).parent.glob("*.json"))
#: Defaults that were changed on purpose. The changelog gives the upgrade step for each.
NEW_DEFAULTS = {"keyword keep_unfinished=False": "keyword keep_unfinished=None"}


def takes_the_calls_of(old, new):
    old = [NEW_DEFAULTS.get(each, each) for each in old]
    positional = [each for each in old if not each.startswith(("keyword ", "*"))]
    keywords = {each.removeprefix("keyword ") for each in new}
    added = keywords - {each.removeprefix("keyword ") for each in old}
    return (
        new[: len(positional)] == positional
        and all(each.removeprefix("keyword ") in keywords for each in old)
        and all("=" in each or each.startswith("*") for each in added)
    )


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_all_that_a_release_offered_is_still_offered(release):
    released, now = json.loads(release.read_text()), surface()
    assert "gymvec_compat.wrap" in released
    assert released.keys() - now.keys() == set()
    changed = {
        name: (old, now[name])
        for name, old in released.items()
        if old is not None and not takes_the_calls_of(old, now[name] or [])
    }
    assert changed == {}


def test_the_manual_shows_all_that_is_exported():
    names = [each for each in shown() if each in exported()]
    objects = {id(pkgutil.resolve_name(each)) for each in names}
    assert [each for each in exported() if id(pkgutil.resolve_name(each)) not in objects] == []
