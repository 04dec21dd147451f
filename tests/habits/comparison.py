"""Drives a converted env beside its oracle, and compares them after every call."""

import copy
from dataclasses import dataclass, replace

import torch

from gymvec_compat import Profile, wrap
from tests.habits.env import AFTER_PASS, HabitEnv, Row, seed_global_generators
from tests.habits.oracle import RowOracle, take_log
from tests.helpers import DISABLED, NEXT_STEP, SAME_STEP, as_numpy, assert_same

#: They end apart and together, and in each way.
THREE_ROWS = (Row(0, 2), Row(1, 3, terminates=True, times_out=False), Row(2, 6, terminates=True))


@dataclass(frozen=True)
class Steps:
    count: int


@dataclass(frozen=True)
class MaskedReset:
    """Resets those of ``ended`` that have ended, and those of ``running`` that have not."""

    ended: frozenset[int] = frozenset()
    running: frozenset[int] = frozenset()
    seed: int | None = None


def actions_at(step, num_rows):
    """Never neutral, and unlike those of the last step or the next row."""
    return 1.0 + (3 * step + 5 * torch.arange(num_rows)[:, None]) % 7


def axes_that_no_reset_shows(env):
    return {
        history.name: 1
        for state, history in env.histories
        if state.place in ("frames_first", "ring") and (state.outlives_reset or state.first_step)
    }


def assert_default_run_is_bare(habits, rows, steps):
    def run(make, read_log):
        seed_global_generators(0)
        env = make()
        obs, info = env.reset()
        yield as_numpy({"obs": obs, "log": read_log(env, info)})
        for step in range(steps):
            obs, *outcome, info = env.step(actions_at(step, len(rows)))
            yield as_numpy({"obs": obs, "outcome": outcome, "log": read_log(env, info)})

    # A bare env whose reset clears the reward and flags never reports them. The layer must.
    reporting = replace(habits, reset_clears_outcome=False)
    bare = list(run(lambda: HabitEnv(reporting, rows), lambda env, _: take_log(env)))
    converted = run(lambda: wrap(HabitEnv(habits, rows)), lambda _, info: info.get("log", {}))
    for call, (actual, expected) in enumerate(zip(converted, bare, strict=True)):
        assert_same(actual, expected, f"call {call}")


class Comparison:
    """The batch holds ``rows``, ``repeats`` times over."""

    def __init__(
        self, habits, rows, mode, max_episode_steps=None, repeats=1, env_class=HabitEnv, **options
    ):
        self.mode, self.repeats, self.step_count = mode, repeats, 0
        self.oracles = [RowOracle(habits, row, max_episode_steps) for row in rows]
        env = env_class(habits, rows * repeats)
        after_reset = [s for s in habits.states if s.moment in (*AFTER_PASS, "before_pass")]
        # A first step shows no code that starts late, and a count is nobody's own.
        is_unseen = any(s.first_step or s.place == "python_number" for s in after_reset)
        self.has_code_after_reset = bool(after_reset)
        profile = Profile(
            row_axes=axes_that_no_reset_shows(env),
            after_observe=(lambda env: None) if is_unseen else None,
        )
        options = {"profile": profile, **options}
        self.envs = wrap(env, autoreset_mode=mode, max_episode_steps=max_episode_steps, **options)
        self._check("first observation", self.envs.reset()[0], self._observations())

    def run(self, *calls):
        for call in calls:
            if isinstance(call, MaskedReset):
                self.masked_reset(call)
            else:
                for _ in range(call.count):
                    self.step()

    def step(self):
        if self.mode is DISABLED and any(oracle.has_ended for oracle in self.oracles):
            self.masked_reset(MaskedReset(ended=frozenset(range(len(self.oracles)))))
        self.step_count += 1
        actions = actions_at(self.step_count, len(self.oracles))
        result = self.envs.step(actions.repeat(self.repeats, 1))
        obs, reward, terminated, truncated, info = result

        outcomes, log = [], {}
        for oracle, action in zip(self.oracles, actions, strict=True):
            if self.mode is NEXT_STEP and oracle.has_ended:
                log |= oracle.autoreset(in_filler_step=True)
                outcomes.append((0.0, False, False))
            else:
                outcomes.append(oracle.step(action))
        actual = {"reward": reward, "terminated": terminated, "truncated": truncated}
        for name, expected in zip(actual, zip(*outcomes, strict=True), strict=True):
            self._check(name, actual[name], torch.tensor(expected))
        if self.mode is SAME_STEP:
            self._check("final_obs", info.get("final_obs", obs), self._observations())
            for oracle in self.oracles:
                log |= oracle.autoreset() if oracle.has_ended else {}
        if self._holds_starts():
            ended = (copy.deepcopy(oracle) for oracle in self.oracles if oracle.has_ended)
            self.held_log = {k: v for oracle in ended for k, v in oracle.autoreset().items()}
        self._check("observation", obs, self._observations())
        self._check_log("log", info, log)
        return result

    def masked_reset(self, call):
        mask = [
            row in (call.ended if oracle.has_ended else call.running)
            for row, oracle in enumerate(self.oracles)
        ]
        options = {"reset_mask": torch.tensor(mask).repeat(self.repeats)}
        obs, info = self.envs.reset(seed=call.seed, options=options)

        self._check("masked reset's final_obs", info.get("final_obs", obs), self._observations())
        log = {}
        masked = [oracle for oracle, is_masked in zip(self.oracles, mask, strict=True) if is_masked]
        # Such a row starts as it does bare. One log speaks of all such rows.
        held = [oracle for oracle in masked if oracle.has_ended and self._holds_starts()]
        for oracle in held:
            oracle.autoreset()
        for oracle in masked:
            if oracle not in held or call.seed is not None:
                log |= oracle.reset_and_observe()
        if held:
            log, self.held_log = (log if held != masked else {}) | self.held_log, {}
        self._check("masked reset's observation", obs, self._observations())
        self._check_log("masked reset's log", info, log)

    def _holds_starts(self):
        """In Disabled: in the first step, and wherever code follows the reset."""
        return self.mode is DISABLED and (self.step_count == 1 or self.has_code_after_reset)

    def _observations(self):
        return torch.stack([oracle.obs for oracle in self.oracles])

    def _check(self, name, actual, expected):
        expected = expected.repeat(self.repeats, *[1] * (expected.dim() - 1))
        # The comparison that explains itself is slow.
        if not torch.equal(actual.cpu(), expected):
            assert_same(actual, expected, f"step {self.step_count}, {name}")

    def _check_log(self, name, info, expected):
        assert_same(info.get("log", {}), expected, f"step {self.step_count}, {name}")


class StockComparison(Comparison):
    """Under a simulator's stock step, Disabled never holds a start back."""

    def _holds_starts(self):
        return False
