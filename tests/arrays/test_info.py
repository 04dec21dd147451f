"""What info says of each row, when a reset and a step both have something to say."""

import functools
import json
import operator
from collections import OrderedDict, defaultdict

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gymvec_compat import wrap
from gymvec_compat.arrays.info import copy_info, merge_rows, select_rows, split_rows
from gymvec_compat.state.extras import ExtrasReader, without_logs
from gymvec_compat.testing.mocks import CounterEnv, CounterTask, SameStepCounterEnv
from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP, assert_same, step_through

CPU = torch.device("cpu")
ROW_0 = torch.tensor([True, False, False])

_flat = {"n": st.integers(1, 9), "_x": st.floats(1, 9), "xn": st.booleans(), "s": st.just("text")}
_nested = st.fixed_dictionaries({}, optional=_flat)
row_infos = st.fixed_dictionaries({}, optional=_flat | {"nested": _nested})


class Scripted(CounterEnv):
    def __init__(self, row, of_step, of_reset):
        super().__init__(CounterTask(lengths=(1, 2, 3)), row)
        self._of_step, self._of_reset = of_step, of_reset

    def step(self, action):
        return *super().step(action)[:4], dict(self._of_step)

    def reset(self, **keywords):
        return super().reset(**keywords)[0], dict(self._of_reset)


@pytest.mark.parametrize("mode", [SAME_STEP, NEXT_STEP])
@given(st.lists(st.tuples(row_infos, row_infos), min_size=3, max_size=3))
def test_info_is_gymnasiums_whichever_rows_have_which_keys(mode, script):
    def make(mode):
        rows = [lambda row=row: Scripted(row, *script[row]) for row in range(3)]
        return gym.vector.SyncVectorEnv(rows, autoreset_mode=mode)

    envs, oracle = wrap(make(DISABLED), autoreset_mode=mode, array_type="numpy"), make(mode)
    assert_same(envs.reset(), oracle.reset())
    for _ in range(4):
        assert_same(envs.step(np.zeros((3, 1))), oracle.step(np.zeros((3, 1))))


def test_entries_without_masks_are_merged_by_row_where_they_have_rows():
    def info(value, **others):
        rows = torch.full((3,), value)
        return {"rows": rows, "nested": {"rows": rows + 1}, "short": rows[:2], **others}

    step = info(1, log={"a": 1, "b": 1}, mixed=torch.ones(3).long(), was_one=1, stepped=1)
    reset = info(5, log={"b": ROW_0}, mixed=torch.full((3,), 0.5), was_one=torch.ones(3))
    expected = {
        "rows": np.array([5, 1, 1]),
        "nested": {"rows": np.array([6, 2, 2])},
        "short": np.array([5, 5]),
        "log": {"a": 1, "b": ROW_0},
        "mixed": np.array([0.5, 1, 1]),
        "was_one": np.ones(3),
        "stepped": 1,
    }
    assert_same(merge_rows(step, reset, ROW_0), expected)
    assert step["rows"].tolist() == [1, 1, 1]


def test_a_log_entry_is_never_taken_for_rows_though_it_has_one_number_for_each():
    step, reset = {"log": {"a": torch.zeros(3)}}, {"log": {"a": torch.ones(3)}}
    assert merge_rows(step, reset, ROW_0)["log"]["a"].tolist() == [1, 1, 1]
    assert select_rows(step, ROW_0) == {}


def test_rows_of_different_shapes_are_merged_into_an_object_array():
    merged = merge_rows({"a": torch.zeros(3, 2)}, {"a": torch.ones(3)}, ROW_0)["a"]
    assert [row.tolist() for row in merged] == [1, [0, 0], [0, 0]]


@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_objects_are_merged_and_selected_row_by_row(shape):
    old, new = np.full(shape, "old", dtype=object), np.full(shape, "new", dtype=object)
    merged = merge_rows({"a": old}, {"a": new}, ROW_0)["a"]
    assert [set(np.ravel(row)) for row in merged] == [{"new"}, {"old"}, {"old"}]
    selected = select_rows({"a": new}, ROW_0)["a"]
    assert [set(np.ravel(row)) for row in selected] == [{"new"}, {None}, {None}]


