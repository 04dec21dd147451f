"""All of a task's state is found, and any change to it is taken back."""

import collections
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gymvec_compat.state.discovery import Scope
from gymvec_compat.state.journal import WatchingJournal
from tests.gpu.transfers import any_tensor_is_copied_and_put_back


class Holder:
    pass


class TermCfg:
    def __init__(self):
        self.func, self.unfollowed = None, torch.zeros(1)


MAKERS = [
    lambda: torch.zeros(2),
    lambda: np.zeros(2),
    lambda: {"a": torch.zeros(2)},
    lambda: [torch.zeros(2), {}],
    lambda: ([], torch.zeros(2)),
    lambda: collections.deque([torch.zeros(2)], maxlen=2),
    *(Holder, TermCfg, random.Random, random.random, lambda: None),
]
DEEDS = ["bind", "share", "move", "remove", "new __dict__", "write"]
changes = st.tuples(st.sampled_from(DEEDS), *[st.integers(0, 30)] * 2, st.sampled_from("abc"))
histories = st.lists(st.tuples(changes, st.integers(1, 5)), max_size=12)


def children(value):
    if isinstance(value, TermCfg):
        return {"func": value.func}
    if isinstance(value, list | tuple | collections.deque):
        return dict(enumerate(value))
    return vars(value) if isinstance(value, Holder) else value if isinstance(value, dict) else {}


def reachable(value, found=None):
    found = {} if found is None else found
    if id(value) not in found:
        found[id(value)] = value
        for child in children(value).values():
            reachable(child, found)
    return found


def change(task, deed, place, choice, key):
    everything = list(reachable(task).values())
    kinds = Holder | TermCfg | dict | list | collections.deque
    containers = [each for each in everything if isinstance(each, kinds)]
    container, other = containers[place % len(containers)], everything[choice % len(everything)]
    value = other if deed == "share" else MAKERS[choice % len(MAKERS)]()
    if deed == "write":
        if isinstance(other, torch.Tensor | np.ndarray):
            other += 1
    elif isinstance(container, TermCfg):
        container.func = value
    elif isinstance(container, list | collections.deque):
        container.pop() if container and deed in ("remove", "move") else None
        container.append(value) if deed != "remove" else None
    elif deed == "new __dict__" and isinstance(container, Holder) and container is not task:
        container.__dict__ = {key: value}
    elif deed in ("remove", "move"):
        slots = children(container)
        moved = slots.pop(key, None)
        slots.update({"abc"[choice % 3]: moved} if deed == "move" else {})
    else:
        children(container)[key] = value


def new_task():
    task = Holder()
    task.a, task.b = Holder(), {"a": [TermCfg()], "b": torch.zeros(2)}
    return task, Scope([task], config_links=("func",))


@given(histories)
def test_what_is_found_is_what_is_reachable_now(history):
    task, scope = new_task()
    for each, repeats in history:
        for _ in range(repeats):
            change(task, *each)
            state, expected = scope.find(), reachable(task).values()
            for kind, found in {
                torch.Tensor: state.tensors,
                np.ndarray: state.arrays,
                random.Random: state.generators,
                list | collections.deque: [each.live for each in state.collections],
            }.items():
                assert set(map(id, found)) == {id(v) for v in expected if isinstance(v, kind)}
            dicts = {id(children(v)) for v in expected if isinstance(v, Holder | dict)}
            assert set(map(id, state.dicts)) == dicts
            for container, key, array in state.bindings():
                assert children(container)[key] is array


def picture(task):
    """Each object's children by identity, and each array's values."""
    return {
        key: value.tolist()
        if isinstance(value, torch.Tensor | np.ndarray)
        else [(name, id(child)) for name, child in children(value).items()]
        for key, value in reachable(task).items()
    }


@given(histories)
def test_a_journal_takes_back_any_change(history):
    task = Holder()
    task.a, task.b = Holder(), {"a": [], "b": torch.zeros(2)}
    scope = Scope([task])
    for (deed, place, choice, key), repeats in history:
        # Configs, and an object's whole ``__dict__``, are followed but not put back.
        choice += MAKERS[choice % len(MAKERS)] is TermCfg
        deed = "bind" if deed == "new __dict__" else deed
        for _ in range(repeats):
            expected, alive = picture(task), reachable(task)
            before = WatchingJournal(scope)
            with before:
                change(task, deed, place, choice, key)
            before.undo()
            assert picture(task) == expected, alive
            change(task, deed, place, choice, key)


def test_what_others_bind_afterwards_survives_an_undo():
    task = SimpleNamespace(kept=0, dropped=0, undone=0)
    for adds_key in (False, True):
        before = WatchingJournal(Scope([task]))
        with before:
            vars(task).update(kept=1, dropped=1, undone=1, **{"new": 1} if adds_key else {})
        task.kept = task.new = 2
        del task.dropped
        before.undo()
        assert vars(task) == {"kept": 2, "undone": 0, "new": 2}
        del task.new
        task.dropped = 0


def test_hidden_attributes_are_not_followed():
    task = SimpleNamespace(own=torch.zeros(1), stock=torch.zeros(1))
    scope = Scope([task], hidden=["stock", "later"])
    task.later, task.added = torch.zeros(1), torch.zeros(1)
    assert [key for _, key, _ in scope.find().bindings()] == ["own", "added"]


@pytest.mark.parametrize("is_grouped", [False, True])
def test_tensors_of_any_dtype_layout_and_origin_are_copied_and_put_back(is_grouped, monkeypatch):
    if is_grouped:  # the GPU's way of copying, on the CPU
        monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    any_tensor_is_copied_and_put_back("cpu")
