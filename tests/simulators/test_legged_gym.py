"""legged_gym's style in all its variants, on a stand-in engine."""

import pytest
import torch

from gymvec_compat import ApproximationWarning, Profile, UnsupportedError, evaluate, wrap
from gymvec_compat.testing import check_vector_env
from gymvec_compat.trainers.common import Source
from tests.helpers import DISABLED, MODES, NEXT_STEP, SAME_STEP, assert_same, step_through
from tests.simulators.legged import (
    JOINTS,
    ROWS,
    ByMask,
    FiveValues,
    Inline,
    SevenValues,
    assert_has_the_bare_episodes,
    assert_same_step_is_the_bare_run,
    bare_run,
    converted_run,
)

STAND = torch.zeros(ROWS, JOINTS)


class ResetsOnlyIfNeeded(Inline):
    def reset_ended(self):
        if self.reset_buf.any():
            super().reset_ended()


class ObservesInItsGetter(Inline):
    def step(self, actions):
        self.advance(actions)
        self.extras["time_outs"] = self.time_out_buf
        self.reset_ended()
        obs = self.get_observations()
        self.last_actions[:] = self.actions
        return obs, self.rew_buf, self.reset_buf, self.extras

    def get_observations(self):
        return self.stacked()

    def reset(self):
        super().reset()
        return self.get_observations()


class ClipsInPlace(ByMask):
    def step(self, actions):
        result = super().step(actions)
        self.obs_buf.clamp_(max=0.5)
        return result


OBSERVED = [FiveValues, SevenValues, ByMask, ObservesInItsGetter, ClipsInPlace]


@pytest.mark.parametrize("make", OBSERVED)
def test_same_step_is_the_bare_run(make):
    assert_same_step_is_the_bare_run(make)


@pytest.mark.parametrize(
    ("make", "mode"),
    [(make, mode) for make in OBSERVED for mode in MODES]
    + [(Inline, NEXT_STEP), (ResetsOnlyIfNeeded, NEXT_STEP)],
)
def test_every_mode_has_the_bare_episodes(make, mode):
    assert_has_the_bare_episodes(make, mode)


@pytest.mark.parametrize(
    ("make", "mode"),
    [(FiveValues, SAME_STEP), (ByMask, DISABLED), (Inline, NEXT_STEP)],
)
def test_the_checker_passes(make, mode):
    report = check_vector_env(lambda: wrap(make(noise=0.01), autoreset_mode=mode), steps=20)
    assert report["oracle"].status == report["same_as_bare"].status == "passed"


@pytest.mark.parametrize(
    ("make", "mode"),
    [(FiveValues, mode) for mode in MODES] + [(Inline, NEXT_STEP), (ResetsOnlyIfNeeded, NEXT_STEP)],
)
def test_a_further_time_limit_truncates(make, mode):
    results = converted_run(make(), 7, autoreset_mode=mode, max_episode_steps=3)[1:]
    obs, _, terminated, truncated, info = results[2]
    assert truncated.all()
    assert not terminated.any()
    assert_same(info.get("final_obs", obs), bare_run(make(), 3)[-1][0])
    assert results[6 if mode is NEXT_STEP else 5][3].all()


def test_spaces_groups_and_attributes():
    envs = wrap(env := SevenValues())
    obs, _ = envs.reset()
    assert envs.observation_space["critic"].shape == (ROWS, 2)
    assert_same(obs["critic"], env.privileged_obs_buf)
    assert envs.single_action_space.shape == (JOINTS,)
    assert (envs.step_dt, envs.max_episode_length, envs.native) == (0.02, 14, env)
    envs.episode_length_buf = [14, 0, 0, 0]
    *_, info = envs.step(STAND)
    assert info["final_info"]["time_outs"].tolist() == [True, False, False, False]
    assert info["step_values"][0].tolist() == [0]


def test_a_task_that_sends_no_time_outs_is_not_bootstrapped():
    class Finite(FiveValues):
        def reset_idx(self, env_ids):
            super().reset_idx(env_ids)
            self.extras.pop("time_outs", None)

    *_, terminated, truncated, _ = converted_run(Finite(), 14)[-1]
    assert (terminated[0], truncated[0]) == (True, False)


