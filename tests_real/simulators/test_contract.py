"""The same contract on every simulator. ``tasks/`` says what is real and what is faked."""

import gymnasium as gym
import pytest
import torch
from stable_baselines3 import PPO

from gymvec_compat import UnsupportedError, wrap
from gymvec_compat.testing import check_vector_env
from gymvec_compat.trainers import to_sb3
from gymvec_compat.wrappers import FlattenObservation
from tests.helpers import DISABLED, MODES, as_numpy, assert_same, rows_of, step_through
from tests_real.simulators.conftest import TASKS, task_on
from tests_real.simulators.oracle import Follower, shielded
from tests_real.simulators.tasks import LIMIT, PUSH

NEVER_RESET = ("maniskill", "maniskill_mock")
in_each_mode = pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)


def first_rows(envs, count=2):
    return torch.arange(envs.num_envs) < count


@in_each_mode
def test_every_episode_is_the_bare_envs(task, mode, convert):
    envs = convert(task.make(), autoreset_mode=mode, **shielded(task))
    episodes = Follower(task, envs).run(2 * LIMIT + 2).episodes
    assert any(terminated and length < LIMIT for _, length, terminated, _ in episodes)
    if envs.num_envs > 1:
        assert episodes.count((4, LIMIT, False, True)) == 2


@in_each_mode
def test_masked_resets_leave_the_other_rows_alone(task, mode, convert):
    follower = Follower(task, convert(task.make(), autoreset_mode=mode, max_episode_steps=4), 4)
    rows = torch.arange(follower.envs.num_envs)
    for step in range(7):
        follower.step()
        # Ended and running rows, several times in a row, with and without a seed.
        if step % 2:
            follower.reset(rows == 0, seed=step)
            follower.reset(rows == (step + 1) % len(rows))
        if mode is DISABLED and follower.waiting.any():
            follower.reset(follower.waiting.clone())
    assert len(rows) == 1 or (3, 4, False, True) in follower.episodes


@pytest.mark.parametrize("name", NEVER_RESET)
def test_a_noisy_run_replays_on_a_bare_env_that_never_resets(name, convert):
    task = task_on(name)
    envs = convert(task.make(noisy=True))
    actions = PUSH[: envs.num_envs]
    first = envs.reset(seed=3)[0]
    results = step_through(envs, actions, LIMIT + 2)
    assert any("final_obs" in result[-1] for result in results)

    bare = task.make(noisy=True)
    assert_same(first, task.reset(bare, 3))
    for obs, *outcome, info in results:
        final_obs, *expected = as_numpy(task.step_on(bare, actions))
        assert_same((info.get("final_obs", obs), *outcome), (final_obs, *expected))
        ended = outcome[1] | outcome[2]
        if ended.any():
            starts = task.reset_rows(bare, ended.nonzero()[:, 0])
            assert_same(rows_of(obs, ended), rows_of(starts, ended))


@pytest.mark.parametrize("name", [name for name in TASKS if name not in NEVER_RESET])
@pytest.mark.parametrize("noisy", [True, False], ids=["with noise", "with state"])
def test_the_default_run_is_that_of_the_simulators_own_autoreset(name, noisy, convert):
    task = task_on(name)
    envs = convert(task.make(noisy))
    actions = PUSH[: envs.num_envs]
    first = envs.reset(seed=3)[0]
    results = step_through(envs, actions, LIMIT + 2)
    assert sum("final_obs" in result[-1] for result in results) > 1

    def replay(steps):
        bare = task.make(noisy)
        assert_same(first, task.reset(bare, 3))
        step = task.autoreset(bare)
        return bare, [as_numpy(step(actions)) for _ in range(steps)]

    for ours, expected in zip(results, replay(len(results))[1], strict=True):
        assert_same(ours[1:4], expected[1:])
        assert_same(ours[0], expected[0])
    endings = [step for step, result in enumerate(results) if "final_obs" in result[-1]]
    for step in (endings[0], endings[-1]):
        info, final_obs = results[step][-1], task.step_on(replay(step)[0], actions)[0]
        ended = info["_final_obs"]
        assert_same(rows_of(info["final_obs"], ended), rows_of(final_obs, ended))


