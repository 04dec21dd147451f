"""Evaluation reports that a release has written still open, and say what they said."""

import math
from pathlib import Path

import pytest

from gymvec_compat import Report
from tests.released import write_reports

FOLDER = Path(__file__).parent / "reports"


def test_a_comparison():
    report = Report.load(FOLDER / "0.1.0-comparison.json")
    assert (report.policies, report.scenarios) == (("idle", "push"), ("calm", "böig"))
    assert (report.complete, report.replicas, report.max_steps) == (True, 2, 4)
    seen = [(e.seed, e.length, e.success, e.info["count"]) for e in report.episodes[:4]]
    assert seen == [(None, 2, True, 2), (None, 3, False, 13), (7, 4, False, 24), (8, 2, True, 2)]
    assert report.difference("push", "idle").mean == 2.75


def test_an_interrupted_run_with_infinite_returns():
    report = Report.load(FOLDER / "0.1.0-interrupted.json")
    assert (report.complete, report.planned, report.stopped_by) == (False, 3, "KeyboardInterrupt")
    assert [each.total_reward for each in report.episodes] == [math.inf] * 2


@pytest.mark.parametrize("name", ["comparison", "interrupted"])
def test_the_same_evaluation_gives_the_same_report_today(name):
    assert getattr(write_reports, name)(None) == Report.load(FOLDER / f"0.1.0-{name}.json")
