"""What journals and saved rows put back, and what they must leave alone."""

import collections
import dataclasses
import random
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gymvec_compat.arrays.compare import agree
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.state.discovery import Scope
from gymvec_compat.state.hooks import Hooks
from gymvec_compat.state.journal import WatchingJournal
from gymvec_compat.state.observer import Observer
from gymvec_compat.state.rng import GeneratorStates, process_generators, seed_own_generators
from gymvec_compat.state.row_axes import RowAxes
from gymvec_compat.state.saved_rows import RowSaver
from gymvec_compat.state.tensors import memory_of

CPU = torch.device("cpu")


def saver_of(task, **scope):
    return RowSaver(Scope([task], **scope), RowAxes(3))


def undone(task, change, scope=None, **options):
    journal = WatchingJournal(scope or Scope([task]), **options)
    journal.run(change, CPU)
    journal.undo()
    return journal


def rows(*ids):
    return Rows.where(torch.isin(torch.arange(3), torch.tensor(ids)))


def set_data(tensor):
    tensor.data = torch.ones(5)


WRITES = {
    "in place": lambda t: t.add_(1),
    "operator": lambda t: t.__imul__(2),
    "item": lambda t: t.__setitem__((0, slice(1, None)), 7),
    "view, then the whole": lambda t: (t[1].zero_(), t.add_(1), t[1].sub_(3)),
    "data": lambda t: t.data.add_(1),
    "out": lambda t: torch.add(t, 1, out=t),
    "two outs": lambda t: torch.sort(-t, out=(t, torch.empty(2, 3, dtype=torch.long))),
    "foreach": lambda t: torch._foreach_add_([t], 1),
    "inplace keyword": lambda t: torch.nn.functional.hardtanh(t, inplace=True),
    "initialiser": lambda t: torch.nn.init.uniform_(t),
    "numpy": lambda t: t.numpy().fill(9),
    "asarray": lambda t: np.asarray(t).fill(9),
    "dlpack": lambda t: torch.from_dlpack(t).fill_(9),
    "running mean": lambda t: torch.nn.functional.batch_norm(torch.ones(2, 3), *t, training=True),
    "shape": lambda t: t.t_(),
    "other memory": set_data,
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("inference", [False, True])
def test_a_write_of_any_kind_is_taken_back(write, inference):
    expected = torch.arange(6.0).reshape(2, 3)
    with torch.inference_mode(inference):
        task = SimpleNamespace(tensor=expected.clone())
        journal = WatchingJournal(Scope([task]))
        with journal:
            WRITES[write](task.tensor)
    assert task.tensor.tolist() != expected.tolist()
    journal.undo()
    assert task.tensor.tolist() == expected.tolist()
    assert journal.irreversible is None


def add_unseen(tensor):
    """As TorchScript does: an operator runs that Python's calls to torch do not show."""
    with torch._C.DisableTorchFunction():
        tensor.add_(1)
    return tensor


def test_a_probe_learns_of_writes_that_python_does_not_make():
    task = SimpleNamespace(total=torch.zeros(3))
    observer = Observer(Scope([task]), 3, CPU, "", "")
    observer.probe(lambda: add_unseen(task.total))
    observer.run_and_undo(lambda: add_unseen(task.total))
    assert (task.total.tolist(), observer.why_unrepeatable) == ([0, 0, 0], None)


def test_such_a_write_that_no_probe_showed_is_noticed():
    task = SimpleNamespace(total=torch.zeros(3))
    assert "TorchScript" in undone(task, lambda: add_unseen(task.total)).irreversible


def test_a_tensor_is_copied_only_if_and_where_it_is_written():
    task = SimpleNamespace(table=torch.zeros(1000), ring=torch.zeros(100, 3))
    copied = []

    class Copies(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            copied.extend([args[0].shape] if func is torch.Tensor.clone else [])
            return func(*args, **(kwargs or {}))

    with Copies():
        undone(task, lambda: task.ring[5].copy_((task.table[:3] + 1).mul_(2)))
    assert copied == [(3,)]


def test_numpy_arrays_and_slots_are_put_back():
    @dataclasses.dataclass(slots=True)
    class Filter:
        count: int
        unset: int = dataclasses.field(init=False)

    task = SimpleNamespace(array=np.zeros(3), filter=Filter(0))

    def change():
        task.array += 1
        task.filter.count = task.filter.unset = 1

    undone(task, change)
    assert (task.array.any(), task.filter.count, hasattr(task.filter, "unset")) == (0, 0, False)


def test_what_others_add_to_a_collection_afterwards_stays():
    task = SimpleNamespace(seen={1}, notes=[1], frames=[1])
    journal = WatchingJournal(Scope([task]))
    with journal:
        task.seen.add(2)
        task.frames.append(2)
    task.notes.append(2)
    task.frames.append(3)
    journal.undo()
    assert (task.seen, task.notes, task.frames) == ({1}, [1, 2], [1, 3])


@pytest.mark.parametrize("kind", [list, collections.deque])
@pytest.mark.parametrize("once_full", ["drop the oldest", "overwrite in turn", "clear"])
def test_a_list_that_has_long_grown_is_put_back_when_it_does_something_else(kind, once_full):
    task = SimpleNamespace(frames=kind())
    scope = Scope([task])

    def push(step):
        if len(task.frames) < 100:
            task.frames.append([step])
        elif once_full == "overwrite in turn":
            task.frames[step % 100] = [step]
        elif once_full == "clear":
            task.frames.clear()
        else:
            task.frames.append([step])
            del task.frames[0]

    for step in range(250):
        expected = list(task.frames)
        undone(task, lambda step=step: push(step), scope)
        assert list(task.frames) == expected
        push(step)


def test_a_tensor_outside_the_scope_is_put_back_and_one_made_by_the_code_is_not():
    kept, made = torch.zeros(3), []
    undone(SimpleNamespace(), lambda: made.append(torch.zeros(3).add_(kept[1:].add_(1).sum())))
    assert (kept.tolist(), made[0].tolist()) == ([0, 0, 0], [2, 2, 2])


def test_what_the_engine_writes_to_its_own_caches_stays():
    engine = {"__name__": "some_engine.sensors", "cache": torch.zeros(3)}
    exec("def refresh(): cache.add_(1)", engine)
    task = SimpleNamespace()
    undone(task, engine["refresh"], Scope([task], opaque_modules=["some_engine.sensors"]))
    assert engine["cache"].tolist() == [1, 1, 1]


def test_two_looks_are_compared_whenever_observing_has_run_new_code():
    task, calls = SimpleNamespace(steps=0), []
    observer = Observer(Scope([task]), 3, CPU, "Observing", "")

    def observe():
        calls.append(None)
        return torch.zeros(3) if task.steps < 5000 else torch.zeros(3) + len(calls)

    while observer.why_unrepeatable is None and task.steps <= 5000:
        task.steps += 1
        observer.run_and_undo(observe)
        observer.check(observe)
    assert (task.steps, len(calls)) == (5000, 5004)


def test_a_view_of_the_engines_buffer_is_neither_restored_nor_put_back():
    engine = torch.zeros(3, 2)
    task = SimpleNamespace(view=engine[:, 0], own=torch.zeros(3))
    scope = Scope([task], engine_memory=lambda: [memory_of(engine)])

    def change():
        engine.add_(1)
        task.own += 1

    undone(task, change, scope)
    saved = RowSaver(scope, RowAxes(3))(rows(0, 1, 2))
    change()
    saved.put_back()
    assert (engine.tolist(), task.own.tolist()) == ([[2, 2]] * 3, [0, 0, 0])


def test_what_cannot_be_written_or_is_not_the_tasks_own_is_left_alone():
    engine = np.zeros(3)
    task = SimpleNamespace(
        view=torch.from_numpy(engine),
        expanded=torch.zeros(1).expand(3),
        sparse=torch.zeros(3).to_sparse(),
        frozen=np.broadcast_to(engine, (2, 3)),
        thread=threading.Thread(),
    )
    task.thread.calls = 0

    def change():
        engine[:] = task.thread.calls = 1
        task.expanded.zero_()
        task.sparse.mul_(2)

    undone(task, change)
    assert (engine.tolist(), task.thread.calls) == ([1] * 3, 1)


def test_a_log_is_state():
    task = SimpleNamespace(extras={"log": {"passes": 0}})
    undone(task, lambda: task.extras["log"].update(passes=1))
    assert task.extras == {"log": {"passes": 0}}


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
    saved = saver_of(task)(rows(0, 2))
    with torch.inference_mode():
        for tensor in (sums, task.alone, task.square, task.cube, *task.fixed):
            tensor += 1
    task.rebound = torch.ones(3, requires_grad=True)
    task.listed[0] = torch.ones(3)
    saved.put_back(assumes_rows_first=True)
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
        "number": 1,
    }
    vars(task).update({name: torch.zeros(3) for name in replaced})
    saved = saver_of(task)(rows(0))
    for tensor in (task.scalar, task.short, task.ring, task.weight, task.constant[0]):
        tensor += 1
    vars(task).update(replaced, listed=task.listed)
    task.listed.clear()
    saved.put_back()
    del task.listed
    assert all((torch.as_tensor(value) == 1).all() for value in vars(task).values())


RESETS = {
    "ids": lambda tensor, axis, rows: tensor.__setitem__((slice(None),) * axis + (rows.ids,), -1),
    "mask": lambda tensor, axis, rows: tensor.movedim(axis, 0).__setitem__(rows.mask, -1),
    "fill": lambda tensor, axis, rows: tensor.index_fill_(axis, rows.ids, -1),
}


@pytest.mark.parametrize("reset", RESETS)
@pytest.mark.parametrize(("shape", "axis"), [((3, 3), 0), ((3, 3), 1), ((5, 3), 1), ((3, 3, 3), 2)])
def test_rows_lie_along_the_axis_by_which_the_reset_indexes(reset, shape, axis):
    task, ended = SimpleNamespace(sums=torch.zeros(shape)), rows(1)
    save = saver_of(task)

    def log_and_clear():
        logged = task.sums.index_select(axis, ended.ids).unique().tolist()
        RESETS[reset](task.sums, axis, ended)
        return logged

    for _ in range(2):  # the second time, the axis is known
        task.sums.fill_(4)
        saved = save(ended)
        task.sums += 1
        saved.put_back()
        assert saved.put_back_for(log_and_clear, ended) == [4]
        assert [task.sums.select(axis, row).unique().item() for row in range(3)] == [5, -1, 5]


def test_an_index_that_only_happens_to_equal_the_ids_shows_nothing():
    task, ended = SimpleNamespace(sums=torch.zeros(3, 3), joints=torch.tensor([1])), rows(1)
    saved = saver_of(task)(ended)
    task.sums += 1
    logged = saved.put_back_for(lambda: (task.sums[:, task.joints], task.sums[ended.ids])[1], ended)
    assert (logged.tolist(), task.sums.sum(1).tolist()) == ([[0, 0, 0]], [3, 0, 3])


def test_what_no_reset_touches_has_its_rows_first_or_none():
    task = SimpleNamespace(peaks=torch.zeros(3, 3), shared=torch.zeros(5, 3))
    save = saver_of(task)
    task.shared += 0
    saved = save(rows(1))
    task.peaks += 1
    task.shared += 1
    saved.put_back()
    saved.put_back_for(lambda: None, rows(1))
    assert (task.peaks.sum(1).tolist(), task.shared.all()) == ([3, 0, 3], True)


def test_a_write_that_torch_does_not_count_is_taken_back():
    task = SimpleNamespace(total=torch.zeros(3))
    saved = saver_of(task)(rows(1))
    task.total.data += 1
    saved.put_back()
    assert task.total.tolist() == [1, 0, 1]


def test_saved_rows_can_be_put_back_a_few_at_a_time():
    task = SimpleNamespace(total=torch.tensor([1, 2, 3]))
    saved = saver_of(task)(rows(1, 2))
    task.total.zero_()
    saved.narrowed_to(rows(2)).put_back()
    assert task.total.tolist() == [0, 0, 3]
    saved.narrowed_to(rows(1, 2)).put_back()
    assert task.total.tolist() == [0, 2, 3]


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_tasks_generator_is_found_seeded_and_restored(make):
    task = SimpleNamespace(own=make(1), system=random.SystemRandom())
    found = Scope([task]).find().generators
    before = GeneratorStates(found)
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
                before = GeneratorStates(process_generators(CPU))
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
