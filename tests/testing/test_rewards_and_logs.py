"""Rewards, logs and info are held against the bare env in every mode."""

import time

import numpy as np
import pytest
import torch

from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP
from tests.testing.tally import ROWS, Tally, assert_passes, failure


class Logging(Tally):
    def __init__(self):
        super().__init__()
        self.total = torch.zeros(ROWS)

    def earn(self):
        self.total += 2
        self.extras["total"] = self.total
        self.extras.setdefault("log", {})["mean"] = self.count.mean()
        return torch.full((ROWS,), 2.0)

    def _reset_idx(self, ids):
        self.extras["log"] = {"return": self.total[ids].mean()}
        self.total[ids] = 0
        super()._reset_idx(ids)


class RandomLogging(Logging):
    def _get_observations(self):
        return super()._get_observations() + torch.rand(ROWS, 1)

    def _reset_idx(self, ids):
        super()._reset_idx(ids)
        self.count[ids] = -torch.rand(len(ids))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("task", [Logging, RandomLogging])
class TestInEachMode:
    def test_a_sound_conversion_passes(self, task, mode):
        assert_passes(task, mode)

    def test_an_episodes_log_is_off(self, task, mode):
        def spoil(*result):
            if "return" in (log := result[-1].get("log", {})):
                log["return"] = log["return"] + 1

        total = 6 if task is Logging else 8
        said = failure(task, mode, spoil)
        assert "info['log']['return']" in said
        assert f"expected {total}.0, got {total + 1}.0" in said

    @pytest.mark.parametrize("key", ["return", "mean"])
    def test_a_log_entry_is_lost(self, task, mode, key):
        said = failure(task, mode, lambda *result: result[-1].get("log", {}).pop(key, None))
        assert f"info['log'][{key!r}]" in said
        assert "got no entry" in said

    def test_the_last_reward_is_off(self, task, mode):
        def spoil(*result):
            if len(result) == 5:
                result[1][result[3]] = 5

        said = failure(task, mode, spoil)
        assert "reward" in said
        assert "expected 2.0, got 5.0" in said

    def test_the_last_info_is_from_after_the_reset(self, task, mode):
        def spoil(*result):
            if len(result) == 5:
                result[4].get("final_info", result[4])["total"][result[3]] = 0

        said = failure(task, mode, spoil)
        assert "info['total']" in said
        assert "got 0.0" in said
        assert ("final_info" in said) == (mode is SAME_STEP)


@pytest.mark.parametrize("mode", [SAME_STEP, DISABLED])
def test_a_reward_of_a_later_episode_is_off(mode):
    def spoil(*result):
        if len(result) == 5 and result[4]["total"][3] == 4 and result[4]["total"][2] == 6:
            result[1][3] = 9

    assert "reward (step 9, row 3, expected 2.0, got 9.0)" in failure(Logging, mode, spoil)


@pytest.mark.parametrize("mode", MODES)
def test_what_a_later_reset_may_rightly_log_otherwise(mode):
    class Worldly(Logging):
        def earn(self):
            self.extras |= {"note": self.count + 1, "_note": self.count == 1}
            self.extras["seconds"] = np.full(ROWS, time.perf_counter())
            return super().earn()

        def _reset_idx(self, ids):
            of_all_rows = self.count.sum()
            super()._reset_idx(ids)
            self.extras["log"] |= {
                "clock": self.clock,
                "level": self.clock // 4,
                "of all rows": of_all_rows,
                "drawn": torch.rand(()),
                "microseconds": time.perf_counter() * 1e6,
            }

    assert_passes(Worldly, mode)


@pytest.mark.parametrize("mode", [NEXT_STEP, DISABLED])
def test_a_reset_may_change_what_all_rows_share(mode):
    class Curriculum(Tally):
        level = 0

        def earn(self):
            return torch.full((ROWS,), float(self.level))

        def _reset_idx(self, ids):
            self.level += 1
            super()._reset_idx(ids)

    assert_passes(Curriculum, mode)


def test_what_step_writes_after_its_reset_stays_as_it_is_returned():
    class Late(Tally):
        def step(self, actions):
            obs, _, terminated, truncated, extras = super().step(actions)
            extras["is_fresh"] = self.count < 1
            return obs, self.count + 1, terminated, truncated, extras

    assert_passes(Late, SAME_STEP)
