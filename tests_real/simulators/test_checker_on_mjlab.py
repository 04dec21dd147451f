"""The checker's replay of mjlab's bare env."""

import pytest

from gymvec_compat import wrap
from tests.helpers import MODES
from tests.testing.toy import report_of
from tests_real.simulators.tasks import LIMIT
from tests_real.simulators.tasks import on_mjlab as task

ORACLE = {"rules": ["oracle", "same_as_bare"], "steps": LIMIT + 1}


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)
def test_a_conversion_is_exact(mode):
    report = report_of(lambda: wrap(task.make(), autoreset_mode=mode), **ORACLE)
    assert {result.status for result in report.results} == {"passed"}, report


def test_the_bare_env_loses_its_final_observation():
    assert report_of(task.make, **ORACLE)["oracle"].detail == "The final observation is lost"
