"""Real Brax and MuJoCo Playground, against their own functions on one row at a time.

Compiling is slow, so the tests of one task share its adapter.
"""

import functools
import re

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from brax import envs as brax_envs
from brax.envs.wrappers import training
from mujoco_playground import registry, wrapper

from gymvec_compat import UnsupportedError, register, wrap
from gymvec_compat.cli import main
from gymvec_compat.simulators import BraxSimulator
from gymvec_compat.testing import check_vector_env
from tests.helpers import MODES, assert_same, step_through
from tests_real.pages import run_section
from tests_real.pools.single_envs import assert_follows, train_ppo

ROWS, LIMIT = 4, 32
full = functools.partial(pytest.param, marks=pytest.mark.full)


def playground(name, impl="jax"):
    return registry.load(name, config_overrides={"impl": impl})


TASKS = {
    "hopper": lambda: brax_envs.get_environment("hopper", backend="spring"),
    "CartpoleBalance": lambda: playground("CartpoleBalance"),
    "WalkerWalk": lambda: playground("WalkerWalk"),
    "WalkerWalk on Warp": lambda: playground("WalkerWalk", "warp"),
}
SOME_TASKS = ["hopper", *map(full, list(TASKS)[1:])]


@functools.cache
def simulator(task):
    return BraxSimulator(TASKS[task](), ROWS, LIMIT)


@functools.cache
def own_functions(task):
    env = TASKS[task]()
    return jax.jit(jax.vmap(env.reset)), jax.jit(jax.vmap(env.step))


class Single:
    """One row by the task's own functions, in a batch of copies so that it rounds alike."""

    def __init__(self, task, key):
        (self._reset, self._step), self._key = own_functions(task), key

    def reset(self):
        self._state, self._steps = self._reset(jnp.stack([self._key] * ROWS)), 0
        self._key = jax.random.fold_in(self._key, 2**32 - 1)
        return np.array(self._state.obs[0]), {}

    def step(self, action):
        state = self._state = self._step(self._state, jnp.stack([action] * ROWS))
        self._steps += 1
        done = bool(state.done[0])
        return np.array(state.obs[0]), state.reward[0], done, self._steps == LIMIT and not done


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("task", SOME_TASKS)
def test_each_row_is_the_task_alone(task, mode):
    envs = wrap(simulator(task), autoreset_mode=mode, array_type="numpy")
    singles = [Single(task, key) for key in jax.random.split(jax.random.PRNGKey(3), ROWS)]
    first_obs = [single.reset()[0] for single in singles]
    steps = LIMIT + 4 if "Warp" in task else 140  # On a CPU, Warp takes 0.3 s for a step.
    endings = assert_follows(envs, envs.reset(seed=3)[0], singles, first_obs, steps)
    assert endings.all() if task == "hopper" else endings.any(), endings


def test_every_episode_has_a_start_of_its_own():
    envs = wrap(simulator("hopper"), max_episode_steps=1)
    starts = [envs.reset(seed=0)[0], envs.reset()[0]]
    starts += [result[0] for result in step_through(envs, torch.zeros(ROWS, 3), 5)]
    assert len(torch.cat(starts).unique(dim=0)) == 7 * ROWS


def test_a_seed_with_a_mask_governs_that_reset_alone():
    envs, mask = wrap(simulator("hopper")), {"reset_mask": [False, True, False, False]}
    seeded = envs.reset(seed=[0, 8, 0, 0])[0][1]
    envs.reset(seed=0)
    unseeded = envs.reset(options=mask)[0][1]
    envs.reset(seed=0)
    assert_same(envs.reset(seed=[1, 8, 1, 1], options=mask)[0][1], seeded)
    assert_same(envs.reset(options=mask)[0][1], unseeded)


class Clock(brax_envs.Env):
    """Quick to compile. It observes its key's draw, its step count and a gain from ``sys``."""

    action_size, observation_size, backend, dt = 1, 3, "none", 0.01

    def __init__(self):
        self.sys = {"gain": 1.0}

    def reset(self, rng):
        obs = jnp.array([jax.random.uniform(rng), 0, self.sys["gain"]])
        info = {"AutoResetWrapper_preserve_info": 0.0, "count": 0.0}
        return brax_envs.State(None, self.shown(obs), 0.0, 0.0, {"count": 0.0}, info | {"obs": obs})

    def step(self, state, action):
        counts = {key: state.info[key] + 1 for key in ("AutoResetWrapper_preserve_info", "count")}
        obs = state.info["obs"].at[1].add(1)
        return state.replace(
            obs=self.shown(obs),
            reward=action[0],
            metrics={"count": counts["count"]},
            info=state.info | counts | {"obs": obs},
        )

    def shown(self, obs):
        return obs


def test_the_step_is_compiled_once_and_shares_its_memory(caplog):
    adapter = BraxSimulator(Clock(), ROWS)
    envs = wrap(adapter, max_episode_steps=2)
    with jax.log_compiles():
        for seed in (0, None):
            envs.reset(seed=seed)
            step_through(envs, torch.ones(ROWS, 1), 7)
    compiled = re.findall(r"Compiling \S*_traced_([a-z]+)", caplog.text)
    assert sorted(compiled) == ["start", "step"]
    obs = adapter.step(torch.ones(ROWS, 1))[0]
    assert not obs.untyped_storage().resizable()  # Torch did not allocate it.


