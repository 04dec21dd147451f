"""Random stacks against a SyncVectorEnv whose rows carry Gymnasium's single-env wrappers."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gymvec_compat import wrap, wrappers
from gymvec_compat.arrays.trees import tree_leaves, tree_map
from gymvec_compat.testing import mocks
from gymvec_compat.testing.strategies import counter_tasks
from tests.core.test_autoreset import ARRAY_FORMS, scribble
from tests.helpers import DISABLED, SAME_STEP, as_numpy, assert_same, rows_of
from tests.wrappers import oracle
from tests.wrappers.helpers import gpu_code_paths, sync

FORMS = st.sampled_from(list(ARRAY_FORMS.values()))
SOURCES = st.sampled_from(
    [
        lambda task: mocks.counter_vector_env(task, DISABLED),
        mocks.SameStepCounterEnv,
        mocks.MaskResetCounterEnv,
    ]
)


class Comparison:
    def __init__(self, draw, mode, source):
        task = draw(counter_tasks(max_length=5))
        self.draw, self.mode, self.num_envs = draw, mode, len(task.lengths)
        self.is_plain = source == "plain"
        self.is_numpy = source != "torch"
        self.is_dense = not self.is_plain and draw(st.booleans())
        if self.is_plain:
            envs = mocks.counter_vector_env(task, mode)
            envs.copy = draw(st.booleans())
            self.owns_outputs = envs.copy
        else:
            self.owns_outputs = True
            envs = wrap(
                draw(SOURCES)(task),
                autoreset_mode=mode,
                array_type=source,
                final_obs_format="dense" if self.is_dense else "object",
            )

        stack = []
        for _ in range(draw(st.integers(1, 4))):
            row = oracle.wrap_row(mocks.CounterEnv(task, 0), stack)
            choices = list(oracle.row_wrapper_choices(row))
            if self.is_plain and row.has_wrapper_attr("return_queue"):  # That order is refused.
                choices = [each for each in choices if each[0] != "TimeLimit"]
            stack.append(draw(st.sampled_from(choices)))
        # Unlike Gymnasium's, our statistics see the endings of a TimeLimit that comes after them.
        ordered = sorted(stack, key=lambda each: each[0] != "TimeLimit")
        self.oracle = sync(
            lambda row: oracle.wrap_row(mocks.CounterEnv(task, row), ordered), self.num_envs, mode
        )
        with torch.inference_mode(draw(st.booleans())):
            envs = oracle.wrap_batch(envs, stack)
            assert envs.observation_space == self.oracle.observation_space
            assert envs.action_space == self.oracle.action_space
            self.obs_log = self.return_log = None
            if draw(st.booleans()):
                envs = wrappers.NormalizeObservation(envs, epsilon=1e-2)
                self.obs_log = oracle.ObservationLog()
            if draw(st.booleans()):
                envs = wrappers.NormalizeReward(envs, gamma=0.9, epsilon=1e-2)
                self.return_log = oracle.ReturnLog(self.num_envs, mode)
        self.envs, self.kept = envs, []
        self.shown = [None] * self.num_envs
        self.ended = np.zeros(self.num_envs, dtype=bool)

    def call(self, method, *args, **keywords):
        with torch.inference_mode(self.draw(st.booleans())):
            return method(*args, **keywords)

    def reset(self, mask=None):
        if mask is None:
            result, rows = self.call(self.envs.reset), range(self.num_envs)
            obs, final = self.oracle.reset()[0], {}
        else:
            options = {"reset_mask": self.draw(FORMS)(mask.copy())}
            result, rows = self.call(self.envs.reset, options=options), np.flatnonzero(mask)
            assert_same(np.asarray(options["reset_mask"]), mask)
            obs = self.oracle.reset(options={"reset_mask": mask})[0] if mask.any() else None
            final = {} if self.is_plain else {row: self.shown[row] for row in rows}
        for row, first in zip(rows, self.expect([rows_of(obs, row) for row in rows]), strict=True):
            self.shown[row], self.ended[row] = first, False
            if self.return_log:
                self.return_log.sums[row] = 0.0
        self.check(result, final)

    def step(self):
        if self.mode is DISABLED and self.ended.any():
            self.reset(self.ended.copy())
        self.oracle.action_space.seed(self.draw(st.integers(0, 99)))
        actions = self.oracle.action_space.sample()
        form = ARRAY_FORMS["numpy"] if self.is_plain else self.draw(FORMS)
        given = tree_map(form, as_numpy(actions))
        result = self.call(self.envs.step, given)
        assert form is ARRAY_FORMS["list"] or assert_same(given, actions) is None

        obs, reward, terminated, truncated, info = self.oracle.step(actions)
        if self.return_log:
            reward = self.return_log.scale(reward, terminated, truncated, self.ended)
        assert_same(result[1], reward, "reward", atol=1e-4)
        assert_same(result[2:4], (terminated, truncated), "flags")
        self.ended = terminated | truncated
        rows = np.flatnonzero(self.ended) if self.mode is SAME_STEP else []
        expected = self.expect(oracle.split(obs) + [info["final_obs"][row] for row in rows])
        self.shown = expected[: self.num_envs]
        self.check_info(as_numpy(result[4]), info)
        self.check(result, dict(zip(rows, expected[self.num_envs :], strict=True)))

    def bad_call(self):
        if self.is_plain or self.draw(st.booleans()):
            with pytest.raises(ValueError, match="reset_mask"):
                self.envs.reset(options={"reset_mask": [True] * (self.num_envs + 1)})
        elif not (self.mode is DISABLED and self.ended.any()):
            actions = tree_map(lambda leaf: leaf.astype(complex), self.envs.action_space.sample())
            with pytest.raises(TypeError, match="real numbers"):
                self.envs.step(actions)
        else:
            with pytest.raises(ValueError, match="seed"):
                self.envs.reset(seed=-1, options={"reset_mask": self.ended})

    def expect(self, rows):
        if self.obs_log is None:
            return rows
        self.obs_log.seen += rows
        return [self.obs_log.normalize(row) for row in rows]

    def check_info(self, info, expected):
        assert_same(info["count"], expected["count"], "count")
        if "final_info" in expected:
            rows = expected["_final_info"]
            assert_same(info["_final_info"], rows)
            assert_same(info["final_info"]["count"][rows], expected["final_info"]["count"][rows])
            expected = expected["final_info"]
        assert ("episode" in info) == ("episode" in expected)
        if "episode" in expected:
            assert_same(info["_episode"], expected["_episode"])
            for key in "rl":
                assert_same(info["episode"][key], expected["episode"][key], key)

    def check(self, result, final):
        obs, info = result[0], result[-1]
        atol = 2e-3 if self.obs_log else 0.0
        assert_same(oracle.split(obs), self.shown, "obs", atol)
        kind = np.ndarray if self.is_numpy else torch.Tensor
        assert all(isinstance(leaf, kind) for leaf in tree_leaves(result[:-1]))
        assert as_numpy(obs) in self.envs.observation_space

        assert ("final_obs" in info) == ("_final_obs" in info) == bool(final)
        for row in range(self.num_envs if final else 0):
            assert bool(info["_final_obs"][row]) == (row in final)
            got = rows_of(info["final_obs"], row) if self.is_dense else info["final_obs"][row]
            if row in final:
                assert_same(got, final[row], "final_obs", atol)
            else:
                assert_same(got, rows_of(obs, row) if self.is_dense else None, "other rows")

        for earlier, copy in self.kept[-3:]:
            assert_same(earlier, copy, "an earlier result")
        if self.owns_outputs and self.draw(st.booleans()):
            self.kept.append((result, as_numpy(result)))
        elif self.owns_outputs and not self.is_plain:
            scribble(result)


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@settings(max_examples=settings().max_examples // 5)
@given(source=st.sampled_from(["torch", "numpy", "plain"]), data=st.data())
def test_a_stack_matches_the_single_env_wrappers(mode, source, data):
    with gpu_code_paths(source == "torch" and data.draw(st.booleans())):
        both = Comparison(data.draw, mode, source)
        both.reset()
        calls = st.sampled_from(["step"] * 6 + ["mask", "mask", "bad", "reset"])
        masks = st.lists(st.booleans(), min_size=both.num_envs, max_size=both.num_envs)
        for call in data.draw(st.lists(calls, min_size=6, max_size=14)):
            if call == "mask":
                both.reset(np.array(data.draw(masks.filter(any) if both.is_plain else masks)))
            else:
                {"step": both.step, "bad": both.bad_call, "reset": both.reset}[call]()
