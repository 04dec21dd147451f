"""The checker on real Isaac Lab, converted and bare. Episodes keep their stock length."""

import json

import pytest

from gymvec_compat.cli import main
from gymvec_compat.testing import Status, check_vector_env
from tests.testing.toy import report_of
from tests_real.isaaclab.features import DIRECT, FEATURES

STOCK_LENGTH = {"episode_steps": None}
#: Up to the first time-outs, which the checker brings forward.
FIRST_ENDING = {"rules": ["oracle", "same_as_bare"], "steps": 7}


def run_command(capfd, *arguments):
    status = main(["check", DIRECT, "--device", "cpu", "--json", *arguments])
    (report,) = json.loads(capfd.readouterr().out)["reports"]
    return status, {result["rule"]: result["status"] for result in report["results"]}


def test_the_command_passes_every_rule(capfd):
    status, results = run_command(capfd, "--mode", "SameStep", "--num-envs", "4", "--steps", "15")
    assert (status, set(results.values())) == (0, {"passed"})


@pytest.mark.parametrize(("flags", "oracle"), [([], "failed"), (["--compute-final-obs"], "passed")])
def test_the_command_judges_the_bare_env(capfd, flags, oracle):
    _, results = run_command(capfd, "--bare", *flags, "--rule", "oracle", "--steps", "6")
    assert results["oracle"] == oracle


@pytest.mark.parametrize(
    ("feature", "mode"), [("term history", "NextStep"), ("multi-agent", "Disabled")]
)
def test_conversions_are_exact(feature, mode):
    report = check_vector_env(
        lambda: FEATURES[feature].converted(mode, STOCK_LENGTH), **FIRST_ENDING
    )
    assert {result.status for result in report.results} == {Status.PASSED}


def test_compute_final_obs_lacks_the_last_frame_of_a_history():
    def make_env():
        return FEATURES["term history"].bare(compute_final_obs=True, **STOCK_LENGTH)

    result = report_of(make_env, **FIRST_ENDING)["oracle"]
    assert (result.status, result.step) == (Status.FAILED, 6)
    assert "reset held off" in result.detail


def test_interval_events_are_exact_unless_the_approximation_is_asked_for():
    def make(**options):
        return FEATURES["interval events"].converted("SameStep", STOCK_LENGTH, **options)

    assert check_vector_env(make, **FIRST_ENDING)["oracle"].status is Status.PASSED
    report = check_vector_env(lambda: make(approximate="interval_events"), **FIRST_ENDING)
    assert report.approximations == ("interval_events",)
    assert report["oracle"].status is Status.APPROXIMATE
    assert report["oracle"].detail.endswith("which showed")