def test_final_info_has_the_per_row_entries_alone_each_with_a_mask_of_its_own():
    rows = torch.tensor([1, 2, 3])
    info = {7: rows, "short": rows[:2], "nested": {"a": rows, "n": 1}, "settings": {"n": 1}}
    selected = select_rows(info, ROW_0)
    kept = np.array([1, 0, 0])
    assert_same(
        selected, {7: kept, "_7": ROW_0, "nested": {"a": kept, "_a": ROW_0}, "_nested": ROW_0}
    )
    assert selected["_7"].data_ptr() not in (ROW_0.data_ptr(), selected["_nested"].data_ptr())


@given(st.lists(row_infos, min_size=3, max_size=3), st.permutations(range(3)), st.integers(0, 3))
def test_splitting_undoes_gymnasiums_batching_for_any_rows_in_any_order(each_row, order, count):
    envs = gym.vector.SyncVectorEnv([lambda r=r: Scripted(r, {}, each_row[r]) for r in range(3)])
    info, rows = envs.reset()[1], order[:count]
    for batch in (info, copy_info(info, CPU)):
        assert split_rows(batch, 3) == each_row
        assert split_rows(batch, 3, rows) == [each_row[row] for row in rows]


def test_what_is_not_per_row_is_shared_or_left_out():
    info = {"log": {"a": [1, 2]}, "nested": {"n": 1, "rows": np.array([3, 4])}, "list": [5, 6]}
    first, second = split_rows(info, 2)
    assert second == info | {"nested": {"n": 1, "rows": 4}}
    assert first["log"] is not second["log"]
    assert split_rows(info, 2, [1], keep_shared=False) == [{"nested": {"rows": 4}}]
    assert split_rows(info, 2, [1], split_lists=True) == [second | {"list": 6}]


def test_a_final_observation_is_split_as_an_observation_is():
    final_obs = {"log": (torch.tensor([1, 2, 3]),), "_log": torch.tensor([4, 5, 6])}
    infos = split_rows({"final_obs": final_obs, "_final_obs": ROW_0}, 3)
    assert infos == [{"final_obs": {"log": (1,), "_log": 4}}, {}, {}]


def test_a_copied_info_shares_no_container_with_the_original():
    info = {"names": np.array(["a"], dtype=object), "seen": {1}, "handle": object(), "list": [{}]}
    copied = copy_info(info, CPU)
    info["names"][0], info["list"][0]["k"] = "b", 1
    info["seen"].add(2)
    assert copied == {"names": ["a"], "seen": {1}, "handle": info["handle"], "list": [{}]}


@pytest.mark.parametrize("name", ["log", "episode"])
@pytest.mark.parametrize("value", [1, 0.5, True, "text", np.float32(2), torch.tensor(3.0)])
def test_a_log_entry_is_reported_each_time_it_is_written_and_only_then(name, value):
    extras, read = {"agent": {name: {"nested": {}}, "size": 4}}, ExtrasReader(CPU)
    log = extras["agent"][name]
    for _ in range(2):
        log["a"] = log["nested"]["b"] = value
        assert without_logs(extras) == {"agent": {"size": 4}}
        assert read(extras) == {"agent": {name: {"a": value, "nested": {"b": value}}, "size": 4}}
        assert read(extras) == {"agent": {"size": 4}}
        assert log["a"] == value


class OwnLog(dict):
    pass


LOG_CLASSES = [dict, OrderedDict, functools.partial(defaultdict, int), OwnLog]


@pytest.mark.parametrize("make", LOG_CLASSES)
def test_each_way_to_assign_counts_and_reading_does_not(make):
    log, read = make(a=1, b=1), ExtrasReader(CPU)
    assert read({"log": log}) == {"log": {"a": 1, "b": 1}}
    for write in (
        lambda: operator.setitem(log, "a", 1),
        lambda: operator.ior(log, {"a": 1}),
        lambda: log.update(a=1),
    ):
        write()
        assert read({"log": log}) == {"log": {"a": 1}}
        assert log.setdefault("b", 5) == 1
        assert read({"log": log}) == {}