@pytest.mark.parametrize("make", [FiveValues, ByMask])
def test_a_masked_reset_can_come_before_any_step(make):
    envs = wrap(make(), obs_group="policy")
    before, _ = envs.reset()
    after, _ = envs.reset(options={"reset_mask": [False, True, False, False]})
    assert (after != before).any(1).tolist() == [False, True, False, False]
    assert after[1, 2 * JOINTS].item() == pytest.approx(0.12)


def test_an_inline_env_shows_a_true_first_observation():
    envs = wrap(Inline(), autoreset_mode=NEXT_STEP, obs_group="policy")
    envs.reset()
    step_through(envs, STAND + 1, 3)
    commands = 0.1 * torch.arange(ROWS) + 0.01
    obs, _ = envs.reset()
    assert_same(obs[:, 2 * JOINTS], commands)


def test_an_inline_env_is_refused_outside_next_step():
    for options in ({}, {"autoreset_mode": DISABLED}):
        with pytest.raises(
            UnsupportedError, match=r"compute_observations\(\).*'NextStep' is exact"
        ):
            wrap(Inline(), **options)
    envs = wrap(Inline(), autoreset_mode=NEXT_STEP)
    envs.reset()
    with pytest.raises(UnsupportedError, match="without masked resets"):
        envs.reset(options={"reset_mask": [True, False, False, False]})
    envs.step(STAND)


def test_other_work_after_the_pass_is_refused_with_a_remedy():
    class Scales(ByMask):
        def step(self, actions):
            obs, *rest = super().step(actions)
            return {"policy": 2 * obs["policy"]}, *rest

    with pytest.raises(UnsupportedError, match=r"after _update_observation\(\).*postprocess="):
        converted_run(Scales(), 1)
    assert_has_the_bare_episodes(Scales, NEXT_STEP, masked_resets=False)
    profile = Profile(postprocess=lambda obs: {"policy": 2 * obs["policy"]})
    for mode in MODES:
        assert_has_the_bare_episodes(Scales, mode, profile=profile)


class ObservesFirst(Inline):
    def step(self, actions):
        self.advance(actions)
        self.obs_buf = self.stacked()
        self.reset_ended()
        return self.obs_buf, self.rew_buf, self.reset_buf, self.extras


class NeverResets(FiveValues):
    def step(self, actions):
        self.advance(actions)
        self.compute_observations()
        return self.obs_buf, self.privileged_obs_buf, self.rew_buf, self.reset_buf, self.extras


class HidesTimeOuts(ByMask):
    def step(self, actions):
        self.advance(actions)
        self.late, self.time_out_buf = self.time_out_buf, None
        self._reset_idx(self.reset_buf)
        self._update_observation()
        return self.get_observations(), self.rew_buf, self.reset_buf, self.extras

    def restart(self, ids):
        super().restart(ids)
        self.extras["time_outs"] = getattr(self, "late", self.time_out_buf)


class ThreeValues(ByMask):
    def step(self, actions):
        return super().step(actions)[:3]


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (ObservesFirst, "observe after that"),
        (NeverResets, r"self\.reset_idx"),
        (HidesTimeOuts, "time_out_buf"),
        (ThreeValues, r"\(obs, reward, dones, extras\)"),
    ],
)
def test_an_env_that_breaks_the_style_is_refused(make, remedy):
    with pytest.raises(UnsupportedError, match=remedy):
        converted_run(make(), 20, autoreset_mode=NEXT_STEP)


def test_an_inline_env_reaches_a_trainer_only_by_the_remedies():
    with pytest.raises(UnsupportedError, match=r"compute_observations\(\)"):
        Source(Inline(), {})
    converted = wrap(Inline(), autoreset_mode=NEXT_STEP)
    with pytest.raises(UnsupportedError, match=r"compute_observations\(\).*full_reset"):
        Source(converted, {})
    with pytest.warns(ApproximationWarning):
        envs = Source(converted, {"approximate": "full_reset", "obs_group": "policy"}).envs
    first, _ = envs.reset()
    obs, *_, info = step_through(envs, STAND, 15)[-1]
    assert_same(obs, first)
    assert not info["final_obs"].equal(first)


@pytest.mark.parametrize("mode", MODES)
def test_evaluate_sees_whole_episodes(mode):
    env = ByMask()
    report = evaluate(wrap(env, autoreset_mode=mode), lambda obs: STAND, episodes=8, seed=0)
    assert [each.length for each in report.episodes] == [env.max_episode_length + 1] * 8
