"""What snapshots and saved rows put back, and what they must leave alone."""

import random
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gymvec_compat.core.rows import Rows
from gymvec_compat.simulators.instrument.generators import GeneratorStates, seed_own_generators
from gymvec_compat.simulators.instrument.hooks import Hooks
from gymvec_compat.simulators.instrument.replay import agree
from gymvec_compat.simulators.instrument.saved_rows import RowSaver
from gymvec_compat.simulators.instrument.snapshot import Snapshots
from gymvec_compat.simulators.instrument.state import StateScope

CPU = torch.device("cpu")
#: More floats than are always copied.
LARGE = 100_000


def snapshots_of(task):
    return Snapshots(StateScope([task]), 3)


def undone(snapshots, change=lambda: None):
    before = snapshots.take()
    change()
    before.seal()
    before.undo()
    return before


def rows(*ids):
    return Rows.where(torch.isin(torch.arange(3), torch.tensor(ids)))


@pytest.mark.parametrize(
    "write",
    [
        lambda task: task.tensor.add_(1),
        lambda task: task.tensor.data.add_(1),
        lambda task: np.add(task.array, 1, out=task.array),
    ],
)
def test_a_large_array_that_changes_early_on_is_put_back_for_ever(write):
    task = SimpleNamespace(tensor=torch.zeros(LARGE), array=np.zeros(LARGE))
    snapshots = snapshots_of(task)
    for _ in range(40):
        assert undone(snapshots, lambda: write(task)).irreversible is None
    assert not task.tensor.any()
    assert not task.array.any()


def test_a_large_tensor_that_never_changes_is_not_copied_for_ever():
    task = SimpleNamespace(table=torch.full((LARGE,), torch.nan), frames=torch.zeros(LARGE))
    snapshots = snapshots_of(task)
    for _ in range(40):
        undone(snapshots, lambda: task.frames.add_(1))
    assert "large tensor 'table'" in undone(snapshots, task.table.zero_).irreversible
    assert undone(snapshots, lambda: task.table.add_(1)).irreversible is None
    assert not task.table.any()


def test_a_tensor_that_the_task_rebinds_in_every_step_is_put_back_too():
    task = SimpleNamespace()
    snapshots = snapshots_of(task)
    for _ in range(8):
        task.total = torch.zeros(3)
        undone(snapshots, lambda: task.total.add_(1))
        assert not task.total.any()


def test_a_set_is_put_back_and_a_list_that_only_others_changed_is_not():
    task = SimpleNamespace(seen={1}, notes=[1])
    before = snapshots_of(task).take()
    task.seen.add(2)
    before.seal()
    task.notes.append(2)
    before.undo()
    assert (task.seen, task.notes) == ({1}, [1, 2])


def test_what_cannot_be_written_or_is_not_the_tasks_own_is_left_alone():
    engine = np.zeros(3)
    task = SimpleNamespace(
        view=torch.from_numpy(engine),
        expanded=torch.zeros(1).expand(3),
        sparse=torch.zeros(3).to_sparse(),
        frozen=np.broadcast_to(engine, (2, 3)),
        thread=threading.Thread(),
        log={"total": torch.zeros(3)},
    )
    task.thread.calls = 0

    def change():
        engine[:] = task.thread.calls = 1
        task.log["total"] += 1

    undone(snapshots_of(task), change)
    assert (engine.tolist(), task.thread.calls, task.log["total"].sum()) == ([1] * 3, 1, 3)


def test_a_tensor_named_log_is_state():
    task = SimpleNamespace(log=[torch.zeros(3)])
    undone(snapshots_of(task), lambda: task.log[0].add_(1))
    assert not task.log[0].any()


