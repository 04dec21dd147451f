"""Every source, in every mode, against Gymnasium's SyncVectorEnv in that mode."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from gymvec_compat import wrap
from gymvec_compat.arrays.trees import tree_leaves, tree_map
from gymvec_compat.testing import mocks
from gymvec_compat.testing.strategies import autoreset_modes, counter_tasks
from tests.helpers import DISABLED, MODES, SAME_STEP, as_numpy, assert_same, rows_of

SOURCES = {
    "same-step": mocks.SameStepCounterEnv,
    "disabled by _reset_idx": mocks.DisabledCounterEnv,
    "disabled by mask": mocks.MaskResetCounterEnv,
    "disabled by ids": mocks.IdResetCounterEnv,
}
for _mode in MODES:
    SOURCES[f"sync {_mode.value}"] = lambda task, mode=_mode: mocks.counter_vector_env(task, mode)
    SOURCES[f"ours {_mode.value}"] = lambda task, mode=_mode: wrap(
        mocks.SameStepCounterEnv(task), autoreset_mode=mode
    )

ARRAY_FORMS = {
    "numpy": lambda array: array,
    "torch": torch.tensor,
    "list": lambda array: array.tolist(),
}


def make_oracle(task, mode, limit):
    def make_row(row):
        env = mocks.CounterEnv(task, row)
        return env if limit is None else gym.wrappers.TimeLimit(env, limit)

    rows = [lambda row=row: make_row(row) for row in range(len(task.lengths))]
    return gym.vector.SyncVectorEnv(rows, autoreset_mode=mode)


def scribble(value):
    """Overwrite every array, as a caller who owns them may."""
    for leaf in tree_leaves(value):
        if isinstance(leaf, np.ndarray) and leaf.dtype == object:
            scribble(list(leaf))
        elif isinstance(leaf, np.ndarray | torch.Tensor):
            leaf[...] = 1


class AgainstSyncVectorEnv(RuleBasedStateMachine):
    make_source = None

    @initialize(
        task=counter_tasks(),
        mode=autoreset_modes(),
        array_type=st.sampled_from(["torch", "numpy"]),
        final_obs_format=st.sampled_from(["dense", "object"]),
        limit=st.none() | st.integers(1, 3),
    )
    def make(self, task, mode, array_type, final_obs_format, limit):
        self.envs = wrap(
            type(self).make_source(task),
            autoreset_mode=mode,
            array_type=array_type,
            final_obs_format=final_obs_format,
            max_episode_steps=limit,
        )
        self.oracle = make_oracle(dataclasses.replace(task), mode, limit)
        self.mode, self.array_type, self.is_dense = mode, array_type, final_obs_format == "dense"
        self.num_envs = len(task.lengths)
        self.kept = []
        assert self.envs.observation_space == self.oracle.observation_space
        assert self.envs.action_space == self.oracle.action_space
        self.full_reset(seed=None, keep=True)

    @property
    def must_reset(self):
        return self.mode is DISABLED and self.ended.any()

    @rule(seed=st.none() | st.integers(0, 3), keep=st.booleans())
    def full_reset(self, seed, keep):
        result = self.envs.reset(seed=seed)
        self.shown, info = self.oracle.reset(seed=seed)
        self.ended = np.zeros(self.num_envs, dtype=bool)
        self.check(result, self.shown, info, self.ended, None, keep)

    @rule(
        seed=st.integers(0, 99),
        form=st.sampled_from(list(ARRAY_FORMS)),
        count=st.integers(1, 4),
        inference=st.booleans(),
        keep=st.booleans(),
    )
    def steps(self, seed, form, count, inference, keep):
        self.oracle.action_space.seed(seed)
        for _ in range(count):
            if self.must_reset:
                self.reset_rows(self.ended, form, None, inference, keep)
            actions = self.oracle.action_space.sample()
            given = tree_map(ARRAY_FORMS[form], as_numpy(actions))
            with torch.inference_mode(inference):
                result = self.envs.step(given)
            assert form == "list" or assert_same(given, actions) is None

            self.shown, *values, info = self.oracle.step(actions)
            assert_same(result[1:4], values)
            self.ended = values[1] | values[2]
            final = self.ended & (self.mode is SAME_STEP)
            if final.any():
                assert_same(result[4]["final_info"], info["final_info"], "final_info")
                assert_same(result[4]["_final_info"], final)
            else:
                assert not {"final_info", "_final_info"} & result[4].keys()
            self.check(result, self.shown, info, final, info.get("final_obs"), keep)

    @rule(
        data=st.data(),
        form=st.sampled_from(list(ARRAY_FORMS)),
        seed=st.none() | st.integers(0, 3),
        inference=st.booleans(),
        keep=st.booleans(),
    )
    def masked_reset(self, data, form, seed, inference, keep):
        mask = data.draw(st.lists(st.booleans(), min_size=self.num_envs, max_size=self.num_envs))
        self.reset_rows(np.array(mask), form, seed, inference, keep)

    def reset_rows(self, mask, form, seed, inference, keep):
        options = {"reset_mask": ARRAY_FORMS[form](mask.copy())}
        with torch.inference_mode(inference):
            result = self.envs.reset(seed=seed, options=options)
        assert_same(np.asarray(options["reset_mask"]), mask)
        last_shown, info = [rows_of(self.shown, row) for row in range(self.num_envs)], {}
        if mask.any():
            self.shown, info = self.oracle.reset(seed=seed, options={"reset_mask": mask})
        self.ended = self.ended & ~mask
        self.check(result, self.shown, info, mask, last_shown, keep)

    @precondition(lambda self: self.must_reset)
    @rule()
    def step_before_the_reset(self):
        rows = str(np.flatnonzero(self.ended).tolist())
        with pytest.raises(gym.error.ResetNeeded) as raised:
            self.envs.step(self.oracle.action_space.sample())
        assert rows in str(raised.value)

    @rule(choice=st.integers(0, 6))
    def bad_call(self, choice):
        envs, size = self.envs, self.num_envs
        actions = self.oracle.action_space.sample()
        call = [
            lambda: envs.step(tree_map(lambda leaf: np.concatenate([leaf, leaf, leaf]), actions)),
            lambda: envs.step(tree_map(lambda leaf: leaf.astype(complex), actions)),
            lambda: envs.step(None),
            lambda: envs.reset(options={"reset_mask": np.ones(size + 1, dtype=bool)}),
            lambda: envs.reset(options={"reset_mask": np.arange(size)}),
            lambda: envs.reset(seed=list(range(size + 1))),
            lambda: envs.reset(seed=-1, options={"reset_mask": [True] * size}),
        ][choice]
        with pytest.raises((ValueError, TypeError, gym.error.ResetNeeded)):
            call()

    @invariant()
    def earlier_results_are_unchanged(self):
        for result, copy in self.kept[-6:]:
            assert_same(result, copy)

    def check(self, result, expected_obs, expected_info, final, final_rows, keep):
        obs, info = result[0], result[-1]
        assert_same(obs, expected_obs, "obs")
        kind = np.ndarray if self.array_type == "numpy" else torch.Tensor
        assert all(isinstance(leaf, kind) for leaf in tree_leaves(result[:-1]))
        assert as_numpy(obs) in self.envs.observation_space
        if "count" in expected_info:
            rows = expected_info["_count"]
            assert_same(as_numpy(info["count"])[rows], expected_info["count"][rows], "count")

        if not final.any():
            assert not {"final_obs", "_final_obs"} & info.keys()
        else:
            assert_same(info["_final_obs"], final)
            for row in range(self.num_envs):
                got = rows_of(info["final_obs"], row) if self.is_dense else info["final_obs"][row]
                other = rows_of(obs, row) if self.is_dense else None
                assert_same(got, final_rows[row] if final[row] else other, f"final_obs[{row}]")
        if keep:
            self.kept.append((result, as_numpy(result)))
        else:
            scribble(result)


@pytest.mark.parametrize("source", SOURCES)
def test_matches_sync_vector_env(source):
    machine = type("Machine", (AgainstSyncVectorEnv,), {"make_source": SOURCES[source]})
    case = machine.TestCase
    case.settings = settings(max_examples=settings().max_examples // 2, stateful_step_count=15)
    case().runTest()
