"""Evaluation reports that a release has written still open, and say what they said."""

import json
import math
from pathlib import Path

import pytest

from gymvec_compat import Report
from tests.released import write_reports

FOLDER = Path(__file__).parent / "reports"
#: Version 0.2.0 wrote the very bytes that 0.1.0 did.
REPORTS = sorted(FOLDER.iterdir())


def test_a_comparison():
    report = Report.load(FOLDER / "0.1.0-comparison.json")
    assert (report.policies, report.scenarios) == (("idle", "push"), ("calm", "böig"))
    assert (report.complete, report.replicas, report.max_steps) == (True, 2, 4)
    seen = [(e.seed, e.length, e.success, e.info["count"]) for e in report.episodes[:4]]
    assert seen == [(None, 2, True, 2), (None, 3, False, 13), (7, 4, False, 24), (8, 2, True, 2)]
    assert report.difference("push", "idle").mean == 2.75


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: path.stem)
def test_saving_a_report_again_loses_nothing_that_its_file_had(path, tmp_path):
    def assert_within(old, new):
        if isinstance(old, dict | list):
            assert isinstance(old, dict) or len(old) == len(new)
            for key in old if isinstance(old, dict) else range(len(old)):
                assert_within(old[key], new[key])
        else:
            assert new == pytest.approx(old)

    Report.load(path).save(tmp_path / "again.json")
    old, new = (json.loads(each.read_text()) for each in (path, tmp_path / "again.json"))
    assert_within(old | {"format_version": 2}, new)


def test_an_interrupted_run_with_infinite_returns():
    report = Report.load(FOLDER / "0.1.0-interrupted.json")
    assert (report.complete, report.planned, report.stopped_by) == (False, 3, "KeyboardInterrupt")
    assert [each.total_reward for each in report.episodes] == [math.inf] * 2


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: path.stem)
def test_the_same_evaluation_gives_the_same_report_today(path):
    assert getattr(write_reports, path.stem.partition("-")[2])(None) == Report.load(path)
