"""A task's own options, lists of seeds, and starting from a saved state."""

import warnings
from functools import partial

import gymnasium as gym
import pytest
import torch
from gymnasium.error import ResetNeeded

from gymvec_compat import Simulator, UnsupportedError, wrap, wrappers
from gymvec_compat.tasks.cartpole import CartpoleEnv
from gymvec_compat.testing import CounterTask, SameStepCounterEnv, counter_vector_env
from tests.helpers import DISABLED, MODES, NEXT_STEP, assert_same, step_through
from tests.simulators.legged import JOINTS, FiveValues

in_each_mode = pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)
ZEROS = [0.0, 0.0, 0.0]
FIRST = torch.tensor([True, False, False])


class Tasks(SameStepCounterEnv):
    def reset(self, *, seed=None, options=None):
        if options:
            self.starts[:] = [10, 20, 30][options["reset_task"]]
        return super().reset()

    def reset_to(self, count, env_ids):
        self._reset_idx(env_ids)
        self.count[env_ids] = count
        return self._get_observations(), self.extras


class Plugin(Simulator):
    num_envs, device = 3, "cpu"
    single_observation_space = single_action_space = gym.spaces.Box(0, 99, ())

    def reset(self, seed, options):
        return self.reset_rows(torch.arange(3), options)

    def reset_rows(self, ids, options):
        if options.keys() - {"start"}:
            raise ValueError("No such option.")
        return self.native.index_fill_(0, ids, options.get("start", 0)), {}

    def step(self, actions):
        counts = self.native.add_(1)
        return counts, actions, counts >= torch.tensor([2, 9, 9]), counts < 0, {}


class ChecksFirst(Plugin):
    def check_reset(self, rows, seed, options):
        if "colour" in options:
            raise ValueError("No such option.")


@in_each_mode
def test_a_tasks_own_option_reaches_it(mode):
    envs = wrap(Tasks(), autoreset_mode=mode, wrappers=[wrappers.RecordEpisodeStatistics])
    assert envs.reset(options={"reset_task": 2})[0].flatten().tolist() == [30] * 3
    for slip in ({"reset_task": FIRST}, {"reset_masks": [0]}, {"rest_mask": FIRST}):
        with pytest.raises(ValueError, match="reset_mask"):
            envs.reset(options=slip)


@in_each_mode
@pytest.mark.parametrize("options", [{"colour": 1}, {"colour": 1, "reset_mask": FIRST}])
def test_after_check_reset_refuses_the_run_goes_on_as_it_would_have(mode, options):
    stack = [partial(wrappers.FrameStackObservation, stack_size=2)]
    ours, undisturbed = (
        wrap(ChecksFirst(torch.zeros(3)), autoreset_mode=mode, wrappers=stack) for _ in range(2)
    )
    for envs in (ours, undisturbed):
        envs.reset()
        step_through(envs, ZEROS, 2)
    with pytest.raises(ValueError, match="No such"):
        ours.reset(options=options)
    mask = {"reset_mask": FIRST if mode is DISABLED else FIRST.roll(1)}
    assert_same(ours.reset(options=mask), undisturbed.reset(options=mask))
    assert_same(step_through(ours, ZEROS, 4), step_through(undisturbed, ZEROS, 4))


@pytest.mark.parametrize("options", [{"colour": 1}, {"colour": 1, "reset_mask": FIRST}])
def test_after_the_tasks_reset_raises_a_full_reset_is_needed(options):
    envs = wrap(Plugin(torch.zeros(3)))
    envs.reset()
    with pytest.raises(ValueError, match="No such"):
        envs.reset(options=options)
    with pytest.raises(ResetNeeded, match="unknown"):
        envs.step(ZEROS)
    envs.reset()
    assert envs.step(ZEROS)[0].tolist() == [1, 1, 1]


@in_each_mode
@pytest.mark.parametrize("convert", [lambda envs: envs, wrap], ids=["once", "twice"])
def test_each_seed_of_a_list_gives_the_start_of_a_lone_env(mode, convert):
    def alone(seed):
        return CartpoleEnv(1, "cpu").reset(seed=seed)[0]["policy"][0]

    envs = convert(wrap(CartpoleEnv(3, "cpu"), autoreset_mode=mode, obs_group="policy"))
    before = envs.reset(seed=[7, 3, 7])[0]
    assert_same(before, torch.stack([alone(7), alone(3), alone(7)]))
    obs, info = envs.reset(seed=range(3), options={"reset_mask": ~FIRST})
    assert_same(obs, torch.stack([alone(7), alone(1), alone(2)]))
    assert_same(info["final_obs"], before)