def test_a_row_goes_on_from_the_start_that_it_showed():
    envs = wrap(BraxSimulator(Clock(), 3))
    envs.reset(seed=0)
    envs.step(torch.ones(3, 1))
    for seed, rows in ((None, [0, 1]), (None, [1]), (4, [2]), (None, [2]), (None, [1]), (5, [1])):
        mask = torch.isin(torch.arange(3), torch.tensor(rows))
        shown, info = envs.reset(seed=seed, options={"reset_mask": mask})
        assert_same(info["count"], shown[:, 1])
    assert_same(envs.step(torch.ones(3, 1))[0], shown + torch.tensor([0, 1, 0]))


def test_the_training_wrappers_settings_hold():
    def gains(sys):
        return {"gain": jnp.arange(3.0)}, {"gain": 0}

    own = training.wrap(Clock(), episode_length=5, action_repeat=2, randomization_fn=gains)
    envs = wrap(own)
    assert (envs.num_envs, envs.max_episode_length, envs.step_dt) == (3, 3, 0.02)
    envs.reset(seed=0)
    state = own.reset(jax.random.split(jax.random.PRNGKey(0), 3))
    for _ in range(3):
        obs, reward, terminated, truncated, info = envs.step(torch.ones(3, 1))
        state = own.step(state, jnp.ones((3, 1)))
        assert_same((reward, truncated), (state.reward, state.info["truncation"]))
    assert not terminated.any()
    assert info["final_obs"][:, 1:].tolist() == [[6, 0], [6, 1], [6, 2]]
    assert obs[:, 1:].tolist() == [[0, 0], [0, 1], [0, 2]]
    assert (info["final_info"]["count"].tolist(), info["count"].tolist()) == ([6] * 3, [0] * 3)
    kept = envs.get_attr("state")[0].info
    assert (kept["AutoResetWrapper_preserve_info"][0], kept["count"][0]) == (6, 0)


def test_a_batch_size_is_read_and_gives_the_same_first_episodes():
    own = training.AutoResetWrapper(training.VmapWrapper(Clock(), 3))
    assert_same(wrap(own).reset(seed=5)[0], own.reset(jax.random.PRNGKey(5)).obs)


def test_playgrounds_groups_reach_actor_and_critic():
    class Grouped(Clock):
        def shown(self, obs):
            return {"state": obs[:1], "privileged_state": obs}

    obs, _ = wrap(BraxSimulator(wrapper.wrap_for_brax_training(Grouped()), 2)).reset()
    assert {name: each.shape[1] for name, each in obs.items()} == {"policy": 1, "critic": 3}


def test_the_step_counters_can_be_staggered():
    envs = wrap(BraxSimulator(Clock(), 2, 10))
    envs.reset()
    envs.episode_length_buf = [9, 0]
    assert envs.step(torch.ones(2, 1))[3].tolist() == [True, False]


@pytest.mark.parametrize(
    ("make", "error", "remedy"),
    [
        (lambda: wrap(Clock()), UnsupportedError, r"BraxSimulator\(env, num_envs\)"),
        (lambda: BraxSimulator(training.VmapWrapper(Clock(), 3), 2), ValueError, "num_envs out"),
        (lambda: BraxSimulator(training.wrap(Clock()), 2, 5), ValueError, "episode_length out"),
        (lambda: wrap(training.EvalWrapper(training.wrap(Clock()))), UnsupportedError, "outermost"),
        (lambda: BraxSimulator(Clock(), 0), ValueError, "too small"),
        (lambda: BraxSimulator("ant", 2), TypeError, "not an env"),
        (lambda: wrap(BraxSimulator(Clock(), 2)).reset(seed=2**32), ValueError, "too large"),
    ],
)
def test_bad_input_is_refused(make, error, remedy):
    with pytest.raises(error, match=remedy):
        make()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("task", SOME_TASKS[:3])
def test_the_checker_passes(task, mode):
    report = check_vector_env(lambda: wrap(simulator(task), autoreset_mode=mode))
    # A cart that has hardly moved looks as it does after a reset.
    for rule in ("isolation", "seeding", *("final_obs", "masked_reset") * (task == "hopper")):
        assert report[rule].status == "passed"


def test_the_checker_takes_an_env_that_is_yet_to_be_compiled():
    report = check_vector_env(lambda: wrap(BraxSimulator(Clock(), 2, 3)), steps=4, rules=["calls"])
    assert report["calls"].status == "passed"


@pytest.mark.full
def test_the_check_command_passes():
    assert (
        main(["check", "Playground/PendulumSwingup", "--num-envs", "4", "--mode", "SameStep"]) == 0
    )


def test_make_vec_takes_a_brax_id():
    register("Brax/hopper")
    envs = gym.make_vec("Brax/hopper", 3, backend="spring", episode_length=7)
    assert (envs.observation_space.shape, envs.max_episode_length) == ((3, 11), 7)


def test_make_vec_takes_a_playground_id():
    register("Playground/CartpoleBalance")
    overrides = {"impl": "jax", "episode_length": 7}
    envs = gym.make_vec("Playground/CartpoleBalance", 3, config_overrides=overrides)
    assert (envs.observation_space.shape, envs.max_episode_length) == ((3, 5), 7)
    assert envs.step_dt == envs.cfg.ctrl_dt


@pytest.mark.parametrize("task", SOME_TASKS[:3])
def test_sb3_trains(task):
    assert max(each["l"] for each in train_ppo(simulator(task), "MlpPolicy", 32)) == LIMIT


@pytest.mark.full
def test_the_manuals_example_runs():
    assert run_section("MuJoCo Playground and Brax")["obs"].shape == (64, 5)
