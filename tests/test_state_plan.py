"""The plan of where a task's state is must never be stale, whatever the task does."""

import collections
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gymvec_compat.simulators.instrument.hooks import Hooks, do_nothing
from gymvec_compat.simulators.instrument.snapshot import Snapshots
from gymvec_compat.simulators.instrument.state import StateScope
from gymvec_compat.simulators.instrument.tensors import clone_all, overwrite_all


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
# Each change is repeated, since only what keeps changing is left out of the plan.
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
    return task, StateScope([task], config_links=("func",))


@given(histories)
def test_what_is_found_is_what_is_reachable_now(history):
    task, scope = new_task()
    for each, repeats in history:
        for _ in range(repeats):
            change(task, *each)
            parts, expected = scope.find(), reachable(task).values()
            for kind, found in {
                torch.Tensor: [b[2] for part in parts for b in part.tensors],
                np.ndarray: [b[2] for part in parts for b in part.arrays],
                random.Random: [g for part in parts for g in part.generators],
                list | collections.deque: [c for part in parts for c in part.collections],
            }.items():
                assert set(map(id, found)) == {id(v) for v in expected if isinstance(v, kind)}
            dicts = {id(children(v)) for v in expected if isinstance(v, Holder | dict)}
            assert {id(each) for part in parts for each in part.dicts} == dicts
            for container, key, tensor in parts[0].tensors + parts[1].tensors:
                assert children(container)[key] is tensor


def picture(task):
    """Each object's children by identity, and each array's values."""
    return {
        key: value.tolist()
        if isinstance(value, torch.Tensor | np.ndarray)
        else [(name, id(child)) for name, child in children(value).items()]
        for key, value in reachable(task).items()
    }


@given(histories)
def test_a_snapshot_takes_back_any_change(history):
    task = Holder()
    task.a, task.b = Holder(), {"a": [], "b": torch.zeros(2)}
    snapshots = Snapshots(StateScope([task]), 2)
    for (deed, place, choice, key), repeats in history:
        # Configs, and an object's whole ``__dict__``, are followed but not put back.
        choice += MAKERS[choice % len(MAKERS)] is TermCfg
        deed = "bind" if deed == "new __dict__" else deed
        for _ in range(repeats):
            expected, alive = picture(task), reachable(task)
            before = snapshots.take()
            change(task, deed, place, choice, key)
            before.seal()
            before.undo()
            assert picture(task) == expected, alive
            change(task, deed, place, choice, key)


def test_what_others_bind_after_the_seal_survives_an_undo():
    task = SimpleNamespace(kept=0, dropped=0, undone=0)
    for adds_key in (False, True):
        before = Snapshots(StateScope([task]), 2).take()
        vars(task).update(kept=1, dropped=1, undone=1, **{"new": 1} if adds_key else {})
        before.seal()
        task.kept = task.new = 2
        del task.dropped
        before.undo()
        assert vars(task) == {"kept": 2, "undone": 0, "new": 2}
        del task.new
        task.dropped = 0


def test_the_plan_settles_though_the_task_counts_rebinds_grows_and_is_hooked():
    manager = SimpleNamespace(total=torch.zeros(2), frames=[], cache={})
    task = SimpleNamespace(manager=manager, steps=0)
    scope, plans = StateScope([task]), []
    for step in range(30):
        task.steps, task.obs = step, {"policy": torch.zeros(2)}
        manager.frames.append(torch.zeros(2))
        manager.cache[step] = step
        with Hooks([(task, "_reset_idx", do_nothing), (manager, "compute", do_nothing)]):
            plans.append(scope.find()[0])
        plans.append(scope.find()[0])
    assert all(plan is plans[-1] for plan in plans[20:])
    assert [key for _, key, _ in plans[-1].tensors] == ["total"]


def test_hidden_attributes_are_not_followed_and_do_not_outdate_the_plan():
    task = SimpleNamespace(own=torch.zeros(1), stock=torch.zeros(1))
    scope = StateScope([task], hidden=["stock", "later"])
    plan = scope.find()[0]
    task.stock = task.later = torch.zeros(1)
    assert scope.find()[0] is plan
    del task.stock
    task.added = torch.zeros(1)
    assert [key for _, key, _ in scope.find()[0].tensors] == ["own", "added"]


@pytest.mark.parametrize(
    ("device", "is_grouped"),
    [("cpu", False), ("cpu", True), pytest.param("cuda", True, marks=pytest.mark.cuda)],
)
def test_tensors_of_any_dtype_layout_and_origin_are_copied_and_put_back(
    device, is_grouped, monkeypatch
):
    if device == "cpu" and is_grouped:  # the GPU's way of copying, on the CPU
        monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    base = torch.arange(24, device=device).reshape(4, 6)
    tensors = [base.to(dtype) for dtype in (torch.bool, torch.uint8, torch.float32, torch.half)]
    tensors += [base.clone().t(), base.float()[:, 1], base.float().requires_grad_(), base[:0]]
    tensors += [torch.ones(2), torch.tensor(3.0, device=device)]
    with torch.inference_mode():
        tensors.append(base + 1)
    expected = [tensor.tolist() for tensor in tensors]
    copies = clone_all(tensors)
    with torch.inference_mode():
        for tensor in tensors:
            tensor.zero_()
    overwrite_all(tensors, copies)
    assert [tensor.tolist() for tensor in tensors] == expected
    assert not any(each.requires_grad for each in copies)


def test_an_item_that_moves_to_the_next_list_outdates_the_plan():
    task = SimpleNamespace(first=[torch.zeros(1)], second=[])
    scope = StateScope([task])
    scope.find()
    task.second.append(task.first.pop())
    assert [holder for holder, _, _ in scope.find()[0].tensors] == [task.second]