@pytest.mark.parametrize("make", LOG_CLASSES)
def test_all_entries_of_a_new_log_are_new(make):
    read = ExtrasReader(CPU)
    for _ in range(3):  # Each is likely to get the address of the one before.
        assert read({"log": make(a=1)}) == {"log": {"a": 1}}
    log = make(a=1)
    for _ in range(2000):
        log = log.copy()
        log["a"] = 1
        assert read({"log": log}) == {"log": {"a": 1}}


@pytest.mark.parametrize("mode", MODES)
def test_a_task_reads_its_own_values_from_its_log(mode):
    values = {"mean": np.float64(1.5), "rate": 0.5, "count": 1, "stage": "walk", "last": None}

    class Logs(SameStepCounterEnv):
        def step(self, action):
            self.seen.append(json.dumps(self.log))
            self.log["count"] = 1
            return super().step(action)

    env = Logs(CounterTask((9, 9, 9)))
    env.seen, env.log = [], dict(values)
    env.extras["episode"] = env.log
    envs = wrap(env, autoreset_mode=mode)
    assert envs.reset()[1]["episode"] == values
    results = step_through(envs, torch.zeros(3, 1), 3)
    assert [result[4]["episode"] for result in results] == [{"count": 1}] * 3
    assert env.seen == [json.dumps(values)] * 3
    assert [type(env.log[key]) for key in ("mean", "rate", "stage")] == [np.float64, float, str]


def test_a_logged_tensor_is_copied_and_is_new_again_once_written_in_place():
    extras, read = {"log": {"total": torch.tensor(1.0)}}, ExtrasReader(CPU)
    first = read(extras)
    extras["log"]["total"].add_(1)
    assert (first, read(extras)) == ({"log": {"total": 1}}, {"log": {"total": 2}})


@pytest.mark.parametrize("make", [torch.tensor, np.array])
def test_a_write_that_torch_does_not_count_is_reported_too(make):
    read = ExtrasReader(CPU)
    with torch.inference_mode():
        own = make([1.0])
        extras = {"log": {"total": own}}
        logs = [read(extras), read(extras)]
        own += 1  # through the task's own reference
        logs += [read(extras), read(extras)]
        extras["log"]["total"] += 1
        logs += [read(extras), read(extras)]
    assert logs[1::2] == [{}] * 3
    assert [each["log"]["total"].item() for each in logs[::2]] == [1, 2, 3]
    assert own.item() == 3


def test_a_logged_list_stays_the_tasks_own():
    own, read = [1], ExtrasReader(CPU)
    extras = {"log": {"levels": own}}
    logs = [read(extras), read(extras)]
    own.append(2)
    logs += [read(extras), read(extras)]
    extras["log"]["levels"].append(3)
    logs += [read(extras), read(extras)]
    extras["log"] = {"levels": own}
    logs += [read(extras), read(extras)]
    assert logs[1::2] == [{}] * 4
    assert [each["log"]["levels"] for each in logs[::2]] == [[1], [1, 2], [1, 2, 3], [1, 2, 3]]
    assert own == [1, 2, 3]


def test_episode_statistics_and_other_dicts_are_no_logs():
    extras = {"episode": {"r": 1}, "_episode": True, "settings": {"gain": 2}}
    read = ExtrasReader(CPU)
    assert read(extras) == read(extras) == extras


@pytest.mark.parametrize("mode", MODES)
def test_a_final_observation_of_the_envs_own_is_not_passed_on(mode):
    env = SameStepCounterEnv()
    env.extras |= {"final_obs": torch.full((3, 1), -1.0), "_final_obs": ROW_0}
    envs = wrap(env, autoreset_mode=mode)
    assert "final_obs" not in envs.reset()[1]
    assert "final_obs" not in envs.step(torch.zeros(3, 1))[4]


def test_the_masks_of_final_obs_and_final_info_are_two_arrays():
    envs = wrap(SameStepCounterEnv())
    envs.reset()
    info = step_through(envs, torch.zeros(3, 1), 2)[-1][4]
    info["_final_obs"].fill_(False)
    assert_same(info["_final_info"], ROW_0)
