import json
import os
import random
import types
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
import torch

from gymvec_compat.cli import assets, main
from gymvec_compat.tasks import CARTPOLE_ID, ISAAC_ASSET_ROOT
from gymvec_compat.tasks.stand_ins import cache, networks, stand_in_asset_root

GO2 = "Isaac-Velocity-Flat-UnitreeGo2"
GO2_FILE = "Isaac/IsaacLab/Robots/Unitree/Go2/go2.usd"


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("ISAACSIM_ASSET_ROOT", "")  # So that it is restored even if it was unset.
    monkeypatch.delenv("ISAACSIM_ASSET_ROOT")


def files_of(root):
    return {path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()}


def test_the_folder_has_the_robots_and_the_shipped_assets(tmp_path):
    root = stand_in_asset_root()
    assert root.is_relative_to(tmp_path)
    assert files_of(root) > files_of(ISAAC_ASSET_ROOT) | {GO2_FILE}
    assert '"FL_calf_joint"' in (root / GO2_FILE).read_text()


def test_writing_draws_from_no_global_generator():
    def draws(between):
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(1)
        between()
        return torch.rand(1).item(), np.random.rand(), random.random()

    assert draws(stand_in_asset_root) == draws(lambda: None)


def test_a_folder_is_written_once_for_each_content(monkeypatch):
    written = []
    monkeypatch.setattr(networks, "write_networks", written.append)
    first = stand_in_asset_root()
    assert (stand_in_asset_root(), len(written)) == (first, 1)
    monkeypatch.setattr(cache, "text_assets", lambda: {"Isaac/new.usd": "#usda 1.0"})
    assert "Isaac/new.usd" in files_of(stand_in_asset_root()) - files_of(first)


def test_two_writers_at_once_get_one_whole_folder(monkeypatch):
    both_are_writing = Barrier(2, timeout=60)
    monkeypatch.setattr(networks, "write_networks", lambda folder: both_are_writing.wait())
    with ThreadPoolExecutor(2) as pool:
        (root,) = set(pool.map(lambda _: stand_in_asset_root(), range(2)))
    assert list(root.parent.iterdir()) == [root]
    assert GO2_FILE in files_of(root)


def test_an_interrupted_write_leaves_nothing_behind(monkeypatch, tmp_path):
    def fail(folder):
        raise OSError("No space left")

    monkeypatch.setattr(networks, "write_networks", fail)
    with pytest.raises(OSError, match="No space"):
        stand_in_asset_root()
    assert files_of(tmp_path) == set()


@pytest.fixture
def root_for(monkeypatch):
    """The asset root with which a command would import Isaac Lab, were that installed."""

    def stop(name):
        raise KeyboardInterrupt

    def run(*arguments):
        assert main(arguments) == 130
        return os.environ.get("ISAACSIM_ASSET_ROOT")

    monkeypatch.setattr("gymvec_compat.cli.task._find_task", stop)
    monkeypatch.setattr(assets, "find_spec", lambda name: True)
    return run


@pytest.mark.parametrize(
    "arguments",
    [
        ["demo", GO2],
        ["check", GO2],
        ["check", "IsaacContrib-Velocity-Flat-Spot", "--override", "physics=newton_mjwarp"],
    ],
)
def test_a_served_task_gets_the_stand_ins(root_for, arguments):
    assert root_for(*arguments) == str(stand_in_asset_root())


@pytest.mark.parametrize(
    "arguments",
    [
        ["demo"],
        ["demo", GO2, "--real-assets"],
        ["check", GO2, "--real-assets"],
        ["check", "My-Own-Task"],
        ["check", f"my_module:{GO2}"],
        ["check", "IsaacContrib-Velocity-Flat-Spot"],  # On PhysX, where no stand-in has run.
        ["evaluate", GO2, "--policy", "random"],
    ],
)
def test_anything_else_keeps_the_real_assets(root_for, arguments, tmp_path):
    assert root_for(*arguments) is None
    assert files_of(tmp_path) == set()


@pytest.mark.parametrize("command", ["demo", "check"])
def test_an_asset_root_that_is_set_wins(root_for, monkeypatch, command):
    monkeypatch.setenv("ISAACSIM_ASSET_ROOT", "mine")
    assert root_for(command, GO2) == "mine"


def test_only_a_stand_in_robot_is_called_one(tmp_path):
    def is_labelled(*paths):
        cfg = types.SimpleNamespace(to_dict=lambda: {"scene": [{"usd": str(p)} for p in paths]})
        return assets.has_stand_in_robot(types.SimpleNamespace(keywords={"cfg": cfg}))

    root = stand_in_asset_root()
    assert is_labelled(root / GO2_FILE)
    assert not is_labelled(tmp_path / GO2_FILE, root / "Isaac/Props/UIElements/arrow_x.usd")


def test_the_json_of_another_simulators_task_names_no_stand_in(capfd):
    main(["check", CARTPOLE_ID, "--json", "--mode", "SameStep", "--rule", "oracle", "--steps", "3"])
    assert json.loads(capfd.readouterr().out)["stand_in_robot"] is False