def test_saved_rows_reach_whatever_holds_a_per_row_tensor_now():
    with torch.inference_mode():
        made_in_inference_mode = torch.zeros(3)
    sums = torch.zeros(3, 2)
    task = SimpleNamespace(
        sums=sums,
        column=sums[:, 0],
        alone=torch.zeros(3, 2)[:, 0],
        square=torch.zeros(3, 3),
        cube=torch.zeros(3, 2, 2),
        rebound=torch.zeros(3),
        listed=[torch.zeros(3)],
        fixed=(made_in_inference_mode,),
    )
    saved = RowSaver(snapshots_of(task), CPU)(rows(0, 2))
    with torch.inference_mode():
        for tensor in (sums, task.alone, task.square, task.cube, *task.fixed):
            tensor += 1
    task.rebound = torch.ones(3, requires_grad=True)
    task.listed[0] = torch.ones(3)
    saved.put_back()
    for name, value in vars(task).items():
        tensor = value if isinstance(value, torch.Tensor) else value[0]
        assert tensor.reshape(3, -1)[:, 0].tolist() == [0, 1, 0], name


def test_saved_rows_skip_what_has_no_rows_or_is_something_else_by_now():
    task = SimpleNamespace(
        scalar=torch.zeros(()),
        short=torch.zeros(2),
        ring=torch.zeros(3, 3, 1),
        weight=torch.nn.Parameter(torch.zeros(3), requires_grad=False),
        constant=torch.zeros(1).expand(3),
        listed=[torch.zeros(3)],
    )
    replaced = {
        "reshaped": torch.ones(3, 2),
        "expanded": torch.ones(1).expand(3),
        "engine": torch.from_numpy(np.ones(3, np.float32)),
        "number": 1,
    }
    vars(task).update({name: torch.zeros(3) for name in replaced})
    saved = RowSaver(snapshots_of(task), CPU)(rows(0))
    for tensor in (task.scalar, task.short, task.ring, task.weight, task.constant[0]):
        tensor += 1
    vars(task).update(replaced, listed=task.listed)
    task.listed.clear()
    saved.put_back()
    del task.listed
    assert all((torch.as_tensor(value) == 1).all() for value in vars(task).values())


def test_an_untraced_write_is_taken_back_only_on_request():
    task = SimpleNamespace(total=torch.zeros(3))
    saved = RowSaver(snapshots_of(task), CPU)(rows(1))
    task.total.data += 1
    saved.put_back()
    assert task.total.tolist() == [1, 1, 1]
    saved.put_back(even_untouched=True)
    assert task.total.tolist() == [1, 0, 1]


def test_saved_rows_can_be_put_back_a_few_at_a_time():
    task = SimpleNamespace(total=torch.tensor([1, 2, 3]))
    saved = RowSaver(snapshots_of(task), CPU)(rows(1, 2))
    task.total.zero_()
    saved.narrowed_to(rows(2)).put_back()
    assert task.total.tolist() == [0, 0, 3]
    saved.narrowed_to(rows(1, 2)).put_back()
    assert task.total.tolist() == [0, 2, 3]


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_tasks_generator_is_found_seeded_and_restored(make):
    task = SimpleNamespace(own=make(1), system=random.SystemRandom())
    found = StateScope([task]).find_all().generators
    before = GeneratorStates(CPU, found)
    seed_own_generators(7, found)
    assert task.own.random() == make(7).random()
    before.restore()
    assert task.own.random() == make(1).random()


def test_numpys_global_generator_is_restored_after_it_is_exchanged():
    original = np.random.get_bit_generator()
    try:
        for bits in (np.random.MT19937(0), np.random.MT19937(1), np.random.PCG64(2)):
            np.random.set_bit_generator(bits)
            for _ in range(2):
                before = GeneratorStates(CPU)
                drawn = np.random.rand()
                before.restore()
                assert np.random.rand() == drawn
    finally:
        np.random.set_bit_generator(original)


def test_a_hook_gives_way_to_what_the_instance_had():
    task = SimpleNamespace(own="the user's")
    with Hooks([(task, "own", "ours"), (task, "inherited", "ours")]):
        assert vars(task) == {"own": "ours", "inherited": "ours"}
    assert vars(task) == {"own": "the user's"}


def test_observations_agree_only_if_they_are_the_same_to_the_bit():
    one = torch.tensor([1.0, torch.nan])
    assert agree([one, one.isnan()], [one.clone(), one.isnan()])
    for other in ([one + 1e-6], [one.double()], [one[None]], [one, one]):
        assert not agree([one], other)