def test_a_list_of_seeds_needs_masked_resets():
    envs = wrap(CartpoleEnv(2, "cpu"), masked_resets=False)
    envs.reset(seed=[None, None])
    with pytest.raises(UnsupportedError, match="Pass one integer"):
        envs.reset(seed=[1, 2])
    envs.step([0, 0])


@in_each_mode
@pytest.mark.parametrize("twice", [False, True], ids=["once", "twice"])
@pytest.mark.parametrize("row", [0, 2], ids=["ended", "running"])
def test_a_restored_row_starts_a_new_episode_from_that_state(mode, twice, row):
    native = Tasks(CounterTask(history=2, observation_space=gym.spaces.Box(0, 99, (2,))))
    stack = [
        partial(wrappers.FrameStackObservation, stack_size=2),
        wrappers.RecordEpisodeStatistics,
    ]
    source = wrap(native, autoreset_mode=NEXT_STEP) if twice else native
    envs = wrap(source, autoreset_mode=mode, wrappers=stack)
    envs.reset()
    step_through(envs, ZEROS, 2)
    mask = torch.arange(3) == row
    obs, _ = envs.reset(options={"reset_mask": mask, "set_state": partial(native.reset_to, 40)})
    assert obs[row].tolist() == [[0, 40], [0, 40]]  # The task has observed it just once.
    assert obs[1].tolist() == [[0, 1], [1, 2]]
    if mode is DISABLED and row:
        envs.reset(options={"reset_mask": FIRST})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        obs, reward, *_ = envs.step(ZEROS)
    assert (obs[row].tolist(), reward[row]) == ([[0, 40], [40, 41]], 1)
    assert (envs.episode_returns[row], envs.episode_lengths[row]) == (1, 1)
    assert (envs.return_queue[-1], envs.episode_count) == (3, 2)


def test_without_a_mask_every_row_is_restored():
    envs = wrap(Tasks(), masked_resets=False)
    obs, _ = envs.reset(options={"reset_task": 0, "set_state": partial(envs.native.reset_to, 7)})
    assert obs.flatten().tolist() == [7] * 3


@pytest.mark.parametrize(
    "make", [lambda: Plugin(torch.zeros(3)), lambda: counter_vector_env(CounterTask(), NEXT_STEP)]
)
def test_where_no_state_can_be_set_the_refusal_changes_nothing(make):
    envs = wrap(wrap(make()))
    envs.reset()
    with pytest.raises(UnsupportedError, match="an option of its own"):
        envs.reset(options={"set_state": print})
    assert envs.step(ZEROS)[0].flatten().tolist() == [1] * 3


def test_a_restore_on_the_bare_env_is_not_undone_in_silence():
    envs = wrap(Tasks(), autoreset_mode=NEXT_STEP)
    envs.reset()
    step_through(envs, ZEROS, 2)
    with pytest.raises(ValueError, match="set_state"):
        envs.call("reset_to", 40, torch.tensor([0]))
    envs.native.reset_to(40, torch.tensor([0]))
    for _ in range(2):
        with pytest.raises(gym.error.ResetNeeded, match=r"Rows \[0\].*set_state"):
            envs.step(ZEROS)
    envs.reset(options={"reset_mask": FIRST, "set_state": partial(envs.native.reset_to, 40)})
    assert envs.step(ZEROS)[0].flatten().tolist() == [41, 3, 3]


@in_each_mode
def test_a_legged_gym_task_starts_from_a_state_that_is_set(mode):
    native, joints = FiveValues(), torch.full((1, JOINTS), 0.25)
    envs = wrap(native, autoreset_mode=mode, obs_group="policy")

    def place(ids):
        native.engine.place(ids, joints)
        native.dof_pos[ids] = joints

    envs.reset()
    before = envs.step(torch.zeros(4, JOINTS))[0]
    obs, _ = envs.reset(options={"reset_mask": torch.arange(4) == 0, "set_state": place})
    assert_same((obs[:1, :JOINTS], obs[1:]), (joints, before[1:]))
    assert_same(envs.step(torch.zeros(4, JOINTS))[0][:1, :JOINTS], 0.7 * joints, atol=1e-6)
