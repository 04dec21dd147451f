import importlib
import sys

import pytest

import gymvec_compat


def test_the_strategies_name_the_extra_that_they_need(monkeypatch):
    monkeypatch.setitem(sys.modules, "hypothesis", None)
    for name in ("gymvec_compat.testing", "gymvec_compat.testing.strategies"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.delattr(gymvec_compat, "testing")
    testing = importlib.import_module("gymvec_compat.testing")
    assert all(getattr(testing, name) for name in testing.__all__)
    with pytest.raises(ModuleNotFoundError, match=r"\[test\]"):
        _ = testing.strategies
