"""What mjlab's stock robots do around the end of an episode, which a second look could disturb."""

from contextlib import closing

import numpy as np
import pytest
import torch
from mjlab.envs import mdp
from mjlab.managers.curriculum_manager import CurriculumTermCfg
from mjlab.managers.termination_manager import TerminationTermCfg

from tests.helpers import SAME_STEP, as_numpy, assert_same, rows_of
from tests_real.robots.checks import in_modes, is_same
from tests_real.robots.mjlab.tasks import GO1, LIFT, TRACKING, build
from tests_real.robots.runs import run

#: In the script, row 2 is the only one to time out on step 3, and row 3 to fall on step 4.
TIME_OUT, FALL = 3, 4


def built(*arguments, **keywords):
    with closing(build(*arguments, **keywords)) as env:
        yield env


@pytest.fixture(scope="module")
def go1():
    def guard_against_nan(cfg):
        cfg.terminations["nan"] = TerminationTermCfg(func=mdp.nan_detection)
        for group in cfg.observations.values():
            group.nan_policy = "error"

    yield from built(GO1, configure=guard_against_nan)


@pytest.fixture(scope="module")
def g1():
    yield from built("Mjlab-Velocity-Flat-Unitree-G1")


@pytest.fixture(scope="module")
def lift():
    def seen_goal(env, env_ids):
        return env.command_manager.get_command("lift_height")[env_ids, 2].mean()

    def always_succeed(cfg):
        cfg.commands["lift_height"].success_threshold = 10.0
        cfg.commands["lift_height"].resampling_time_range = (10.0, 10.0)
        cfg.curriculum["goal"] = CurriculumTermCfg(func=seen_goal)

    yield from built(LIFT, configure=always_succeed)


@pytest.fixture(scope="module")
def tracking():
    def only_scripted_falls(cfg):
        cfg.terminations = {name: cfg.terminations[name] for name in ("time_out", "scripted_fall")}
        cfg.commands["motion"].resampling_time_range = (10.0, 10.0)

    yield from built(TRACKING, configure=only_scripted_falls, clip_frames=120)


@pytest.mark.parametrize("robot", ["go1", pytest.param("g1", marks=pytest.mark.full)])
def test_running_rows_read_their_contacts_anew_when_another_row_is_reset(request, robot):
    env = request.getfixturevalue(robot)
    ours, bare = run(env, SAME_STEP, pinned=True), run(env, pinned=True, replays=True)
    read_anew = 0
    for step, expected in zip(ours.steps, bare.steps, strict=True):
        running = ~expected.ended
        critic = expected.outcome[0]["critic"][running]
        assert_same(step.outcome[0]["critic"][running], critic)
        read_anew += not is_same(expected.replay["critic"][running], critic)
    assert read_anew


def test_noise_stays_that_of_the_bare_run_after_a_reset(go1):
    ours, bare = (run(go1, mode, steps=4).steps for mode in (SAME_STEP, None))
    assert bare[1].ended.any()
    for step, expected in zip(ours, bare, strict=True):
        actor, critic = expected.outcome[0]["actor"], expected.outcome[0]["critic"]
        assert (actor[:, :3] != critic[:, :3]).all()
        assert_same(step.outcome[0]["actor"], actor)


@in_modes()
def test_a_commands_metrics_leave_out_the_update_after_the_last_step(go1, mode):
    ours, bare = (run(go1, each, pinned=True, steps=6).logs for each in (mode, None))
    assert len(bare) == 3
    for ended, log in bare.items():
        for name in ("Metrics/twist/error_vel_xy", "Metrics/twist/error_vel_yaw"):
            assert log[name] > 0
            assert ours[ended][name] == log[name]


@in_modes()
def test_a_command_due_on_the_last_step_reaches_neither_log_nor_curriculum(lift, mode):
    def make_due(env, step):
        command = env.command_manager.get_term("lift_height")
        if step == TIME_OUT:
            command.time_left[2] = 0.5 * env.step_dt
        return command.command[2, 2].item()

    for each in (None, mode):
        result = run(lift, each, steps=TIME_OUT + 2, before_step=make_due)
        log = result.logs[((2, 0),)]
        assert log["Metrics/lift_height/episode_success"] == 1.0
        assert log["Curriculum/goal"] == result.steps[TIME_OUT].noted


@in_modes()
def test_a_fall_on_the_clips_last_frame_counts_once(tracking, mode):
    def fall_on_last_frame(env, step):
        motion = env.command_manager.get_term("motion")
        if step == FALL:
            motion.time_steps[3] = motion.motion.time_step_total - 1
        return as_numpy(motion.bin_failed_count / motion.cfg.adaptive_alpha)

    for each in (None, mode):
        result = run(tracking, each, steps=FALL + 3, before_step=fall_on_last_frame)
        assert result.steps[FALL].outcome[2][3]
        # The clip has three bins, and their counts decay by a thousandth a step.
        counted = result.steps[-1].noted - result.steps[FALL].noted
        assert counted == pytest.approx([0, 0, 1], abs=0.01)


@in_modes()
def test_a_row_that_turns_nan_is_terminated_and_the_run_goes_on(go1, mode):
    def diverge(env, step):
        if step == 0:
            env.sim.data.qvel[2, 0] = torch.nan

    ours, bare = (
        run(go1, each, pinned=True, steps=5, before_step=diverge) for each in (mode, None)
    )
    assert ours.steps[0].outcome[2].tolist() == [False, False, True, False]
    assert np.isnan(ours.steps[0].final["actor"][2]).any()
    for age in range(4):
        (obs, *rest), _ = ours.moments[2, 1, age]
        (expected, *expected_rest), _ = bare.moments[2, 1, age]
        assert_same((obs["actor"], rest), (expected["actor"], expected_rest), f"age {age}")
    others = np.array([0, 1, 3])
    assert_same(
        rows_of(ours.steps[0].outcome[0]["actor"], others),
        rows_of(bare.steps[0].outcome[0]["actor"], others),
    )


@in_modes()
def test_nan_in_a_running_row_still_raises_while_another_row_ends(go1, mode):
    def spoil_an_observation(env, step):
        if step == TIME_OUT:
            env.command_manager.get_term("twist").time_left[3] = 10.0
            env.command_manager.get_term("twist").is_standing_env[3] = False
            env.command_manager.get_command("twist")[3, 0] = torch.nan

    for each in (None, mode):
        with pytest.raises(AssertionError, match="ValueError: NaN/Inf detected"):
            run(go1, each, steps=TIME_OUT + 1, before_step=spoil_an_observation)


@in_modes()
def test_a_reward_terms_state_enters_the_next_episode_as_the_last_step_left_it(go1, mode):
    def jump(env, step):
        if step == TIME_OUT - 1:
            env.sim.data.qvel[2, 2] = 3.0
        if step > TIME_OUT and env.episode_length_buf[2] == 0:
            return (
                env.reward_manager.get_term_cfg("foot_swing_height").func.peak_heights[2].tolist()
            )
        return None

    ours, bare = (
        [step.noted for step in result.steps if step.noted]
        for result in (
            run(go1, each, pinned=True, steps=TIME_OUT + 3, before_step=jump)
            for each in (mode, None)
        )
    )
    # mjlab never resets the term, so the feet's heights in the jump are still there.
    assert min(bare[0]) > 0
    assert ours == bare