def test_a_seed_with_a_mask_governs_that_reset_only(task, convert):
    envs = convert(task.make(noisy=True))
    mask = first_rows(envs)
    # mjlab's very first reset draws more than later ones, to set up its delays.
    envs.reset()

    def starts(*seeds):
        envs.reset(seed=0)
        seen = [envs.reset(seed=seed, options={"reset_mask": mask})[0] for seed in seeds]
        return [as_numpy(rows_of(obs, mask)) for obs in seen]

    (unseeded,) = starts(None)
    seeded, after, again, other = starts(7, None, 7, 8)
    assert_same(after, unseeded)
    assert_same(again, seeded)
    with pytest.raises(AssertionError):
        assert_same(other, seeded)


def test_outputs_are_the_callers_and_in_their_spaces(task, convert):
    envs = convert(task.make(), array_type="numpy")
    actions = PUSH[: envs.num_envs].double().numpy()
    kept = [envs.reset(seed=0)]
    copies = [as_numpy(kept[0])]
    for _ in range(LIMIT):
        kept.append(envs.step(actions))
        copies.append(as_numpy(kept[-1]))
        assert kept[-1][0] in envs.observation_space
    for result, copy in zip(kept, copies, strict=True):
        assert_same(result, copy)
    assert envs.single_action_space.shape == (1,)


def test_changing_outputs_and_inference_mode_harm_nothing(task, convert):
    class Scribbler(gym.vector.VectorWrapper):
        def step(self, actions):
            with torch.inference_mode():
                result = self.env.step(actions)
            clone = torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, result)
            torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.zero_, result)
            return clone

    follower = Follower(task, convert(task.make(), wrappers=[Scribbler], **shielded(task))).run(3)
    follower.reset(first_rows(follower.envs))
    assert follower.run(3).episodes


def test_the_step_counters_are_the_real_ones(task, convert):
    envs = convert(task.make())
    envs.reset(seed=0)
    assert envs.max_episode_length == LIMIT
    envs.episode_length_buf = first_rows(envs, 1) * (LIMIT - 1)
    assert_same(envs.step(torch.zeros(envs.num_envs, 1))[3], first_rows(envs, 1))


def test_the_env_is_left_as_it_was(task, convert):
    env = task.make(noisy=True)
    envs = convert(env, autoreset_mode="NextStep")
    envs.reset(seed=0)
    step_through(envs, PUSH[: envs.num_envs], 4)
    assert not [name for name, each in vars(envs.native).items() if "gymvec" in repr(type(each))]
    assert not [name for name in ("get_obs", "_replay_no_auto_reset") if name in vars(envs.native)]
    task.reset(env, 0)
    step = task.autoreset(env)
    ends = sum(bool((r[2] | r[3])[0]) for r in (step(PUSH[: envs.num_envs]) for _ in range(9)))
    assert 1 < ends <= 4


def test_bad_seeds_and_foreign_wrappers_are_refused(task, convert):
    env = task.make()
    envs = convert(env)
    if not task.__name__.endswith(("unilab", "unilab_plain")):
        with pytest.raises(ValueError, match="integer below"):
            envs.reset(seed=2**32)

    class Logger:
        unwrapped = envs.native

    with pytest.raises(UnsupportedError, match=r"inside Logger.*env\.unwrapped"):
        wrap(Logger())


def test_a_version_with_another_step_is_refused(task, convert, monkeypatch):
    native = convert(task.make()).native
    for base in type(native).__mro__:
        if "step" in vars(base):
            monkeypatch.setattr(base, "step", lambda self, actions: None)
    with pytest.raises(
        UnsupportedError, match=r"no step\(\) that uses .* tested on \w+ \d\.\d\.\d"
    ):
        wrap(native)


@in_each_mode
def test_the_checker_passes(task, mode):
    # A lone row needs more steps to show that its episodes differ in length.
    steps = 2 * LIMIT if task.ROWS > 1 else None
    check_vector_env(lambda: wrap(task.make(noisy=True), autoreset_mode=mode), steps=steps)


def test_sb3_trains(task, convert):
    wrappers = [] if task.GROUP else [FlattenObservation]
    envs = convert(
        task.make(noisy=True), obs_group=task.GROUP, action_bounds=(-1, 1), wrappers=wrappers
    )
    model = PPO("MlpPolicy", to_sb3(envs), n_steps=8, batch_size=8, n_epochs=1, seed=0)
    before = model.policy.parameters_to_vector()
    model.learn(16 * envs.num_envs)
    assert (model.policy.parameters_to_vector() != before).any()
    lengths = [episode["l"] for episode in model.ep_info_buffer]
    assert len(lengths) >= 2 * envs.num_envs
    assert max(lengths) <= LIMIT
