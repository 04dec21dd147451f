"""The commands on a stock robot task, as on a machine with no assets."""

import json
import os
import subprocess
import sys

from gymvec_compat.cli import main

GO2 = ("Isaac-Velocity-Flat-UnitreeGo2", "--device", "cpu", "--num-envs", "4")


def output_of(*arguments):
    environment = {k: v for k, v in os.environ.items() if k != "ISAACSIM_ASSET_ROOT"}
    command = [sys.executable, "-m", "gymvec_compat", *arguments]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr[-3000:]
    return result.stdout


def test_the_demo_runs_on_a_stand_in_and_says_so():
    output = output_of("demo", *GO2)
    assert output.count("steps/s") == 3
    assert "The robot is a stand-in" in output


def test_the_checker_runs_on_a_stand_in_and_says_so():
    brief = ("--mode", "NextStep", "--rule", "oracle", "--steps", "7")
    document = json.loads(output_of("check", *GO2, *brief, "--json"))
    assert (document["format_version"], document["stand_in_robot"]) == (1, True)
    statuses = {result["rule"]: result["status"] for result in document["reports"][0]["results"]}
    assert "oracle" in statuses
    assert set(statuses.values()) == {"passed"}


def test_the_checkers_table_says_so_where_the_user_chose_the_stand_ins(capfd):
    main(["check", *GO2, "--mode", "NextStep", "--rule", "oracle", "--steps", "1"])
    assert "The robot is a stand-in" in capfd.readouterr().out
