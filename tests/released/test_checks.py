"""``checks/`` holds what each release's own ``gymvec-compat`` printed for ``COMMAND``."""

import json
from pathlib import Path

import pytest

from gymvec_compat.cli import main
from gymvec_compat.testing import CheckReport, RuleResult, Status

COMMAND = (
    "check GymvecCompat/Cartpole-v0 --bare --device cpu --num-envs 2 --steps 7 --rule oracle --json"
)
RELEASED = Path(__file__).parent / "checks" / "0.1.0.json"


@pytest.fixture
def released():
    return json.loads(RELEASED.read_text())


def test_a_released_report_fits_todays_classes(released):
    (data,) = released["reports"]
    results = [RuleResult(**each | {"status": Status(each["status"])}) for each in data["results"]]
    report = CheckReport(data["env"], data["autoreset_mode"], data["num_envs"], tuple(results))
    assert report.to_dict() == data
    assert report["oracle"].describe() == "The final observation is lost (step 6, row 0)"


def test_the_command_still_writes_all_that_it_did(released, capfd):
    assert main(COMMAND.split()) == 1
    now = json.loads(capfd.readouterr().out)
    assert {key: now[key] for key in released} == released
