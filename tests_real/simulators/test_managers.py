"""What mjlab's and UniLab's logs, recorders and curricula see: each episode once, as it ended."""

import pytest
import torch

from gymvec_compat.arrays.trees import tree_map
from tests.helpers import MODES, as_numpy, assert_same, change_method, step_through
from tests_real.simulators.conftest import task_on
from tests_real.simulators.oracle import Follower, actions_at, shielded
from tests_real.simulators.tasks import LIMIT, PUSH, ROWS, terms


def bare_ending(task, row, length):
    """The log and the curriculum's note when the bare env resets ``row`` after so many steps."""
    env = task.make()
    task.reset(env, 0)
    for age in range(length - 1):
        task.step_on(env, actions_at(torch.full((ROWS,), age)))
    last_actions = actions_at(torch.full((ROWS,), length - 1))
    if "mjlab" in task.__name__:  # it resets before the step's command update
        env.cfg.auto_reset = True
        log = env.step(last_actions)[4]["log"]
    else:
        task.step_on(env, last_actions)
        log = env.reset(env_ids=torch.tensor(row))[1]["log"]
    return as_numpy(dict(log)), terms.notes(env)[-len(row) :]


@pytest.fixture(params=["mjlab", "unilab"], scope="module")
def first_episodes(request):
    task, endings = task_on(request.param), {}

    def ending(rows, length):
        if length not in endings:
            endings[length] = bare_ending(task, rows, length)
        return endings[length]

    return task, ending


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)
def test_each_episode_is_reported_once_as_it_ended(first_episodes, mode, convert):
    task, ending = first_episodes
    follower = Follower(task, convert(task.make(), autoreset_mode=mode, **shielded(task)))
    env = follower.envs.native
    terms.notes(env).clear()
    terms.notes(env, "recorder").clear()
    episodes = follower.run(LIMIT + 1).episodes
    # Next-Step has yet to reset, and so to log, the rows that ended last.
    episodes = episodes[: len(episodes) - int(follower.waiting.sum())]

    logs = [info["log"] for info in follower.infos if "log" in info]
    for cause, flag in (("off_rail", 2), ("time_out", 3)):
        counted = sum(log[f"Episode_Termination/{cause}"] for log in logs)
        assert counted == sum(episode[flag] for episode in episodes) > 0
    assert [note[:2] for note in terms.notes(env)] == [episode[:2] for episode in episodes]
    assert terms.notes(env, "recorder") == terms.notes(env)

    length = episodes[0][1]
    log, notes = ending(sorted({row for row, age, *_ in episodes if age == length}), length)
    assert len(log) > 3
    assert_same(logs[0], log)
    assert terms.notes(env)[: len(notes)] == notes


def test_unilab_keeps_its_own_stream_and_staggered_start(convert):
    task = task_on("unilab")
    bare, env = task.make(noisy=True), task.make(noisy=True)
    for each in (bare, env):
        each.seed(11)
    envs = convert(env)
    shared = torch.get_rng_state()
    assert_same(envs.reset()[0], bare.reset()[0])
    assert envs.episode_length_buf.any()
    for obs, *outcome, info in step_through(envs, PUSH, 2 * LIMIT):
        state = bare.step(PUSH)
        assert_same((obs, *outcome), (state.obs, state.reward, state.terminated, state.truncated))
        assert ("final_obs" in info) == (state.final_observation is not None)
        assert_same(info.get("final_obs", obs), state.final_observation or state.obs)
        assert "timing" not in info
    assert torch.equal(env.rng.generator.get_state(), bare.rng.generator.get_state())
    assert torch.equal(torch.get_rng_state(), shared)


def test_unilab_gets_strict_actions_and_recovers_from_one_that_it_rejects(convert):
    envs = convert(task_on("unilab").make())
    envs.reset(seed=0)
    expected = envs.step(PUSH)[0]
    with pytest.raises(ValueError, match="NaN"):
        envs.step(PUSH * torch.nan)
    envs.reset(seed=0)
    strided = PUSH.double().repeat(1, 2).requires_grad_()[:, :1]
    assert_same(envs.step(strided)[0], expected)


@pytest.mark.parametrize("name", ["mjlab", "unilab"])
def test_options_that_would_be_ignored_are_refused(name, convert):
    with pytest.raises(ValueError, match=r"would ignore the reset options \['level'\]"):
        convert(task_on(name).make()).reset(options={"level": 1})


@pytest.mark.parametrize("mode", MODES[1:], ids=lambda mode: mode.value)
def test_mjlabs_delayed_actuators_lose_no_step_to_another_rows_reset(mode, convert):
    base = task_on("mjlab")

    class Delayed:
        reset, step_on = base.reset, base.step_on

        def make():
            cfg = base.config()
            (actuator,) = cfg.scene.entities["cartpole"].articulation.actuators
            actuator.delay_min_lag = actuator.delay_max_lag = 2
            return base.ManagerBasedRlEnv(cfg, "cpu")

    # mjlab's own autoreset does cost them one, and Same-Step follows it.
    follower = Follower(Delayed, convert(Delayed.make(), autoreset_mode=mode)).run(2)
    follower.reset(torch.arange(ROWS) > 2)
    assert follower.run(LIMIT + 2).episodes


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)
@pytest.mark.parametrize("name", ["mjlab", "unilab"])
def test_a_pass_that_is_replaced_after_conversion_is_the_one_that_runs(name, mode, convert):
    def run(factor):
        envs = convert(task_on(name).make(), autoreset_mode=mode)
        envs.reset(seed=0)
        manager = envs.native.observation_manager
        change_method(manager, "compute", lambda obs: tree_map(lambda each: each * factor, obs))
        results = step_through(envs, PUSH, LIMIT + 2)
        return [(obs, info.get("final_obs", obs)) for obs, *_, info in results]

    assert_same(run(2), [tree_map(lambda each: each * 2, step) for step in run(1)])
