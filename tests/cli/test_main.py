"""``list``, ``--version``, and ``train`` and ``--checkpoint`` where no simulator is installed."""

import json
from importlib.metadata import Distribution, PackageNotFoundError, version
from unittest import mock

import pytest
import torch

from gymvec_compat.cli import main
from gymvec_compat.tasks import CARTPOLE_ID


@pytest.fixture(autouse=True)
def _users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"gymvec-compat {version('gymvec-compat')}\n"


def test_a_checkout_that_is_not_installed_runs(capsys):
    with mock.patch.object(Distribution, "from_name", side_effect=PackageNotFoundError):
        assert main(["list", "cartpole"]) == 0
        with pytest.raises(SystemExit, match="0"):
            main(["--version"])
    assert "not installed" in capsys.readouterr().out


def test_list_keeps_the_lines_with_a_text_in_any_case(capsys):
    assert main(["list", " GYMVECCOMPAT/cart"]) == 0
    assert capsys.readouterr().out.split() == [CARTPOLE_ID, "built-in"]
    assert main(["list", "no such task"]) == 1
    assert "no task matches" in capsys.readouterr().err


@pytest.mark.parametrize("action", ["train", "play"])
def test_training_without_a_simulator_says_what_to_install(action, capsys):
    assert main([action, "--task", "Isaac-Cartpole"]) == 2
    assert "pip install" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--checkpoint PATH or --policy"),
        (["--checkpoint", "run"], "is a folder. Name one file, such as run/"),
        (["--checkpoint", "run/modle.pt"], "does not exist. Did you mean 'model.pt'"),
        (["--checkpoint", "empty.pt"], "truncated"),
        (["--checkpoint", "run/model.pt"], "Pass --rl_library"),
        (["--checkpoint", "run/model.pt", "--rl_library", "SKRL"], "pass --rl_library rsl_rl"),
        (["--checkpoint", "run/model.pt", "--rl_library", "rsl-rl"], "gymvec-compat[rsl-rl]"),
        (["--checkpoint", *["run/model.pt"] * 2, "--rl_library", "rsl_rl"], "given twice"),
        (["--group", "a", "run/model.pt", "run/old.pt", "--rl_library", "rsl_rl"], "of each run"),
        (["--group", "run/model.pt", "run/old.pt", "--rl_library", "rsl_rl"], "--group NAME PATH"),
    ],
)
def test_a_checkpoint_that_cannot_be_used_is_named(arguments, message, tmp_path, capsys):
    (tmp_path / "run").mkdir()
    (tmp_path / "empty.pt").touch()
    for name in ("run/old.pt", "run/model.pt"):
        torch.save({"actor_state_dict": {}}, name)
    assert main(["evaluate", CARTPOLE_ID, *arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"library": " RSL-rl", "metadata": None, "task": None}, "gymvec-compat[rsl-rl]"),
        ({"library": "rsl_rl", "task": "Tâche\x1b[2J"}, "was trained on Tâche\\x1b[2J, not on"),
        ({"library": ["rsl_rl"]}, "run.json is damaged: library is no text"),
        ({"metadata": "agent"}, "run.json is damaged: metadata.agent is no text"),
        ([], "run.json is damaged"),
    ],
)
def test_an_odd_run_json_is_read_or_named(manifest, message, tmp_path, capsys):
    torch.save({"actor_state_dict": {}}, "model.pt")
    (tmp_path / "run.json").write_text(json.dumps(manifest, ensure_ascii=False), "utf-8-sig")
    assert main(["evaluate", CARTPOLE_ID, "--checkpoint", "model.pt"]) == 2
    assert message in capsys.readouterr().err
