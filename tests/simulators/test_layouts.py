"""Finding the built-in adapters, and their registries, with none of the simulators installed."""

import sys
from types import SimpleNamespace

import pytest
from gymnasium.error import NameNotFound

from gymvec_compat import UnsupportedError, register, wrap
from gymvec_compat.tasks import CARTPOLE_ID


@pytest.mark.parametrize(
    ("module", "name", "tested"),
    [
        ("mjlab.envs.moved", "ManagerBasedRlEnv", "mjlab 1.6.1"),
        ("unilab.base.moved", "TorchEnv", "UniLab 1.5.2"),
        ("mani_skill.envs.moved", "BaseEnv", "ManiSkill 3.0.1"),
        ("embodichain.lab.moved", "BaseEnv", "EmbodiChain 0.3.2"),
    ],
)
def test_an_unknown_layout_is_refused_without_an_import(module, name, tested):
    base = type(name, (), {"__module__": module, "num_envs": 2, "device": "cpu"})
    before = set(sys.modules)
    with pytest.raises(UnsupportedError, match=f"MyTask has no .* tested on {tested}"):
        wrap(type("MyTask", (base,), {})())
    assert module.split(".")[0] not in set(sys.modules) - before


def test_a_simulator_that_cannot_be_imported_is_named_and_hides_no_other(tmp_path, monkeypatch):
    (tmp_path / "mjlab.py").write_text("raise AttributeError('torch.jit.script is gone')")
    monkeypatch.syspath_prepend(tmp_path)
    for name in [name for name in sys.modules if name.startswith("mjlab")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.warns(UserWarning, match="mjlab is installed but cannot be imported.*script"):
        assert CARTPOLE_ID in register()
    with pytest.warns(UserWarning, match="mjlab"), pytest.raises(NameNotFound, match="is gone"):
        register("Mjlab-Velocity")


def test_a_copy_that_a_repository_bundles_is_named_as_the_cause(tmp_path, monkeypatch):
    installed, bundled = tmp_path / "site-packages", tmp_path / "repository" / "mjlab"
    (info := installed / "mjlab-1.6.1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: mjlab\nVersion: 1.6.1\n")
    monkeypatch.syspath_prepend(installed)
    monkeypatch.setitem(sys.modules, "mjlab", SimpleNamespace(__file__=bundled / "__init__.py"))
    base = type("ManagerBasedRlEnv", (), {"__module__": "mjlab.envs", "num_envs": 2})
    with pytest.raises(UnsupportedError) as refusal:
        wrap(type("MyTask", (base,), {})())
    assert f"1.6.1 is installed, but Python imports another copy, from {bundled}" in str(
        refusal.value
    )
