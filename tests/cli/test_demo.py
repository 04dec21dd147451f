import re

import pytest

from gymvec_compat.cli import demo, main


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    monkeypatch.setattr(demo, "_TIMED_SECONDS", 0.01)
    monkeypatch.setenv("ISAACSIM_ASSET_ROOT", "unused")


def test_the_demo_shows_one_final_observation_three_ways(capsys):
    assert main(["demo", "--device", "cpu"]) == 0
    output = capsys.readouterr().out
    final = re.search(r"final ([-+]\S+ \S+)", output)[1]
    first = re.search(r"reset ([-+]\S+ \S+)", output)[1]
    assert "4096 envs on cpu" in output
    assert output.count(f"obs   {final}") == 2
    assert output.count(f"obs   {first}") == 2
    assert output.count("steps/s") == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["GymvecCompat/Cartpol-v0"], "Cartpole"),
        (["no_such_module:Task"], "Cannot import 'no_such_module'"),
        (["--device", "cuda:99"], "CUDA devices"),
        (["--override", "physics=x"], "Isaac Lab's"),
    ],
)
def test_a_mistake_gets_one_line_and_no_traceback(capsys, arguments, words):
    assert main(["demo", *arguments]) == 2
    assert words in capsys.readouterr().err
